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
              summary: Stalled runs hold every slot for AWX in a:9742
              description: >-
                No other AWX is reconciled until one of these runs ends. A slot is held by AWX a at lock.yml:4.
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
