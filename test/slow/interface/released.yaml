# The public names of all releases. A release adds its new names, and no name is ever taken out.
# `name:type` is a field, and `name=word` one value that it takes. A nested key is a prefix, and `.` is no prefix.
# A group that names several places, with commas between them, holds for each of those.
# Names that take long to bring about are checked by the tests of their features. Those are the fields of loops, retries,
# OOM kills, an operator's metrics, a full volume and a job pod.

# Each command with its exit status.
commands:
  run: 0
  ps: 0
  ps --json: 0
  doctor: 0
  help: 0
  --help: 0
  --version: 0
  history: 0
  history --json: 0
  history AWX/prod/unknown: 1
  ps AWX/prod/unknown: 1
  abort AWX/prod/unknown --force: 1
  cure AWX/prod/unknown --force: 1
  history AWX/prod/unknown --errors: 1
  ps AWX/prod/unknown --json: 1
# Each flag with its variable, a value that it takes and one that it refuses.
settings:
  - [--grace-period, ANSIBLE_WATCHDOG_GRACE_PERIOD, "1m30s,k8s=2s", soon]
  - [--interval, ANSIBLE_WATCHDOG_INTERVAL, 250ms, 1ms]
  - [--dry-run, ANSIBLE_WATCHDOG_DRY_RUN, "yes", perhaps]
  - [--dry-run-file, ANSIBLE_WATCHDOG_DRY_RUN_FILE, /etc/podinfo/dry-run]
  - [--exclude-module, ANSIBLE_WATCHDOG_EXCLUDE_MODULE, "k8s_exec,kubernetes.core.helm", a/b]
  - [--root-pid, ANSIBLE_WATCHDOG_ROOT_PID, "1", first]
  - [--stall-after, ANSIBLE_WATCHDOG_STALL_AFTER, "5m,AWXBackup=2h", "5m,AWXBackup"]
  - [--abort-after, ANSIBLE_WATCHDOG_ABORT_AFTER, "15m,AWXRestore=off", soon]
  - - --abort-reason
    - ANSIBLE_WATCHDOG_ABORT_REASON
    - exit_hang,module_child,module_busy,module_lock,module_network,pipe_held,worker_lock,no_worker,other,no_runner,retrying,worker_child,worker_busy,worker_network,prompt,starting
    - deadlock
  - [--listen, ANSIBLE_WATCHDOG_LISTEN, "[::1]:9742", nowhere]
  - [--log-level, ANSIBLE_WATCHDOG_LOG_LEVEL, silent, loud]
  - [--restless-grace-period, ANSIBLE_WATCHDOG_RESTLESS_GRACE_PERIOD, "off,k8s=1m", soon]
  - [--stacks, ANSIBLE_WATCHDOG_STACKS, "off", perhaps]
  - [--kube-events, ANSIBLE_WATCHDOG_KUBE_EVENTS, "on", perhaps]
  - [--operator-metrics, ANSIBLE_WATCHDOG_OPERATOR_METRICS, "off", perhaps]
names:
  routes: /metrics:200:text/plain /healthz:200:text/plain /status:200:application/json
  metric ansible_watchdog_aborts_total:
    counter reason=exit_hang reason=module_child reason=module_busy reason=module_lock reason=module_network
    reason=pipe_held reason=worker_lock reason=no_worker reason=other reason=no_runner reason=retrying
    reason=worker_child reason=worker_busy reason=worker_network reason=prompt reason=starting
  metric ansible_watchdog_build_info: gauge version
  metric ansible_watchdog_can_inspect: gauge
  metric ansible_watchdog_can_measure_traffic: gauge
  metric ansible_watchdog_can_read_operator_metrics: gauge
  metric ansible_watchdog_can_read_stacks: gauge
  metric ansible_watchdog_can_see_lock_waits: gauge
  metric ansible_watchdog_can_see_results: gauge
  metric ansible_watchdog_dry_run: gauge
  metric ansible_watchdog_hang_duration_seconds: histogram le=1 le=5 le=15 le=35 le=65 le=125 le=300 le=900 le=3600 le=+Inf
  metric ansible_watchdog_hangs_total: counter module phase=shutdown phase=finalization
  metric ansible_watchdog_helper_processes: gauge
  metric ansible_watchdog_kill_failures_total: counter
  metric ansible_watchdog_kills_total: counter
  metric ansible_watchdog_kube_events_total: counter outcome=sent outcome=failed outcome=dropped
  metric ansible_watchdog_last_scan_timestamp_seconds: gauge
  metric ansible_watchdog_log_lines_dropped_total: counter
  metric ansible_watchdog_modules: gauge state=working state=exiting state=hung state=finished
  metric ansible_watchdog_oom_kills_total: counter
  metric ansible_watchdog_operator_errors_total: counter
  metric ansible_watchdog_operator_leader: gauge
  metric ansible_watchdog_operator_up: gauge
  metric ansible_watchdog_orphan_processes: gauge
  metric ansible_watchdog_reconcile_back_to_back_runs: gauge
  metric ansible_watchdog_reconcile_consecutive_failures: gauge group kind resource_name resource_namespace version
  metric ansible_watchdog_reconcile_cpu_cores: gauge group kind resource_name resource_namespace version
  metric ansible_watchdog_reconcile_duration_seconds: histogram group kind le=5 le=15 le=30 le=60 le=120 le=300 le=600 le=1800 le=3600 le=7200 le=+Inf version
  metric ansible_watchdog_reconcile_last_progress_timestamp_seconds: gauge group kind resource_name resource_namespace version
  metric ansible_watchdog_reconcile_memory_bytes: gauge group kind resource_name resource_namespace version
  metric ansible_watchdog_reconcile_slots: gauge group kind version
  metric ansible_watchdog_reconcile_stalled:
    gauge group kind reason=worker_lock reason=exit_hang reason=module_network reason=module_child resource_name
    resource_namespace version
  metric ansible_watchdog_reconcile_start_timestamp_seconds: gauge group kind resource_name resource_namespace version
  metric ansible_watchdog_reconcile_task_info: gauge group kind resource_name resource_namespace task_path version
  metric ansible_watchdog_reconciles_total: counter group kind outcome=successful outcome=failed outcome=aborted outcome=unknown version outcome=interrupted
  metric ansible_watchdog_reconciles_waiting: gauge
  metric ansible_watchdog_scan_duration_seconds: histogram le=0.001 le=0.005 le=0.025 le=0.1 le=0.5 le=2.5 le=+Inf
  metric ansible_watchdog_scan_errors_total: counter
  metric ansible_watchdog_visible_processes: gauge
  metric ansible_watchdog_zombie_processes: gauge
  metric process_cpu_seconds_total: counter
  metric process_open_fds: gauge
  metric process_resident_memory_bytes: gauge
  metric process_start_time_seconds: gauge
  log abort, log abort_outcome, log hang, log hang_outcome, log run_failed, log stall, log stall_over:
    .: job:string msg:string time:string
    resource: &resource group:string version:string kind:string namespace:string name:string
    task: &task name:string action:string path:string
  log abort:
    by:string dryRun:boolean level=warn module:string pid:number quietSeconds:number reason=worker_lock reason=exit_hang
    runPid:number
  log abort_outcome: level=info level=error outcome=aborted outcome=failed survivors:array survivors[]:number
  log blind: fix:string level=warn msg:string problem=denied time:string
  log dry_run: dryRun:boolean file:string level=info msg:string time:string
  log hang:
    .: action=dry_run action=kill cpuCores:number idleSeconds:number launch=plain launch=async level=warn
      memoryBytes:number module:string payloadDirectory=gone phase=shutdown phase=finalization pid:number threads:number
      wchan:string kind:string proof=stack where:string by:string forks:number repeated:boolean resultWritten:boolean
    stack[]: &stack
      .: main:boolean
      frames[]: file:string function:string line:number
  log hang_outcome:
    error:string level=info level=error module:string outcome=dry_run outcome=killed outcome=failed phase=shutdown
    phase=finalization pid:number
  log kube_events_failed: error:string fix:string level=warn msg:string time:string
  log run_ended:
    .: job:string level=debug msg:string outcome=successful runSeconds:number time:string
    resource: *resource
  log run_failed:
    consecutiveFailures:number level=warn outcome=aborted outcome=failed runSeconds:number taskSeconds:number
    cause=runner_killed outcome=interrupted peakMemoryBytes:number taskTotalSeconds:number
  log run_started:
    .: job:string level=debug msg:string pid:number time:string
    resource: *resource
  log scan_error: at[]:string error:string level=error msg:string time:string
  log sighted: level=info msg:string time:string
  log stall:
    .: level=warn module:string nextStep:string peers[]:string pid:number quietSeconds:number reason=worker_lock
      reason=exit_hang reason=module_child reason=module_network connection:string hosts[]:string silentSeconds:number
      taskTotalSeconds:number where:string
    program: name:string pid:number
    stack[]: *stack
  log stall_over: level=info outcome=aborted
  log started:
    address:string dryRun:boolean excludeModules[]:string graceMs:number intervalMs:number level=info msg:string
    rootPid:number time:string version:string
  log stopped: level=info msg:string signal:string time:string
  log unknown_variable: level=warn msg:string time:string variable:string
  ps --json, /status:
    .: canInspect:boolean otherModules:array canReadStacks:boolean dryRun:boolean failing:array looping:array
      backToBack:array helpers:array source:string canSeeResults:boolean canSeeLockWaits:boolean
      canMeasureTraffic:boolean waiting:array operatorErrors:array canReadOperatorMetrics:boolean
    operator: up:boolean
    problem: summary:string nextStep:string
    processes: visible:number zombies:number orphans:number
    runs[]:
      .: job:string pid:number ageSeconds:number quietSeconds:number stalled:boolean cpuCores:number memoryBytes:number
        taskTotalSeconds:number startTimestampSeconds:number lastProgressTimestampSeconds:number
      resource: *resource
      task: *task
      wait:
        .: reason=worker_lock pid:number summary:string nextStep:string reason=exit_hang module:string
          reason=module_network peers[]:string reason=module_child
        program: pid:number name:string
      processes[]: pid:number name:string parentPid:number role=runner state:string role=playbook role=worker role=shell
        role=module role=other
      modules[]: pid:number module:string reason:string phase=shutdown idleSeconds:number state=working
    slots[]: group:string version:string kind:string slots:number busy:number
  ps --json: runs[].modules[].state=exiting
  history --json:
    resources[]:
      .: changedTasks:array comparedJobs[]:string
      resource: *resource
      runs[]:
        .: job:string startedAt:string runSeconds:number outcome=failed
        task: *task
      slowestTasks[]:
        .: meanSeconds:number maxSeconds:number runs:number executions:number
        task: *task
  /status:
    runs[]:
      wait:
        .: where:string hosts[]:string connection:string
        stack[]: *stack
      modules[]:
        .: state=hung phase=finalization where:string
        stack[]: *stack
    otherModules[]: pid:number module:string state=hung reason:string phase=finalization idleSeconds:number
    recentKills[]:
      .: time:string module:string pid:number phase=finalization job:string outcome=dry_run phase=shutdown
        outcome=killed outcome=failed error:string where:string
      resource: *resource
      task: *task
    recentAborts[]:
      .: time:string job:string reason=worker_lock pid:number runPid:number quietSeconds:number dryRun:boolean
        reason=exit_hang module:string
      resource: *resource
      task: *task
    failing[]:
      .: consecutiveFailures:number job:string outcome=aborted runSeconds:number taskSeconds:number outcome=failed
        outcome=interrupted cause=runner_killed peakMemoryBytes:number taskTotalSeconds:number
      resource: *resource
      task: *task
  chart values:
    .: global enabled
    image: repository tag digest pullPolicy=Always pullPolicy=IfNotPresent pullPolicy=Never
    sidecar:
      .: native port runAsUser runAsGroup omitSeccompProfile
      settings:
        dryRun gracePeriod interval excludeModule stallAfter abortAfter abortReason=exit_hang abortReason=module_child
        abortReason=module_busy abortReason=module_lock abortReason=module_network abortReason=pipe_held
        abortReason=worker_lock abortReason=no_worker abortReason=other logLevel=trace logLevel=debug logLevel=info
        logLevel=warn logLevel=error logLevel=fatal logLevel=silent restlessGracePeriod stacks=true stacks=false
        stacks=on stacks=off kubeEvents=true kubeEvents=false kubeEvents=on kubeEvents=off abortReason=worker_child
        abortReason=worker_busy abortReason=worker_network abortReason=retrying abortReason=no_runner
        abortReason=prompt abortReason=starting operatorMetrics
      resources: requests limits
      capabilities: add drop
    injection: enabled namespaces imagePullSecrets
    podMonitor: enabled labels namespaces interval
    prometheusRule:
      .: enabled labels alertLabels runbookBaseUrl
      alerts:
        AnsibleReconcileDeadlocked: enabled labels for
        AnsibleReconcileStalled: enabled labels for
        AnsibleReconcileFailing: enabled labels for threshold
        AnsibleModulesKilledOften: enabled labels for threshold
        AnsibleModuleHangNotCured: enabled labels for threshold
        AnsibleZombiesPilingUp: enabled labels for threshold
        AnsibleWatchdogBlind: enabled labels for
        AnsibleWatchdogNotScanning: enabled labels for threshold
        AnsibleWatchdogDown: enabled labels for
        AnsibleReconcileLooping: enabled labels for threshold
        AnsibleOperatorStarved: enabled labels for
        AnsibleOperatorOutOfMemory: enabled labels for threshold
        AnsibleOperatorErrors: enabled labels for
        AnsibleOperatorHasNoLeader: enabled labels for
        AnsibleWatchdogCannotSeeLockWaits: enabled labels for
    metricsRole: enabled serviceAccounts
    dashboard: enabled namespace labels annotations
    eventsRole: enabled serviceAccounts namespaces allNamespaces
  alerts: AnsibleReconcileDeadlocked:critical AnsibleReconcileStalled:warning AnsibleReconcileFailing:warning
    AnsibleModulesKilledOften:warning AnsibleModuleHangNotCured:warning AnsibleZombiesPilingUp:warning
    AnsibleWatchdogBlind:warning AnsibleWatchdogNotScanning:warning AnsibleWatchdogDown:warning
    AnsibleReconcileLooping:warning AnsibleOperatorStarved:warning AnsibleOperatorOutOfMemory:warning
    AnsibleOperatorErrors:warning AnsibleOperatorHasNoLeader:critical AnsibleWatchdogCannotSeeLockWaits:warning
