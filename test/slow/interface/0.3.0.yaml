# The public names that release 0.3.0 adds. The file of release 0.2.0 explains the format.
# The names that need an operator, a full volume or a job pod are checked by the tests of those features.

commands:
  cure AWX/prod/unknown --force: 1
  history AWX/prod/unknown --errors: 1
settings:
  - [--operator-metrics, ANSIBLE_WATCHDOG_OPERATOR_METRICS, "off", perhaps]
  - [--abort-reason, ANSIBLE_WATCHDOG_ABORT_REASON, "prompt,starting"]
names:
  metric ansible_watchdog_aborts_total: reason=prompt reason=starting
  metric ansible_watchdog_can_measure_traffic: gauge
  metric ansible_watchdog_can_see_lock_waits: gauge
  metric ansible_watchdog_can_see_results: gauge
  metric ansible_watchdog_operator_errors_total: counter
  metric ansible_watchdog_operator_leader: gauge
  metric ansible_watchdog_operator_up: gauge
  metric ansible_watchdog_reconciles_waiting: gauge
  log abort: by:string
  log hang: by:string forks:number repeated:boolean resultWritten:boolean
  ps --json: &snapshot
    .: source:string canSeeResults:boolean canSeeLockWaits:boolean canMeasureTraffic:boolean waiting:array
      operatorErrors:array
    operator: up:boolean
    slots[]: busy:number
  /status: *snapshot
  history --json: resources[].slowestTasks[].executions:number
  chart values:
    sidecar: omitSeccompProfile settings.operatorMetrics settings.abortReason=prompt settings.abortReason=starting
    metricsRole: enabled serviceAccounts
    prometheusRule.alerts:
      AnsibleOperatorErrors: enabled labels for
      AnsibleOperatorHasNoLeader: enabled labels for
      AnsibleWatchdogCannotSeeLockWaits: enabled labels for
  alerts: AnsibleOperatorErrors:warning AnsibleOperatorHasNoLeader:critical AnsibleWatchdogCannotSeeLockWaits:warning
