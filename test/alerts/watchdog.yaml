rule_files: [../../charts/ansible-watchdog/files/alerts.yaml]
tests:
  - name: a watchdog that stays blind fires, and one that waited for the operator to start does not
    interval: 1m
    input_series:
      - series: ansible_watchdog_can_inspect{job="any",instance="blind:9742"}
        values: 0x15
      - series: ansible_watchdog_can_inspect{job="any",instance="early:9742"}
        values: 0x3 1x12
    alert_rule_test:
      - { alertname: AnsibleWatchdogBlind, eval_time: 9m, exp_alerts: [] }
      - alertname: AnsibleWatchdogBlind
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: any, instance: "blind:9742" }
            exp_annotations:
              summary: The watchdog in blind:9742 cannot inspect the operator
              description: The watchdog cannot end hung modules in this state. "ansible-watchdog doctor" prints the fix.
              runbook_url: docs/runbook.md#ansiblewatchdogblind

  - name: a kernel that hides waits on locks fires, and one that shows them does not
    interval: 1m
    input_series:
      - series: ansible_watchdog_can_see_lock_waits{job="any",instance="old:9742"}
        values: 0x15
      - series: ansible_watchdog_can_see_lock_waits{job="any",instance="new:9742"}
        values: 1x15
    alert_rule_test:
      - { alertname: AnsibleWatchdogCannotSeeLockWaits, eval_time: 9m, exp_alerts: [] }
      - alertname: AnsibleWatchdogCannotSeeLockWaits
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: any, instance: "old:9742" }
            exp_annotations:
              summary: The kernel under old:9742 does not show waits on locks
              description: >-
                A hung module is ended only after the restless grace period, no deadlock is named, and --abort-after ends nothing.
                Use a node with Linux 5.16 or later.
              runbook_url: docs/runbook.md#ansiblewatchdogcannotseelockwaits

  - name: a watchdog whose scans stop fires, and one that keeps scanning does not
    interval: 1m
    input_series:
      - series: ansible_watchdog_last_scan_timestamp_seconds{job="any",instance="stuck:9742"}
        values: 0+60x5 300x10
      - series: ansible_watchdog_last_scan_timestamp_seconds{job="any",instance="well:9742"}
        values: 0+60x15
    alert_rule_test:
      - { alertname: AnsibleWatchdogNotScanning, eval_time: 9m, exp_alerts: [] }
      - alertname: AnsibleWatchdogNotScanning
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: any, instance: "stuck:9742" }
            exp_annotations:
              summary: The watchdog in stuck:9742 has stopped scanning
              description: The watchdog's last complete scan was 5m 0s ago, so its other metrics are stale.
              runbook_url: docs/runbook.md#ansiblewatchdognotscanning

  - name: a watchdog that stops answering fires under any job name, and still does hours later
    interval: 1m
    input_series:
      - series: up{job="any",instance="a:9742"}
        values: 1x4 0x200
      - series: ansible_watchdog_build_info{job="any",instance="a:9742",version="1.0.0"}
        values: 1x4 stale
    alert_rule_test:
      - { alertname: AnsibleWatchdogDown, eval_time: 14m, exp_alerts: [] }
      - alertname: AnsibleWatchdogDown
        eval_time: 3h
        exp_alerts:
          - exp_labels: { severity: warning, job: any, instance: "a:9742" }
            exp_annotations: &down
              summary: The watchdog in a:9742 cannot be scraped
              description: Until Prometheus can scrape this watchdog, no stuck reconcile in its pod raises an alert.
              runbook_url: docs/runbook.md#ansiblewatchdogdown

  - name: a watchdog that never answered is known by its container's or its job's name
    interval: 1m
    input_series:
      - series: up{job="awx/monitor",instance="a:9742",container="ansible-watchdog"}
        values: 0x10
      - series: up{job="ansible-watchdog",instance="a:9742"}
        values: 0x10
    alert_rule_test:
      - alertname: AnsibleWatchdogDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: awx/monitor, instance: "a:9742", container: ansible-watchdog }
            exp_annotations: *down
          - exp_labels: { severity: warning, job: ansible-watchdog, instance: "a:9742" }
            exp_annotations: *down

  - name: another target that is down, or a pod that was deleted, is not a watchdog that is down
    interval: 1m
    input_series:
      - series: up{job="pods",instance="database:9187"}
        values: 0x20
      - series: up{job="pods",instance="deleted:9742"}
        values: 1x4 0 stale
      - series: ansible_watchdog_build_info{job="pods",instance="deleted:9742",version="1.0.0"}
        values: 1x4 stale
    alert_rule_test:
      - { alertname: AnsibleWatchdogDown, eval_time: 20m, exp_alerts: [] }
