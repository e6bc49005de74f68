rule_files: [../../charts/ansible-watchdog/files/alerts.yaml]
tests:
  - name: a deadlocked worker is critical after five minutes, until its run ends
    interval: 1m
    input_series:
      - series: ansible_watchdog_reconcile_stalled{job="awx/monitor",instance="a:9742",namespace="awx",pod="operator-1",kind="AWX",resource_namespace="prod",resource_name="main",reason="worker_lock"}
        values: 1x9 stale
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
              description: Its run in operator-1 makes no progress and has no module at work (worker_lock). It is unlikely to end by itself.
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
              description: Its run in a:9742 makes no progress and has no module at work (no_worker). It is unlikely to end by itself.
              runbook_url: docs/runbook.md#ansiblereconciledeadlocked

  - name: a long stall fires on time although its reason changes, and is not called a deadlock
    interval: 1m
    input_series:
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",group="awx.ansible.com",kind="AWXBackup",resource_namespace="prod",resource_name="nightly",reason="module_lock"}
        values: 1x9 stale
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",group="awx.ansible.com",kind="AWXBackup",resource_namespace="prod",resource_name="nightly",reason="module_network"}
        values: _x10 1x9 stale
      # Stalled too briefly to fire, and must not lend its reason to the other.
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
              description: "Its run in a:9742 makes no progress. Reason: module_network."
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
              description: Its last 18 runs in a:9742 failed.
              runbook_url: docs/runbook.md#ansiblereconcilefailing
