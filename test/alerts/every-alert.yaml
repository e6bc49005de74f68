# Every alert beside a healthy look-alike, on one timeline. Each of these befalls the pods twice, first while the
# alerts are pending and then while they fire:
#   minutes 1 and 31   scrapes fail for one minute
#   minutes 3 and 33   scrapes fail for two minutes
#   minutes 7 and 37   the sidecar restarts, and its first answer lacks the faults
# At minute 45 the pods are deleted in a failover.
rule_files: [../../charts/ansible-watchdog/files/alerts.yaml]
evaluation_interval: 30s
tests:
  - name: every alert outlasts failed scrapes and a restart of the sidecar, says what to do, and resolves after a failover
    interval: 30s
    input_series:
      - series: process_start_time_seconds{instance="a"}
        values: -900x1 stale _ -900x1 stale _x3 -900x3 stale 440x46 stale _ 440x1 stale _x3 440x3 stale 2240x14 stale
      - series: ansible_watchdog_reconcile_stalled{instance="a",kind="AWX",resource_namespace="prod",resource_name="locked",reason="worker_lock"}
        values: &fault 1x1 stale _ 1x1 stale _x3 1x3 stale _ 1x45 stale _ 1x1 stale _x3 1x3 stale _ 1x13 stale
      - series: ansible_watchdog_reconcile_task_info{instance="a",kind="AWX",resource_namespace="prod",resource_name="locked",task_path="a.yml:1"}
        values: *fault
      - series: ansible_watchdog_reconcile_stalled{instance="a",kind="AWX",resource_name="hung",reason="exit_hang"}
        values: *fault
      - series: ansible_watchdog_reconcile_task_info{instance="a",kind="AWX",resource_name="hung",task_path="b.yml:2"}
        values: *fault
      - series: ansible_watchdog_reconcile_consecutive_failures{instance="a",kind="Pulp",resource_name="unreachable"}
        values: *fault
      - series: ansible_watchdog_reconcile_consecutive_failures{instance="a",kind="Pulp",resource_name="a;b"}
        values: &streak 12x1 stale _ 12x1 stale _x3 12x3 stale _ 12x45 stale _ 12x1 stale _x3 12x3 stale _ 12x13 stale
      - series: ansible_watchdog_reconcile_start_timestamp_seconds{instance="a",kind="Pulp",resource_name="a;b"}
        values: *fault
      - series: ansible_watchdog_reconcile_back_to_back_runs{instance="a",kind="Pulp",resource_name="endless"}
        values: *streak
      - series: ansible_watchdog_reconcile_slots{instance="a",kind="AWX"}
        values: &two 2x1 stale _ 2x1 stale _x3 2x3 stale 2x46 stale _ 2x1 stale _x3 2x3 stale 2x14 stale
      - { series: 'ansible_watchdog_reconciles_waiting{instance="a",kind="EDA"}', values: *fault }
      - series: ansible_watchdog_modules{instance="a",state="hung"}
        values: &module 1x1 stale _ 1x1 stale _x3 1x3 stale 0 1x45 stale _ 1x1 stale _x3 1x3 stale 0 1x13 stale
      - { series: 'ansible_watchdog_modules{instance="a",state="finished"}', values: *module }
      - series: ansible_watchdog_zombie_processes{instance="a"}
        values: 60x1 stale _ 60x1 stale _x3 60x3 stale 60x46 stale _ 60x1 stale _x3 60x3 stale 60x14 stale
      - series: ansible_watchdog_operator_up{instance="b",namespace="awx",pod="awx-5d9-b"}
        values: &one 1x1 stale _ 1x1 stale _x3 1x3 stale 1x46 stale _ 1x1 stale _x3 1x3 stale 1x14 stale
      - series: ansible_watchdog_operator_leader{instance="b",namespace="awx",pod="awx-5d9-b"}
        values: &zero 0x1 stale _ 0x1 stale _x3 0x3 stale 0x46 stale _ 0x1 stale _x3 0x3 stale 0x14 stale
      - { series: 'ansible_watchdog_can_inspect{instance="a",namespace="awx",pod="operator-1"}', values: *zero }
      - { series: 'ansible_watchdog_can_see_lock_waits{instance="a"}', values: *zero }
      - series: ansible_watchdog_last_scan_timestamp_seconds{instance="a"}
        values: -900x1 stale _ -900x1 stale _x3 -900x3 stale -900x46 stale _ -900x1 stale _x3 -900x3 stale -900x14 stale
      - series: ansible_watchdog_kills_total{instance="a"}
        values: &counter 0 20 stale _ 20x1 stale _x3 20x3 stale 0 20x45 stale _ 20x1 stale _x3 20x3 stale 0 20x13 stale
      - series: ansible_watchdog_operator_errors_total{instance="a",kind="AWX"}
        values: 0 20 stale _ 20x1 stale _x3 20x3 stale 0+1x46 stale _ 50x1 stale _x3 50x3 stale 0+1x14 stale
      - { series: 'ansible_watchdog_oom_kills_total{instance="a",namespace="awx",pod="operator-1"}', values: *counter }
      - { series: 'up{instance="down",container="ansible-watchdog"}', values: 0x89 stale }

      # The look-alikes.
      - series: up{instance="well",container="ansible-watchdog"}
        values: 1x1 0x1 1x1 0x3 1x3 0 1x46 0x1 1x1 0x3 1x3 0 1x14 stale
      - series: ansible_watchdog_last_scan_timestamp_seconds{instance="well"}
        values: 0 30 stale _ 120 150 stale _x3 300+30x3 stale 450+30x46 stale _ 1920 1950 stale _x3 2100+30x3 stale 2250+30x14 stale
      - series: ansible_watchdog_reconcile_stalled{instance="well",kind="Backup",resource_name="dump",reason="module_busy"}
        values: *fault
      - series: ansible_watchdog_reconcile_last_progress_timestamp_seconds{instance="well",kind="Backup",resource_name="dump"}
        values: *zero
      - series: ansible_watchdog_reconcile_start_timestamp_seconds{instance="well",kind="Backup",resource_name="dump"}
        values: *zero
      - series: ansible_watchdog_reconcile_consecutive_failures{instance="well",kind="Backup",resource_name="dump"}
        values: *two
      - series: ansible_watchdog_reconcile_consecutive_failures{instance="well",kind="Backup",resource_name="queued"}
        values: *two
      - series: ansible_watchdog_reconcile_back_to_back_runs{instance="well",kind="Backup",resource_name="dump"}
        values: *streak
      - { series: 'ansible_watchdog_reconcile_slots{instance="well",kind="Backup"}', values: *one }
      - series: ansible_watchdog_reconcile_back_to_back_runs{instance="well",kind="AWX",resource_name="settles"}
        values: *two
      - { series: 'ansible_watchdog_reconciles_waiting{instance="well",kind="AWX"}', values: *zero }
      - { series: 'ansible_watchdog_modules{instance="well",state="finished"}', values: *two }
      - { series: 'ansible_watchdog_modules{instance="well",state="exiting"}', values: *two }
      - { series: 'ansible_watchdog_zombie_processes{instance="well"}', values: *two }
      - { series: 'ansible_watchdog_operator_leader{instance="well",namespace="awx",pod="eda-7f4-a"}', values: *one }
      - series: ansible_watchdog_operator_leader{instance="standby",namespace="awx",pod="eda-7f4-b"}
        values: *zero
      - { series: 'ansible_watchdog_operator_up{instance="well",pod="closed-1-a"}', values: *one }
      - { series: 'ansible_watchdog_operator_leader{instance="standby",pod="closed-1-b"}', values: *zero }
      - { series: 'ansible_watchdog_can_inspect{instance="well"}', values: *one }
      - { series: 'ansible_watchdog_can_see_lock_waits{instance="well"}', values: *one }
      - { series: 'ansible_watchdog_kills_total{instance="well"}', values: *module }
      - { series: 'ansible_watchdog_operator_errors_total{instance="well",kind="AWX"}', values: *two }
      - series: ansible_watchdog_oom_kills_total{instance="well"}
        values: 9x1 stale _ 9x1 stale _x3 9x3 stale 0x46 stale
    promql_expr_test:
      # No alert began anew. ALERTS_FOR_STATE holds the time at which an alert's timer started.
      - { expr: 'changes(ALERTS_FOR_STATE{instance!="well"}[1h]) > 0', eval_time: 50m, exp_samples: [] }
      # No look-alike fired at any time, and the replicas and the dump started no timer.
      - expr: count_over_time(ALERTS{alertstate="firing",instance=~"well|standby"}[1h])
        eval_time: 50m
        exp_samples: []
      - { expr: 'count_over_time(ALERTS{deployment=~"eda|closed"}[1h])', eval_time: 50m, exp_samples: [] }
      - { expr: 'count_over_time(ALERTS{resource_name="dump"}[1h])', eval_time: 45m, exp_samples: [] }
      # Every alert has resolved after the failover.
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 49m, exp_samples: [] }
    alert_rule_test:
      - alertname: AnsibleReconcileDeadlocked
        eval_time: 44m
        exp_alerts:
          - exp_labels:
              {
                severity: critical,
                instance: a,
                kind: AWX,
                resource_namespace: prod,
                resource_name: locked,
                reason: worker_lock,
              }
            exp_annotations:
              summary: AWX prod/locked is deadlocked
              description: "The run makes no progress (worker_lock). Changes to the resource, and its deletion, wait for this run. Task: a.yml:1. Run in a: ansible-watchdog ps AWX/prod/locked"
              runbook_url: docs/runbook.md#ansiblereconciledeadlocked
      - alertname: AnsibleReconcileStalled
        eval_time: 44m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, kind: AWX, resource_name: hung }
            exp_annotations:
              summary: AWX hung is stalled
              description: "The run makes no progress (exit_hang). Changes to the resource, and its deletion, wait for this run. Task: b.yml:2. Run in a: ansible-watchdog ps AWX/hung"
              runbook_url: docs/runbook.md#ansiblereconcilestalled
      - alertname: AnsibleReconcileFailing
        eval_time: 44m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, kind: Pulp, resource_name: unreachable }
            exp_annotations:
              summary: Pulp unreachable has failed
              description: "Run in a: ansible-watchdog ps Pulp/unreachable"
              runbook_url: docs/runbook.md#ansiblereconcilefailing
          - exp_labels: { severity: warning, instance: a, kind: Pulp, resource_name: a;b }
            exp_annotations:
              summary: Pulp a;b has failed 12 times in a row
              description: "Run in a: ansible-watchdog ps"
              runbook_url: docs/runbook.md#ansiblereconcilefailing
      - alertname: AnsibleReconcileLooping
        eval_time: 44m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, kind: Pulp, resource_name: endless }
            exp_annotations:
              summary: Pulp endless was reconciled 12 times without rest
              description: "Run in a: ansible-watchdog ps Pulp/endless"
              runbook_url: docs/runbook.md#ansiblereconcilelooping
      - alertname: AnsibleOperatorStarved
        eval_time: 44m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, kind: AWX }
            exp_annotations:
              summary: Every slot for AWX stays busy in a
              description: "No other AWX is reconciled until a run ends. A slot is held by AWX hung at b.yml:2. A slot is held by AWX prod/locked at a.yml:1. Run in a: ansible-watchdog ps"
              runbook_url: docs/runbook.md#ansibleoperatorstarved
          - exp_labels: { severity: warning, instance: a, kind: EDA }
            exp_annotations:
              summary: Every slot for EDA stays busy in a
              description: "No other EDA is reconciled until a run ends. Run in a: ansible-watchdog ps"
              runbook_url: docs/runbook.md#ansibleoperatorstarved
      - alertname: AnsibleOperatorHasNoLeader
        eval_time: 44m
        exp_alerts:
          - exp_labels: { severity: critical, namespace: awx, deployment: awx }
            exp_annotations:
              summary: No replica of awx leads
              description: "Every replica of the operator is a standby, is down or keeps exiting, so nothing is reconciled. Run: kubectl -n awx get pods,leases"
              runbook_url: docs/runbook.md#ansibleoperatorhasnoleader
      - alertname: AnsibleOperatorErrors
        eval_time: 44m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, kind: AWX }
            exp_annotations:
              summary: The operator in a keeps failing to reconcile AWX
              description: 'Errors that no failed run explains in the last hour: about 83. Search the operator''s log for "Reconciler error".'
              runbook_url: docs/runbook.md#ansibleoperatorerrors
      - alertname: AnsibleOperatorOutOfMemory
        eval_time: 44m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, namespace: awx, pod: operator-1 }
            exp_annotations:
              summary: The operator in operator-1 ran out of memory
              description: "OOM kills in its container in the last 30 minutes: about 20. The oom_kill and operator_died log records name the runs and the memory limit. Run: kubectl -n awx logs operator-1 -c ansible-watchdog"
              runbook_url: docs/runbook.md#ansibleoperatoroutofmemory
      - alertname: AnsibleModulesKilledOften
        eval_time: 44m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: Modules in a often hang at exit
              description: The watchdog killed about 60 hung modules in the last hour. Each module delayed its task by the grace period.
              runbook_url: docs/runbook.md#ansiblemoduleskilledoften
      - alertname: AnsibleModuleHangNotCured
        eval_time: 44m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, state: hung }
            exp_annotations:
              summary: A module in a has written its result and does not exit
              description: "Dry run is on, the module is excluded, or the signal failed. The module holds up AWX hung at b.yml:2. Run in a: ansible-watchdog ps"
              runbook_url: docs/runbook.md#ansiblemodulehangnotcured
          - exp_labels: { severity: warning, instance: a, state: finished }
            exp_annotations:
              summary: A module in a has written its result and does not exit
              description: "The watchdog will not kill the module, which still shows work or is not proven to have finished. The module holds up AWX hung at b.yml:2. Run in a: ansible-watchdog ps"
              runbook_url: docs/runbook.md#ansiblemodulehangnotcured
      - alertname: AnsibleZombiesPilingUp
        eval_time: 44m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: Zombie processes pile up in a
              description: The pod has 60 zombie processes. At the pod's process limit, no reconcile can start.
              runbook_url: docs/runbook.md#ansiblezombiespilingup
      - alertname: AnsibleWatchdogBlind
        eval_time: 44m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, namespace: awx, pod: operator-1 }
            exp_annotations:
              summary: The watchdog in operator-1 cannot inspect the operator
              description: "The watchdog cannot kill hung modules in this state. Run: kubectl -n awx exec operator-1 -c ansible-watchdog -- ansible-watchdog doctor"
              runbook_url: docs/runbook.md#ansiblewatchdogblind
      - alertname: AnsibleWatchdogCannotSeeLockWaits
        eval_time: 44m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The kernel under a does not show waits on locks
              description: A hung module is ended only after the restless grace period, no deadlock is named, and --abort-after ends nothing. Use a node with Linux 5.16 or later.
              runbook_url: docs/runbook.md#ansiblewatchdogcannotseelockwaits
      - alertname: AnsibleWatchdogNotScanning
        eval_time: 44m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The watchdog in a has stopped scanning
              description: The watchdog's last complete scan was 59m 0s ago, so its other metrics are stale.
              runbook_url: docs/runbook.md#ansiblewatchdognotscanning
      - alertname: AnsibleWatchdogDown
        eval_time: 44m
        exp_alerts:
          - exp_labels: { severity: warning, instance: down, container: ansible-watchdog }
            exp_annotations:
              summary: The watchdog in down cannot be scraped
              description: Until Prometheus can scrape this watchdog, no stuck reconcile in its pod raises an alert.
              runbook_url: docs/runbook.md#ansiblewatchdogdown
