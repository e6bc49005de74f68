rule_files: [../../charts/ansible-watchdog/files/alerts.yaml]
tests:
  - name: stalled runs that hold every slot of a Kind are named, until one of them ends
    interval: 1m
    input_series:
      - series: ansible_watchdog_reconcile_slots{job="any",instance="a:9742",kind="AWX"}
        values: 2x30
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWX",resource_name="a",reason="worker_lock"}
        values: 1x20 stale
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWX",resource_name="b",reason="module_busy"}
        values: 1x9 stale
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWX",resource_name="b",reason="retrying"}
        values: _x10 1x20
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWX",resource_name="c",reason="no_runner"}
        values: 1x30
      - series: ansible_watchdog_reconcile_task_info{job="any",instance="a:9742",kind="AWX",resource_name="b",task_path="wait.yml:9"}
        values: 1x30
      - series: ansible_watchdog_reconcile_task_info{job="any",instance="a:9742",kind="AWX",resource_name="a",task_path="lock.yml:4"}
        values: 1x20 stale
      # Neither a run without a runner nor a resource that only fails holds a slot.
      - series: ansible_watchdog_reconcile_task_info{job="any",instance="a:9742",kind="AWX",resource_name="c",task_path="other.yml:1"}
        values: 1x30
      - series: ansible_watchdog_reconcile_task_info{job="any",instance="a:9742",kind="AWX",resource_name="failing",task_path="other.yml:2"}
        values: 1x30
    alert_rule_test:
      - { alertname: AnsibleOperatorStarved, eval_time: 14m, exp_alerts: [] }
      - alertname: AnsibleOperatorStarved
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: any, instance: "a:9742", kind: AWX }
            exp_annotations:
              summary: Every slot for AWX stays busy in a:9742
              description: >-
                No other AWX is reconciled until a run ends. A slot is held by AWX a at lock.yml:4.
                A slot is held by AWX b at wait.yml:9. Run in a:9742: ansible-watchdog ps
              runbook_url: docs/runbook.md#ansibleoperatorstarved
      - { alertname: AnsibleOperatorStarved, eval_time: 21m, exp_alerts: [] }

  - name: a free slot, a slot with a healthy run, and stalls of another Kind or operator are no starvation
    interval: 1m
    input_series:
      - series: ansible_watchdog_reconcile_slots{job="any",instance="a:9742",kind="AWX"}
        values: 2x30
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWX",resource_name="a",reason="worker_lock"}
        values: 1x30
      - series: ansible_watchdog_reconcile_start_timestamp_seconds{job="any",instance="a:9742",kind="AWX",resource_name="healthy"}
        values: 0x30
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="b:9742",kind="AWX",resource_name="b",reason="other"}
        values: 1x30
      - series: ansible_watchdog_reconcile_slots{job="any",instance="a:9742",kind="AWXBackup"}
        values: 2x30
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWXBackup",resource_name="a",reason="other"}
        values: 1x30
    alert_rule_test:
      - { alertname: AnsibleOperatorStarved, eval_time: 30m, exp_alerts: [] }

  - name: one OOM kill fires at once and for half an hour, and old ones or a restart of the sidecar do not
    interval: 1m
    input_series:
      - series: ansible_watchdog_oom_kills_total{job="any",instance="a:9742",namespace="awx",pod="operator-1"}
        values: 0x39 1x40
      - series: ansible_watchdog_oom_kills_total{job="any",instance="old:9742"}
        values: 9x80
      - series: ansible_watchdog_oom_kills_total{job="any",instance="restarted:9742"}
        values: 9x35 0x44
    alert_rule_test:
      - { alertname: AnsibleOperatorOutOfMemory, eval_time: 39m, exp_alerts: [] }
      - alertname: AnsibleOperatorOutOfMemory
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, job: any, instance: "a:9742", namespace: awx, pod: operator-1 }
            exp_annotations:
              summary: The operator in operator-1 ran out of memory
              description: >-
                OOM kills in its container in the last 30 minutes: about 1.
                The oom_kill and operator_died log records name the runs and the memory limit.
                Run: kubectl -n awx logs operator-1 -c ansible-watchdog
              runbook_url: docs/runbook.md#ansibleoperatoroutofmemory
      - { alertname: AnsibleOperatorOutOfMemory, eval_time: 71m, exp_alerts: [] }

  - name: resources that wait behind healthy runs for the whole period starve, and a short queue does not
    interval: 1m
    input_series:
      - series: ansible_watchdog_reconciles_waiting{job="any",instance="a:9742",kind="AWX"}
        values: 1x9 stale 1x9 0x10
      - series: ansible_watchdog_reconciles_waiting{job="any",instance="short:9742",kind="AWX"}
        values: 9x10 0 9x10 0x10
    alert_rule_test:
      - { alertname: AnsibleOperatorStarved, eval_time: 14m, exp_alerts: [] }
      - alertname: AnsibleOperatorStarved
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: any, instance: "a:9742", kind: AWX }
            exp_annotations:
              summary: Every slot for AWX stays busy in a:9742
              description: "No other AWX is reconciled until a run ends. Run in a:9742: ansible-watchdog ps"
              runbook_url: docs/runbook.md#ansibleoperatorstarved
      - { alertname: AnsibleOperatorStarved, eval_time: 22m, exp_alerts: [] }

  - name: standbys with no leader fire once, though another operator leads in their namespace
    interval: 1m
    input_series:
      - series: ansible_watchdog_operator_leader{job="any",namespace="awx",pod="awx-5d9-a"}
        values: 0x4 stale 0x24
      - series: ansible_watchdog_operator_up{job="any",namespace="awx",pod="awx-5d9-a"}
        values: 1x30
      - series: ansible_watchdog_operator_up{job="any",namespace="awx",pod="awx-5d9-b"}
        values: 0x20 1x10
      - series: ansible_watchdog_operator_leader{job="any",namespace="awx",pod="awx-5d9-b"}
        values: _x21 1x10
      - series: ansible_watchdog_operator_leader{job="any",namespace="awx",pod="eda-7f4-a"}
        values: 1x30
    alert_rule_test:
      - { alertname: AnsibleOperatorHasNoLeader, eval_time: 9m, exp_alerts: [] }
      - alertname: AnsibleOperatorHasNoLeader
        eval_time: 10m
        exp_alerts: &noLeader
          - exp_labels: { severity: critical, job: any, namespace: awx, deployment: awx }
            exp_annotations:
              summary: No replica of awx leads
              description: >-
                Every replica of the operator is a standby, is down or keeps exiting, so nothing is reconciled.
                Run: kubectl -n awx get pods,leases
              runbook_url: docs/runbook.md#ansibleoperatorhasnoleader
      - { alertname: AnsibleOperatorHasNoLeader, eval_time: 22m, exp_alerts: [] }

  - name: an operator that leads for two minutes at a time, and then exits, does not lead
    interval: 1m
    input_series:
      - series: ansible_watchdog_operator_up{job="any",namespace="awx",pod="awx-5d9-a"}
        values: 1 1 0 1 1 0 0 1 1 0x4 1 1 0x4 1 1 0x4 1 1
      - series: ansible_watchdog_operator_leader{job="any",namespace="awx",pod="awx-5d9-a"}
        values: 1 1 stale 1 1 stale _ 1 1 stale _x4 1 1 stale _x4 1 1 stale _x4 1 1
    alert_rule_test:
      - { alertname: AnsibleOperatorHasNoLeader, eval_time: 22m, exp_alerts: *noLeader }

  - name: a standby beside a leader, a rollout, two restarts and closed metrics are healthy
    interval: 1m
    input_series:
      - series: ansible_watchdog_operator_leader{job="any",namespace="pair",pod="awx-5d9-a"}
        values: 0x30
      - series: ansible_watchdog_operator_leader{job="any",namespace="pair",pod="awx-5d9-b"}
        values: 1x30
      - series: ansible_watchdog_operator_leader{job="any",namespace="rollout",pod="awx-5d9-a"}
        values: 1x12 stale
      - series: ansible_watchdog_operator_leader{job="any",namespace="rollout",pod="awx-8c1-b"}
        values: 0x14 1x16
      - series: ansible_watchdog_operator_up{job="any",namespace="restart",pod="awx-5d9-a"}
        values: 1 0 1 0 1x30
      - series: ansible_watchdog_operator_up{job="any",namespace="closed",pod="awx-5d9-a"}
        values: 1x30
    alert_rule_test:
      - { alertname: AnsibleOperatorHasNoLeader, eval_time: 14m, exp_alerts: [] }
      - { alertname: AnsibleOperatorHasNoLeader, eval_time: 30m, exp_alerts: [] }

  - name: errors that repeat at the operator's longest backoff fire, and one burst or a rare conflict does not
    interval: 1m
    input_series:
      - series: ansible_watchdog_operator_errors_total{job="any",instance="a:9742",kind="AWX"}
        values: 0 14 15x2 16x5 17x10 18x16 19x16 20x16 21x16 22x40
      - series: ansible_watchdog_operator_errors_total{job="any",instance="burst:9742",kind="AWX"}
        values: 0 8 12x130
      - series: ansible_watchdog_operator_errors_total{job="any",instance="conflicts:9742",kind="AWX"}
        values: 0 1x14 2x120
    alert_rule_test:
      - { alertname: AnsibleOperatorErrors, eval_time: 24m, exp_alerts: [] }
      - alertname: AnsibleOperatorErrors
        eval_time: 90m
        exp_alerts:
          - exp_labels: { severity: warning, job: any, instance: "a:9742", kind: AWX }
            exp_annotations:
              summary: The operator in a:9742 keeps failing to reconcile AWX
              description: >-
                Errors that no failed run explains in the last hour: about 4.
                Search the operator's log for "Reconciler error".
              runbook_url: docs/runbook.md#ansibleoperatorerrors
      - { alertname: AnsibleOperatorErrors, eval_time: 112m, exp_alerts: [] }
