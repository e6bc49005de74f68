rule_files: [../../charts/ansible-watchdog/files/alerts.yaml]
tests:
  - name: a deadlocked worker is critical after five minutes, until its run ends
    interval: 1m
    input_series:
      - series: ansible_watchdog_reconcile_stalled{job="awx/monitor",instance="a:9742",namespace="awx",pod="operator-1",kind="AWX",resource_namespace="prod",resource_name="main",reason="worker_lock"}
        values: 1x9 stale
      - series: ansible_watchdog_reconcile_task_info{job="awx/monitor",instance="a:9742",kind="AWX",resource_namespace="prod",resource_name="main",task_path="/opt/roles/installer/tasks/main.yml:12"}
        values: 1x9 stale
      # The same resource under another watchdog, and another resource under this one.
      - series: ansible_watchdog_reconcile_task_info{job="awx/monitor",instance="b:9742",kind="AWX",resource_namespace="prod",resource_name="main",task_path="other.yml:1"}
        values: 1x9
      - series: ansible_watchdog_reconcile_task_info{job="awx/monitor",instance="a:9742",kind="AWX",resource_namespace="test",resource_name="main",task_path="other.yml:2"}
        values: 1x9
    alert_rule_test:
      - { alertname: AnsibleReconcileDeadlocked, eval_time: 4m, exp_alerts: [] }
      - alertname: AnsibleReconcileDeadlocked
        eval_time: 5m
        exp_alerts:
          - exp_labels:
              {
                severity: critical,
                job: awx/monitor,
                instance: "a:9742",
                namespace: awx,
                pod: operator-1,
                kind: AWX,
                resource_namespace: prod,
                resource_name: main,
                reason: worker_lock,
              }
            exp_annotations:
              summary: AWX prod/main is deadlocked
              description: >-
                The run makes no progress (worker_lock). Task: /opt/roles/installer/tasks/main.yml:12.
                Run: kubectl -n awx exec operator-1 -c ansible-watchdog -- ansible-watchdog ps AWX/prod/main
              runbook_url: docs/runbook.md#ansiblereconciledeadlocked
      - { alertname: AnsibleReconcileDeadlocked, eval_time: 10m, exp_alerts: [] }

  - name: a playbook that has lost its workers is deadlocked, also with no resource and no pod label
    interval: 1m
    input_series:
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",reason="no_worker"}
        values: 1x9
    alert_rule_test:
      - alertname: AnsibleReconcileDeadlocked
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: any, instance: "a:9742", reason: no_worker }
            exp_annotations:
              summary: A playbook is deadlocked
              description: "The run makes no progress (no_worker). Run in a:9742: ansible-watchdog ps"
              runbook_url: docs/runbook.md#ansiblereconciledeadlocked

  - name: a long stall fires on time although its reason changes, and is not called a deadlock
    interval: 1m
    input_series:
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",group="awx.ansible.com",kind="AWXBackup",resource_namespace="prod",resource_name="nightly",reason="module_lock"}
        values: 1x9 stale
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",group="awx.ansible.com",kind="AWXBackup",resource_namespace="prod",resource_name="nightly",reason="module_network"}
        values: _x10 1x9 stale
      # Stalled too briefly to fire, although the other resource of its Kind does.
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",group="awx.ansible.com",kind="AWXBackup",resource_namespace="prod",resource_name="weekly",reason="other"}
        values: _x10 1x9 stale
    alert_rule_test:
      - { alertname: AnsibleReconcileStalled, eval_time: 14m, exp_alerts: [] }
      - alertname: AnsibleReconcileStalled
        eval_time: 15m
        exp_alerts:
          - exp_labels:
              {
                severity: warning,
                job: any,
                instance: "a:9742",
                group: awx.ansible.com,
                kind: AWXBackup,
                resource_namespace: prod,
                resource_name: nightly,
              }
            exp_annotations:
              summary: AWXBackup prod/nightly is stalled
              description: "The run makes no progress. Run in a:9742: ansible-watchdog ps AWXBackup/prod/nightly"
              runbook_url: docs/runbook.md#ansiblereconcilestalled
      - { alertname: AnsibleReconcileStalled, eval_time: 20m, exp_alerts: [] }
      - { alertname: AnsibleReconcileDeadlocked, eval_time: 9m, exp_alerts: [] }
      - { alertname: AnsibleReconcileDeadlocked, eval_time: 19m, exp_alerts: [] }

  - name: two short stalls with progress between them are not a long one
    interval: 1m
    input_series:
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWX",resource_name="main",reason="other"}
        values: 1x9 stale 1x9
    alert_rule_test:
      - { alertname: AnsibleReconcileStalled, eval_time: 20m, exp_alerts: [] }

  - name: a failure loop fires for a cluster-scoped resource, and not for two failures or a loop that ended
    interval: 1m
    input_series:
      - series: ansible_watchdog_reconcile_consecutive_failures{job="any",instance="a:9742",kind="Widget",resource_name="looping"}
        values: 1+1x20
      # The failing task changes, which must not delay the alert.
      - series: ansible_watchdog_reconcile_task_info{job="any",instance="a:9742",kind="Widget",resource_name="looping",task_path="a.yml:1"}
        values: 1x9 stale
      - series: ansible_watchdog_reconcile_task_info{job="any",instance="a:9742",kind="Widget",resource_name="looping",task_path="b.yml:2"}
        values: _x10 1x10
      - series: ansible_watchdog_reconcile_consecutive_failures{job="any",instance="a:9742",kind="Widget",resource_name="twice"}
        values: 2x20
      - series: ansible_watchdog_reconcile_consecutive_failures{job="any",instance="a:9742",kind="Widget",resource_name="recovered"}
        values: 3+1x10 stale
    alert_rule_test:
      - { alertname: AnsibleReconcileFailing, eval_time: 16m, exp_alerts: [] }
      - alertname: AnsibleReconcileFailing
        eval_time: 17m
        exp_alerts:
          - exp_labels: { severity: warning, job: any, instance: "a:9742", kind: Widget, resource_name: looping }
            exp_annotations:
              summary: Widget looping keeps failing
              description: "Failed runs in a row: 18. Task: b.yml:2. Run in a:9742: ansible-watchdog ps Widget/looping"
              runbook_url: docs/runbook.md#ansiblereconcilefailing

  - name: retries, a lost runner and a worker that works are stalls and no deadlocks
    interval: 1m
    input_series:
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWX",resource_name="a",reason="retrying"}
        values: 1x20
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWX",resource_name="b",reason="no_runner"}
        values: 1x20
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWX",resource_name="c",reason="worker_child"}
        values: 1x20
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWX",resource_name="d",reason="worker_busy"}
        values: 1x20
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWX",resource_name="e",reason="worker_network"}
        values: 1x20
    alert_rule_test:
      - { alertname: AnsibleReconcileDeadlocked, eval_time: 20m, exp_alerts: [] }

  - name: a name that a shell would run stays out of the command
    interval: 1m
    input_series:
      - series: ansible_watchdog_reconcile_consecutive_failures{job="any",instance="a:9742",kind="ClusterRole",resource_name="a;b"}
        values: 3x15
    alert_rule_test:
      - alertname: AnsibleReconcileFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: any, instance: "a:9742", kind: ClusterRole, resource_name: a;b }
            exp_annotations:
              summary: ClusterRole a;b keeps failing
              description: "Failed runs in a row: 3. Run in a:9742: ansible-watchdog ps"
              runbook_url: docs/runbook.md#ansiblereconcilefailing

  - name: a resource that never rests fires, and one that settles, rests now and then, or has stalled does not
    interval: 1m
    input_series:
      - series: ansible_watchdog_reconcile_back_to_back_runs{job="any",instance="a:9742",kind="Pulp",resource_name="endless"}
        values: 2+4x30
      - series: ansible_watchdog_reconcile_task_info{job="any",instance="a:9742",kind="Pulp",resource_name="endless",task_path="secret.yml:7"}
        values: _x2 1x28
      - series: ansible_watchdog_reconcile_back_to_back_runs{job="any",instance="a:9742",kind="Pulp",resource_name="settles"}
        values: 2+2x10 stale
      - series: ansible_watchdog_reconcile_back_to_back_runs{job="any",instance="a:9742",kind="Pulp",resource_name="slow-rollout"}
        values: 2x9 3x9 4x9
      - series: ansible_watchdog_reconcile_back_to_back_runs{job="any",instance="a:9742",kind="Pulp",resource_name="rests"}
        values: 10+1x9 stale 10+1x9 stale 10+1x9
      - series: ansible_watchdog_reconcile_back_to_back_runs{job="any",instance="a:9742",kind="Pulp",resource_name="stalled"}
        values: 12x30
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="Pulp",resource_name="stalled",reason="other"}
        values: _x5 1x25
    alert_rule_test:
      - { alertname: AnsibleReconcileLooping, eval_time: 16m, exp_alerts: [] }
      - alertname: AnsibleReconcileLooping
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, job: any, instance: "a:9742", kind: Pulp, resource_name: endless }
            exp_annotations:
              summary: Pulp endless is reconciled without rest
              description: "Successful runs back to back: 102. Task: secret.yml:7. Run in a:9742: ansible-watchdog ps Pulp/endless"
              runbook_url: docs/runbook.md#ansiblereconcilelooping
