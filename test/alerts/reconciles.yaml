# Each test lists every alert that fired, with the number of minutes for which it fired. Any other series is a
# look-alike that must stay quiet. A series takes one value a minute, and 1x9 stands for ten values.
rule_files: [../../charts/ansible-watchdog/files/alerts.yaml]
tests:
  - name: a deadlock pages once, hides no other stall, and does not page after it has ended
    interval: 1m
    input_series:
      - &answers { series: process_start_time_seconds, values: -900x180 }
      - { series: 'ansible_watchdog_reconcile_stalled{resource_name="lock",reason="worker_lock"}', values: 1x19 stale }
      - series: ansible_watchdog_reconcile_stalled{resource_name="no-worker",reason="no_worker"}
        values: 1x19 stale
      - { series: 'ansible_watchdog_reconcile_stalled{resource_name="brief",reason="worker_lock"}', values: 1x4 stale }
      - { series: 'ansible_watchdog_reconcile_stalled{resource_name="other",reason="other"}', values: 1x19 stale }
      - series: ansible_watchdog_reconcile_stalled{resource_name="lock",resource_namespace="b",reason="retrying"}
        values: 1x19 stale
      - series: ansible_watchdog_reconcile_stalled{resource_name="lock",kind="B",reason="no_runner"}
        values: 1x19 stale
      - series: ansible_watchdog_reconcile_stalled{resource_name="lock",instance="b",reason="worker_child"}
        values: 1x19 stale
      - { series: 'process_start_time_seconds{instance="b"}', values: -900x30 }
      - { series: 'ansible_watchdog_reconcile_stalled{resource_name="late",reason="other"}', values: 1x19 stale }
      - series: ansible_watchdog_reconcile_stalled{resource_name="late",reason="worker_lock"}
        values: _x20 1x9 stale
    promql_expr_test:
      - &fired
        expr: sum by (alertname, resource_name) (count_over_time(ALERTS{alertstate="firing"}[4h]))
        eval_time: 3h
        exp_samples:
          - { labels: '{alertname="AnsibleReconcileDeadlocked",resource_name="lock"}', value: 15 }
          - { labels: '{alertname="AnsibleReconcileDeadlocked",resource_name="no-worker"}', value: 15 }
          - { labels: '{alertname="AnsibleReconcileStalled",resource_name="other"}', value: 5 }
          - { labels: '{alertname="AnsibleReconcileStalled",resource_name="lock"}', value: 15 } # Three namesakes.
          - { labels: '{alertname="AnsibleReconcileStalled",resource_name="late"}', value: 10 }
          - { labels: '{alertname="AnsibleReconcileDeadlocked",resource_name="late"}', value: 5 }

  - name: a stall fires after 15 minutes although its reason changes, and two short stalls do not
    interval: 1m
    input_series:
      - *answers
      - series: ansible_watchdog_reconcile_stalled{resource_name="changes",reason="worker_lock"}
        values: 1x3 stale _x3 1x3 stale
      - series: ansible_watchdog_reconcile_stalled{resource_name="changes",reason="no_worker"}
        values: _x4 1x3 stale
      - series: ansible_watchdog_reconcile_stalled{resource_name="changes",reason="module_network"}
        values: _x12 1x7 stale
      - series: ansible_watchdog_reconcile_stalled{resource_name="twice",reason="other"}
        values: 1x14 stale 1x14 stale
    promql_expr_test:
      - <<: *fired
        exp_samples: [{ labels: '{alertname="AnsibleReconcileStalled",resource_name="changes"}', value: 5 }]

  - name: a run at work fires after two hours, or 15 minutes after it stops working
    interval: 1m
    input_series:
      - *answers
      - series: ansible_watchdog_reconcile_stalled{resource_name="endless",reason="module_busy"}
        values: 1x59 stale
      - series: ansible_watchdog_reconcile_stalled{resource_name="endless",reason="worker_busy"}
        values: _x60 1x64 stale
      - series: ansible_watchdog_reconcile_last_progress_timestamp_seconds{resource_name="endless"}
        values: -300x124 stale
      - { series: 'ansible_watchdog_reconcile_stalled{resource_name="stops",reason="module_busy"}', values: 1x29 stale }
      - series: ansible_watchdog_reconcile_stalled{resource_name="stops",reason="module_network"}
        values: _x30 1x19 stale
      - series: ansible_watchdog_reconcile_stalled{resource_name="pauses",reason="module_busy"}
        values: 1x29 stale _x9 1x29 stale
      - series: ansible_watchdog_reconcile_stalled{resource_name="pauses",reason="module_network"}
        values: _x30 1x9 stale
      - series: ansible_watchdog_reconcile_stalled{resource_name="two-dumps",reason="module_busy"}
        values: 1x79 stale _x4 1x79 stale
      - series: ansible_watchdog_reconcile_last_progress_timestamp_seconds{resource_name="two-dumps"}
        values: -300x79 4800x84 stale
      - series: ansible_watchdog_reconcile_stalled{instance="b",resource_name="gap",reason="module_busy"}
        values: 1x124 stale _ 1x53
      - series: ansible_watchdog_reconcile_last_progress_timestamp_seconds{instance="b",resource_name="gap"}
        values: -300x124 stale _ -300x53
    promql_expr_test:
      - <<: *fired
        exp_samples:
          - { labels: '{alertname="AnsibleReconcileStalled",resource_name="endless"}', value: 5 }
          - { labels: '{alertname="AnsibleReconcileStalled",resource_name="stops"}', value: 5 }
          - { labels: '{alertname="AnsibleReconcileStalled",resource_name="gap"}', value: 61 }

  - name: three failures fire, and neither a slow retry nor a resource that recovers in time does
    interval: 1m
    input_series:
      - *answers
      - { series: 'ansible_watchdog_reconcile_consecutive_failures{resource_name="fails"}', values: 1+1x21 stale }
      - { series: 'ansible_watchdog_reconcile_start_timestamp_seconds{resource_name="fails"}', values: 0x21 stale }
      - { series: 'ansible_watchdog_reconcile_consecutive_failures{resource_name="slow"}', values: 1x29 2x29 stale }
      - series: ansible_watchdog_reconcile_start_timestamp_seconds{resource_name="slow"}
        values: 0x29 stale 1800x28 stale
      - { series: 'ansible_watchdog_reconcile_consecutive_failures{resource_name="recovers"}', values: 3+1x14 stale }
    promql_expr_test:
      - <<: *fired
        exp_samples: [{ labels: '{alertname="AnsibleReconcileFailing",resource_name="fails"}', value: 5 }]

  - name: a run that reached no host fires until the resource has run again, although other runs take the only slot
    interval: 1m
    input_series:
      - *answers
      - { series: 'ansible_watchdog_reconcile_slots{kind="A"}', values: 1x180 }
      - series: ansible_watchdog_reconcile_consecutive_failures{kind="A",resource_name="unreachable"}
        values: 1x114 stale
      - series: ansible_watchdog_reconcile_start_timestamp_seconds{kind="A",resource_name="unreachable"}
        values: _x110 6600x4 stale
      - series: ansible_watchdog_reconcile_start_timestamp_seconds{kind="A",resource_name="other"}
        values: _ 0x4 stale 0x4 stale _x9 0x59 stale
    promql_expr_test:
      - <<: *fired
        exp_samples: [{ labels: '{alertname="AnsibleReconcileFailing",resource_name="unreachable"}', value: 100 }]

  - name: a resource that never rests fires, and one that rests now and then or has stalled does not
    interval: 1m
    input_series:
      - *answers
      - { series: 'ansible_watchdog_reconcile_back_to_back_runs{resource_name="endless"}', values: 2+4x21 stale }
      - series: ansible_watchdog_reconcile_back_to_back_runs{resource_name="rests"}
        values: 10+1x14 stale 10+1x14 stale
      - { series: 'ansible_watchdog_reconcile_back_to_back_runs{resource_name="stalled"}', values: 12x30 stale }
      - series: ansible_watchdog_reconcile_stalled{resource_name="stalled",reason="module_busy"}
        values: _x5 1x25 stale
    promql_expr_test:
      - <<: *fired
        exp_samples: [{ labels: '{alertname="AnsibleReconcileLooping",resource_name="endless"}', value: 5 }]

  - name: an alert names only its own run's task, and says that changes wait only if they do
    interval: 1m
    input_series:
      - { series: 'ansible_watchdog_reconcile_stalled{instance="job-pod",reason="no_worker"}', values: 1x15 }
      - series: ansible_watchdog_reconcile_stalled{namespace="awx",pod="op",kind="A",resource_name="a",reason="no_runner"}
        values: 1x15
      - series: ansible_watchdog_reconcile_task_info{kind="A",resource_name="a",task_path="own.yml:1"}
        values: 1x15
      - series: ansible_watchdog_reconcile_task_info{kind="A",resource_name="a",instance="b",task_path="b.yml:1"}
        values: 1x15
      - series: ansible_watchdog_reconcile_task_info{kind="A",resource_name="a",resource_namespace="c",task_path="c.yml:1"}
        values: 1x15
    alert_rule_test:
      - alertname: AnsibleReconcileDeadlocked
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, instance: job-pod, reason: no_worker }
            exp_annotations:
              summary: A playbook is deadlocked
              description: "The run makes no progress (no_worker). Run in job-pod: ansible-watchdog ps"
              runbook_url: docs/runbook.md#ansiblereconciledeadlocked
      - alertname: AnsibleReconcileStalled
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, namespace: awx, pod: op, kind: A, resource_name: a }
            exp_annotations:
              summary: A a is stalled
              description: "The run makes no progress (no_runner). Task: own.yml:1. Run: kubectl -n awx exec op -c ansible-watchdog -- ansible-watchdog ps A/a"
              runbook_url: docs/runbook.md#ansiblereconcilestalled
