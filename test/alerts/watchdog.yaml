# These tests are read like those in reconciles.yaml.
rule_files: [../../charts/ansible-watchdog/files/alerts.yaml]
tests:
  - name: a module that is hung or that only cure can kill fires, and one in its grace period does not
    interval: 1m
    input_series:
      - { series: 'process_start_time_seconds{instance="dry-run"}', values: &answers -900x60 }
      - { series: 'ansible_watchdog_modules{instance="dry-run",state="hung"}', values: 1x9 0x9 }
      - { series: 'process_start_time_seconds{instance="unproven"}', values: *answers }
      - { series: 'ansible_watchdog_modules{instance="unproven",state="finished"}', values: 1x14 0x9 }
      - { series: 'ansible_watchdog_reconcile_stalled{instance="unproven",reason="exit_hang"}', values: _x5 1x9 stale }
      - { series: 'process_start_time_seconds{instance="cured"}', values: *answers }
      - { series: 'ansible_watchdog_modules{instance="cured",state="hung"}', values: 1 0 1 0 1 0 1 0 1 0 1x4 0x9 }
      - { series: 'ansible_watchdog_modules{instance="cured",state="working"}', values: 3x30 }
      # This module works after its result, and then has a long restless grace period.
      - { series: 'process_start_time_seconds{instance="restless"}', values: *answers }
      - { series: 'ansible_watchdog_modules{instance="restless",state="finished"}', values: 1x8 0x20 }
      - { series: 'ansible_watchdog_modules{instance="restless",state="exiting"}', values: 0x8 1x9 0x9 }
      - { series: 'ansible_watchdog_reconcile_stalled{instance="restless",reason="exit_hang"}', values: _x5 1x13 stale }
    promql_expr_test:
      - &fired
        expr: sum by (alertname, instance) (count_over_time(ALERTS{alertstate="firing"}[4h]))
        eval_time: 3h
        exp_samples:
          - { labels: '{alertname="AnsibleModuleHangNotCured",instance="dry-run"}', value: 5 }
          - { labels: '{alertname="AnsibleModuleHangNotCured",instance="unproven"}', value: 5 }

  - name: a fault of the pod or of the watchdog fires on time and resolves at once, and a passing one does not fire
    interval: 1m
    input_series:
      - { series: 'ansible_watchdog_zombie_processes{instance="lasts"}', values: 60x34 0x9 }
      - { series: 'ansible_watchdog_zombie_processes{instance="passes"}', values: 200x29 0x9 }
      - { series: 'ansible_watchdog_can_inspect{instance="lasts"}', values: 0x14 1x9 }
      - { series: 'ansible_watchdog_can_inspect{instance="passes"}', values: 0x9 1x9 }
      - { series: 'ansible_watchdog_can_see_lock_waits{instance="lasts"}', values: 0x14 1x9 }
      - { series: 'ansible_watchdog_last_scan_timestamp_seconds{instance="lasts"}', values: 0x9 600+60x170 }
      - { series: 'ansible_watchdog_last_scan_timestamp_seconds{instance="passes"}', values: 0x3 240+60x176 }
    promql_expr_test:
      - <<: *fired
        exp_samples:
          - { labels: '{alertname="AnsibleZombiesPilingUp",instance="lasts"}', value: 5 }
          - { labels: '{alertname="AnsibleWatchdogBlind",instance="lasts"}', value: 5 }
          - { labels: '{alertname="AnsibleWatchdogCannotSeeLockWaits",instance="lasts"}', value: 5 }
          - { labels: '{alertname="AnsibleWatchdogNotScanning",instance="lasts"}', value: 5 }

  - name: a watchdog that does not answer fires under any job name, and another target or a deleted pod does not
    interval: 1m
    input_series:
      - { series: 'up{job="any",instance="stopped"}', values: 1x4 0x159 1x20 }
      - { series: 'ansible_watchdog_build_info{job="any",instance="stopped"}', values: 1x4 stale }
      - { series: 'up{job="ansible-watchdog",instance="never-answered"}', values: 0x14 stale }
      - { series: 'up{job="any",instance="database"}', values: 0x20 }
      - { series: 'up{job="any",instance="deleted"}', values: 1x4 0 stale }
      - { series: 'ansible_watchdog_build_info{job="any",instance="deleted"}', values: 1x4 stale }
    promql_expr_test:
      - <<: *fired
        exp_samples:
          - { labels: '{alertname="AnsibleWatchdogDown",instance="stopped"}', value: 150 }
          - { labels: '{alertname="AnsibleWatchdogDown",instance="never-answered"}', value: 5 }
