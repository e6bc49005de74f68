# One deadlock pages once, and a stall pages whatever its reason does.
rule_files: [../../charts/ansible-watchdog/files/alerts.yaml]
tests:
  - name: a lasting deadlock raises AnsibleReconcileDeadlocked and not AnsibleReconcileStalled as well
    interval: 1m
    input_series:
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWX",resource_name="main",reason="worker_lock"}
        values: 1x60
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",reason="no_worker"}
        values: 1x60
    promql_expr_test:
      - expr: count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 1h
        exp_samples: [{ labels: '{alertname="AnsibleReconcileDeadlocked"}', value: 2 }]
    alert_rule_test:
      - { alertname: AnsibleReconcileStalled, eval_time: 15m, exp_alerts: [] }

  - name: a deadlock does not hide the stall of another resource, or of the same resource under another watchdog
    interval: 1m
    input_series:
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWX",resource_namespace="prod",resource_name="main",reason="worker_lock"}
        values: 1x15
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWX",resource_namespace="prod",resource_name="second",reason="other"}
        values: 1x15
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWX",resource_namespace="test",resource_name="main",reason="other"}
        values: 1x15
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWXBackup",resource_namespace="prod",resource_name="main",reason="other"}
        values: 1x15
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="b:9742",kind="AWX",resource_namespace="prod",resource_name="main",reason="other"}
        values: 1x15
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="AnsibleReconcileDeadlocked"}', value: 1 }
          - { labels: '{alertname="AnsibleReconcileStalled"}', value: 4 }

  - name: a stall whose reason keeps changing between a deadlock and something else raises AnsibleReconcileStalled on time
    interval: 1m
    input_series:
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWX",resource_name="main",reason="worker_lock"}
        values: 1x3 stale 1x3 stale 1x3 stale 1x3 stale 1x3
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWX",resource_name="main",reason="worker_busy"}
        values: _x4 1 stale _x3 1 stale _x3 1 stale _x3 1 stale
    alert_rule_test:
      - { alertname: AnsibleReconcileStalled, eval_time: 14m, exp_alerts: [] }
      - alertname: AnsibleReconcileStalled
        eval_time: 15m
        exp_alerts: &stalled
          - exp_labels: { severity: warning, job: any, instance: "a:9742", kind: AWX, resource_name: main }
            exp_annotations:
              summary: AWX main is stalled
              description: "The run makes no progress. Run in a:9742: ansible-watchdog ps AWX/main"
              runbook_url: docs/runbook.md#ansiblereconcilestalled
      - { alertname: AnsibleReconcileStalled, eval_time: 23m, exp_alerts: *stalled }
      - { alertname: AnsibleReconcileDeadlocked, eval_time: 23m, exp_alerts: [] }

  - name: a stall whose reason keeps changing between the two kinds of deadlock raises AnsibleReconcileStalled
    interval: 1m
    input_series:
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWX",resource_name="main",reason="worker_lock"}
        values: 1x3 stale _x3 1x3 stale
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWX",resource_name="main",reason="no_worker"}
        values: _x4 1x3 stale _x3 1x3
    alert_rule_test:
      - { alertname: AnsibleReconcileStalled, eval_time: 15m, exp_alerts: *stalled }

  - name: AnsibleReconcileDeadlocked takes over when a long stall becomes a deadlock, and hands back when the reason changes
    interval: 1m
    input_series:
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWX",resource_name="main",reason="worker_busy"}
        values: 1x19 stale _x9 1x15
      - series: ansible_watchdog_reconcile_stalled{job="any",instance="a:9742",kind="AWX",resource_name="main",reason="worker_lock"}
        values: _x20 1x9 stale
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="AnsibleReconcileDeadlocked"}', value: 1 }]
    alert_rule_test:
      - { alertname: AnsibleReconcileStalled, eval_time: 24m, exp_alerts: *stalled }
      - { alertname: AnsibleReconcileStalled, eval_time: 45m, exp_alerts: *stalled }
