rule_files: [../../charts/ansible-watchdog/files/alerts.yaml]
tests:
  - name: a kill every minute is frequent, and a few kills or many old ones are not
    interval: 1m
    input_series:
      - series: ansible_watchdog_kills_total{job="any",instance="often:9742"}
        values: 0+1x70
      - series: ansible_watchdog_kills_total{job="any",instance="seldom:9742"}
        values: 0x30 3x40
      - series: ansible_watchdog_kills_total{job="any",instance="restarted:9742"}
        values: 500x30 0x40
    alert_rule_test:
      - { alertname: AnsibleModulesKilledOften, eval_time: 10m, exp_alerts: [] }
      - alertname: AnsibleModulesKilledOften
        eval_time: 70m
        exp_alerts:
          - exp_labels: { severity: warning, job: any, instance: "often:9742" }
            exp_annotations:
              summary: Modules in often:9742 often hang at exit
              description: The watchdog ended about 60 hung modules in the last hour. Each module delayed its task by the grace period.
              runbook_url: docs/runbook.md#ansiblemoduleskilledoften

  - name: a hung module that stays is reported with the resource it holds up
    interval: 1m
    input_series:
      - series: ansible_watchdog_modules{job="awx/monitor",instance="a:9742",pod="operator-1",state="hung"}
        values: 1x9 0x5
      - series: ansible_watchdog_reconcile_stalled{job="awx/monitor",instance="a:9742",pod="operator-1",kind="AWX",resource_namespace="prod",resource_name="main",reason="exit_hang"}
        values: _x5 1x4 stale
      - series: ansible_watchdog_reconcile_task_info{job="awx/monitor",instance="a:9742",pod="operator-1",kind="AWX",resource_namespace="prod",resource_name="main",task_path="main.yml:3"}
        values: _x5 1x4 stale
      - series: ansible_watchdog_reconcile_stalled{job="awx/monitor",instance="a:9742",pod="operator-1",kind="AWX",resource_namespace="prod",resource_name="slow",reason="module_busy"}
        values: 1x15
    alert_rule_test:
      - { alertname: AnsibleModuleHangNotCured, eval_time: 4m, exp_alerts: [] }
      - alertname: AnsibleModuleHangNotCured
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, job: awx/monitor, instance: "a:9742", pod: operator-1, state: hung }
            exp_annotations:
              summary: A module in operator-1 has written its result and does not exit
              description: >-
                Dry run is on, the module is excluded, or the signal failed. The module holds up AWX prod/main at main.yml:3.
                Run in operator-1: ansible-watchdog ps
              runbook_url: docs/runbook.md#ansiblemodulehangnotcured
      - { alertname: AnsibleModuleHangNotCured, eval_time: 10m, exp_alerts: [] }

  - name: modules that work, or are cured after their grace period, raise nothing
    interval: 1m
    input_series:
      - series: ansible_watchdog_modules{job="any",instance="a:9742",state="working"}
        values: 3x10
      - series: ansible_watchdog_modules{job="any",instance="a:9742",state="exiting"}
        values: 1x10
      - series: ansible_watchdog_modules{job="any",instance="a:9742",state="hung"}
        values: 1 0 1 0 1 0 1 0 1 0 1
    alert_rule_test:
      - { alertname: AnsibleModuleHangNotCured, eval_time: 10m, exp_alerts: [] }

  - name: a finished module that works now and then is reported, while others are being cured
    interval: 1m
    input_series:
      - series: ansible_watchdog_modules{job="any",instance="a:9742",state="finished"}
        values: 1 0 0 1 0 0 1 0 0 1 0 0 1 0 0 1 0 0 1 0 0
      - series: ansible_watchdog_modules{job="any",instance="a:9742",state="exiting"}
        values: 0 1 1 0 1 1 0 1 1 0 1 1 0 1 1 0 1 1 0 1 1
      - series: ansible_watchdog_kills_total{job="any",instance="a:9742"}
        values: 0+1x20
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWX",resource_name="main",reason="exit_hang"}
        values: _x5 1x15
      - series: ansible_watchdog_reconcile_last_progress_timestamp_seconds{job="any",instance="a:9742",kind="AWX",resource_name="main"}
        values: 0x20
    alert_rule_test:
      - { alertname: AnsibleModuleHangNotCured, eval_time: 14m, exp_alerts: [] }
      - alertname: AnsibleModuleHangNotCured
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: any, instance: "a:9742" }
            exp_annotations:
              summary: A module in a:9742 has written its result and does not exit
              description: >-
                The module still shows work, or the watchdog is not allowed to end it.
                Run in a:9742: ansible-watchdog ps
              runbook_url: docs/runbook.md#ansiblemodulehangnotcured

  - name: a finished module that stays with no run, as an async one can, is reported
    interval: 1m
    input_series:
      - series: ansible_watchdog_modules{job="any",instance="a:9742",state="finished"}
        values: 0 1x20
      - series: ansible_watchdog_kills_total{job="any",instance="a:9742"}
        values: 4x21
    alert_rule_test:
      - { alertname: AnsibleModuleHangNotCured, eval_time: 9m, exp_alerts: [] }
      - alertname: AnsibleModuleHangNotCured
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, job: any, instance: "a:9742" }
            exp_annotations:
              summary: A module in a:9742 has written its result and does not exit
              description: >-
                The module still shows work, or the watchdog is not allowed to end it.
                Run in a:9742: ansible-watchdog ps
              runbook_url: docs/runbook.md#ansiblemodulehangnotcured

  - name: a stream of finished modules that are each cured raises nothing
    interval: 1m
    input_series:
      - series: ansible_watchdog_modules{job="any",instance="a:9742",state="finished"}
        values: 1x30
      - series: ansible_watchdog_modules{job="any",instance="a:9742",state="exiting"}
        values: 2x30
      - series: ansible_watchdog_kills_total{job="any",instance="a:9742"}
        values: 0+1x30
    alert_rule_test:
      - { alertname: AnsibleModuleHangNotCured, eval_time: 10m, exp_alerts: [] }
      - { alertname: AnsibleModuleHangNotCured, eval_time: 20m, exp_alerts: [] }
      - { alertname: AnsibleModuleHangNotCured, eval_time: 30m, exp_alerts: [] }

  - name: a busy operator, which always has some module on its way out, raises nothing
    interval: 1m
    input_series:
      - series: ansible_watchdog_modules{job="any",instance="a:9742",state="finished"}
        values: 3 2 2 4 1 3 3 3 2 5 2 2 1 4 3 3 2 4 4 1 2
      - series: ansible_watchdog_kills_total{job="any",instance="a:9742"}
        values: 0x20
    alert_rule_test:
      - { alertname: AnsibleModuleHangNotCured, eval_time: 20m, exp_alerts: [] }

  - name: a module that works for long, then is cured after the restless grace period, raises nothing
    interval: 1m
    input_series:
      - series: ansible_watchdog_modules{job="any",instance="a:9742",state="exiting"}
        values: 0x19 1x6 0x5
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWX",resource_name="main",reason="module_busy"}
        values: _x5 1x14 stale
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWX",resource_name="main",reason="exit_hang"}
        values: _x20 1x6 stale
      - series: ansible_watchdog_reconcile_last_progress_timestamp_seconds{job="any",instance="a:9742",kind="AWX",resource_name="main"}
        values: 0x26 stale
    alert_rule_test:
      - { alertname: AnsibleModuleHangNotCured, eval_time: 25m, exp_alerts: [] }
      - { alertname: AnsibleModuleHangNotCured, eval_time: 26m, exp_alerts: [] }
      - { alertname: AnsibleModuleHangNotCured, eval_time: 30m, exp_alerts: [] }

  - name: a run whose every module is cured after the restless grace period raises nothing, even with a short --stall-after
    interval: 1m
    input_series:
      - series: ansible_watchdog_modules{job="any",instance="a:9742",state="exiting"}
        values: 1x19
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWX",resource_name="main",reason="exit_hang"}
        values: 1x19
      - series: ansible_watchdog_reconcile_last_progress_timestamp_seconds{job="any",instance="a:9742",kind="AWX",resource_name="main"}
        values: 0x4 300x4 600x4 900x4
    alert_rule_test:
      - { alertname: AnsibleModuleHangNotCured, eval_time: 14m, exp_alerts: [] }
      - { alertname: AnsibleModuleHangNotCured, eval_time: 19m, exp_alerts: [] }

  - name: zombies that pile up fire, and a few or a passing burst do not
    interval: 1m
    input_series:
      - series: ansible_watchdog_zombie_processes{job="any",instance="growing:9742"}
        values: 60+1x40
      - series: ansible_watchdog_zombie_processes{job="any",instance="few:9742"}
        values: 5x40
      - series: ansible_watchdog_zombie_processes{job="any",instance="burst:9742"}
        values: 0x20 200x20
    alert_rule_test:
      - { alertname: AnsibleZombiesPilingUp, eval_time: 29m, exp_alerts: [] }
      - alertname: AnsibleZombiesPilingUp
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, job: any, instance: "growing:9742" }
            exp_annotations:
              summary: Zombie processes pile up in growing:9742
              description: The pod has 100 zombie processes. At the pod's process limit, no reconcile can start.
              runbook_url: docs/runbook.md#ansiblezombiespilingup
