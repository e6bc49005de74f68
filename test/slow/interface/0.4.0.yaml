# The public names that release 0.4.0 adds. The file of release 0.2.0 explains the format.
# That file has the log's `level` and `time` in the form that they have had since this release.
# The names that need closed metrics, a spent `until` or a failed loop are checked by the tests of those features.

commands:
  ps AWX/prod/unknown --json: 1
settings: []
names:
  metric ansible_watchdog_can_read_operator_metrics: gauge
  ps --json: &snapshot
    .: canReadOperatorMetrics:boolean
  /status: *snapshot
