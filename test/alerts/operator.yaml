# These tests are read like those in reconciles.yaml.
rule_files: [../../charts/ansible-watchdog/files/alerts.yaml]
tests:
  - name: a lasting queue or stalled runs in every slot starve a Kind, and a run at work or with no runner does not
    interval: 1m
    input_series:
      - { series: process_start_time_seconds, values: -900x60 }
      - { series: 'ansible_watchdog_reconciles_waiting{kind="Queue"}', values: 1x19 0x10 }
      - { series: 'ansible_watchdog_reconciles_waiting{kind="Short"}', values: 9x14 0 9x14 0x10 }
      - { series: 'ansible_watchdog_reconcile_slots{kind="Full"}', values: 2x60 }
      - series: ansible_watchdog_reconcile_stalled{kind="Full",resource_name="a",reason="worker_lock"}
        values: 1x19 stale
      - series: ansible_watchdog_reconcile_stalled{kind="Full",resource_name="b",reason="other"}
        values: 1x9 stale
      - series: ansible_watchdog_reconcile_stalled{kind="Full",resource_name="b",reason="retrying"}
        values: _x10 1x30
      - { series: 'ansible_watchdog_reconcile_slots{kind="Free"}', values: 2x60 }
      - { series: 'ansible_watchdog_reconcile_stalled{kind="Free",resource_name="a",reason="other"}', values: 1x30 }
      - { series: 'ansible_watchdog_reconcile_stalled{kind="Free",resource_name="b",reason="no_runner"}', values: 1x30 }
      - series: ansible_watchdog_reconcile_stalled{kind="Free",resource_name="c",reason="worker_busy"}
        values: 1x30
      - series: ansible_watchdog_reconcile_stalled{kind="Free",resource_name="d",reason="other",instance="b"}
        values: 1x30
    promql_expr_test:
      - expr: sum by (kind) (count_over_time(ALERTS{alertname="AnsibleOperatorStarved",alertstate="firing"}[2h]))
        eval_time: 1h
        exp_samples: [{ labels: '{kind="Queue"}', value: 5 }, { labels: '{kind="Full"}', value: 5 }]

  - name: an operator that leads again after an outage, a rollout, a failover, two restarts and closed metrics raise nothing
    interval: 30s
    input_series:
      # A real operator during an API outage of five minutes, and the same with an outage of nine.
      - { series: 'ansible_watchdog_operator_up{pod="outage-1-a"}', values: 1x4 0 1 1 0 0 1 1 0 0 1x60 }
      - series: ansible_watchdog_operator_leader{pod="outage-1-a"}
        values: 1x4 stale 0 0 stale _ 0 0 stale _ 0 0 1x58
      - { series: 'ansible_watchdog_operator_up{pod="long-1-a"}', values: 1x4 0 1 1 0 0 1 1 0 0 1 1 0x4 1x60 }
      - series: ansible_watchdog_operator_leader{pod="long-1-a"}
        values: 1x4 stale 0 0 stale _ 0 0 stale _ 0 0 stale _x4 0 0 1x58
      - { series: 'ansible_watchdog_operator_leader{pod="rollout-1-a"}', values: 1x24 stale }
      - { series: 'ansible_watchdog_operator_leader{pod="rollout-2-b"}', values: 0x28 1x40 }
      - { series: 'ansible_watchdog_operator_up{pod="failover-1-a"}', values: 1x9 0x60 }
      - { series: 'ansible_watchdog_operator_leader{pod="failover-1-b"}', values: 0x10 1x60 }
      - { series: 'ansible_watchdog_operator_up{pod="closed-1-a"}', values: 1 0 1x2 0 1x60 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 30m, exp_samples: [] }

  - name: an operator that is down or exits every two minutes fires without a break, and resolves once it keeps leading
    interval: 1m
    input_series:
      - { series: 'ansible_watchdog_operator_up{pod="down-1-a"}', values: 0x29 1x20 }
      - series: ansible_watchdog_operator_up{pod="fast-1-a",instance="gap"}
        values: 1 1 0 1 1 0 1 1 0 1 1 0 1 1 0 1 stale _ 1 1 0 1 1 0 1 1 0 1 1 0 1x20
      - { series: 'up{instance="gap"}', values: 1x15 0 0 1x30 }
      - series: ansible_watchdog_operator_up{pod="backoff-1-a"}
        values: 1 1 0 1 1 0 0 1 1 0x4 1 1 0x4 1 1 0x4 1x20
      - series: ansible_watchdog_operator_leader{pod="backoff-1-a"}
        values: 1 1 stale 1 1 stale _ 1 1 stale _x4 1 1 stale _x4 1 1 stale _x4 1x20
    promql_expr_test:
      # Each of the three has fired for all of the last 15 minutes.
      - expr: sum(count_over_time(ALERTS{alertstate="firing"}[14m30s]))
        eval_time: 30m
        exp_samples: [{ value: 45 }]
      - { expr: ALERTS, eval_time: 35m, exp_samples: [] }

  - name: errors that repeat at the longest backoff fire, and a burst, a rare conflict or a leader that became a standby does not
    interval: 1m
    input_series:
      - series: ansible_watchdog_operator_errors_total{instance="repeats"}
        values: 0 14 15x2 16x5 17x10 18x16 19x16 20x16 21x16 22x40
      - { series: 'ansible_watchdog_operator_errors_total{instance="burst"}', values: 0 8 12x130 }
      - { series: 'ansible_watchdog_operator_errors_total{instance="conflicts"}', values: 0 1x14 2x120 }
      - { series: 'ansible_watchdog_operator_errors_total{instance="standby"}', values: 0+5x15 75x120 }
      - { series: 'ansible_watchdog_operator_leader{instance="standby"}', values: 1x15 0x120 }
    promql_expr_test:
      - expr: group by (instance) (count_over_time(ALERTS{alertname="AnsibleOperatorErrors",alertstate="firing"}[3h]))
        eval_time: 2h
        exp_samples: [{ labels: '{instance="repeats"}', value: 1 }]
      - { expr: 'count(ALERTS{alertstate="firing",instance="repeats"})', eval_time: 90m, exp_samples: [{ value: 1 }] }
      - { expr: 'ALERTS{instance="repeats"}', eval_time: 112m, exp_samples: [] }

  - name: one OOM kill fires at once and for half an hour
    interval: 1m
    input_series: [{ series: ansible_watchdog_oom_kills_total, values: 0x39 1x40 }]
    promql_expr_test:
      - { expr: 'count(ALERTS{alertstate="firing"})', eval_time: 40m, exp_samples: [{ value: 1 }] }
      - { expr: 'count(ALERTS{alertstate="firing"})', eval_time: 68m, exp_samples: [{ value: 1 }] }
      - { expr: ALERTS, eval_time: 71m, exp_samples: [] }
