# The public names that release 0.2.0 adds, in the form of 0.1.0.yaml.
# The fields of loops, retries and OOM kills take long to bring about, and are held by the tests of those.
commands:
  history: 0
  history --json: 0
  history AWX/prod/unknown: 1
  ps AWX/prod/unknown: 1
  abort AWX/prod/unknown --force: 1
settings:
  - [--grace-period, ANSIBLE_WATCHDOG_GRACE_PERIOD, "30s,k8s=2s"]
  - [--restless-grace-period, ANSIBLE_WATCHDOG_RESTLESS_GRACE_PERIOD, "off,k8s=1m", soon]
  - [--stacks, ANSIBLE_WATCHDOG_STACKS, "off", perhaps]
  - [--kube-events, ANSIBLE_WATCHDOG_KUBE_EVENTS, "on", perhaps]
  - [--abort-reason, ANSIBLE_WATCHDOG_ABORT_REASON, "no_runner,retrying,worker_child,worker_busy,worker_network"]
names:
  metric ansible_watchdog_aborts_total: reason=no_runner reason=retrying reason=worker_child reason=worker_busy reason=worker_network
  metric ansible_watchdog_can_read_stacks: gauge
  metric ansible_watchdog_helper_processes: gauge
  metric ansible_watchdog_kube_events_total: counter outcome=sent outcome=failed outcome=dropped
  metric ansible_watchdog_modules: state=finished
  metric ansible_watchdog_oom_kills_total: counter
  metric ansible_watchdog_reconcile_back_to_back_runs: gauge
  metric ansible_watchdog_reconcile_slots: gauge group kind version
  metric ansible_watchdog_reconcile_task_info: gauge group kind resource_name resource_namespace task_path version
  metric ansible_watchdog_reconciles_total: outcome=interrupted
  log hang:
    .: kind:string proof=stack where:string
    stack[]: &stack
      .: main:boolean
      frames[]: file:string function:string line:number
  log kube_events_failed: error:string fix:string level=40 msg:string time:number
  log run_failed: cause=runner_killed outcome=interrupted peakMemoryBytes:number taskTotalSeconds:number
  log stall:
    .: connection:string hosts[]:string silentSeconds:number taskTotalSeconds:number where:string
    stack[]: *stack
  ps --json:
    .: &snapshot canReadStacks:boolean dryRun:boolean failing:array looping:array backToBack:array helpers:array
    runs[]: taskTotalSeconds:number startTimestampSeconds:number lastProgressTimestampSeconds:number
    slots[]: &slots group:string version:string kind:string slots:number
  /status:
    .: *snapshot
    runs[]:
      .: taskTotalSeconds:number startTimestampSeconds:number lastProgressTimestampSeconds:number
      wait:
        .: where:string hosts[]:string connection:string
        stack[]: *stack
      modules[]:
        .: where:string
        stack[]: *stack
    slots[]: *slots
    recentKills[]: where:string
    failing[]: outcome=interrupted cause=runner_killed peakMemoryBytes:number taskTotalSeconds:number
  history --json:
    resources[]:
      .: changedTasks:array comparedJobs[]:string
      resource: group:string version:string kind:string namespace:string name:string
      runs[]:
        .: job:string startedAt:string runSeconds:number outcome=failed
        task: &task name:string action:string path:string
      slowestTasks[]:
        .: meanSeconds:number maxSeconds:number runs:number
        task: *task
  chart values:
    sidecar:
      settings:
        restlessGracePeriod stacks=true stacks=false stacks=on stacks=off kubeEvents=true kubeEvents=false kubeEvents=on
        kubeEvents=off abortReason=worker_child abortReason=worker_busy abortReason=worker_network abortReason=retrying
        abortReason=no_runner
      capabilities: add drop
    eventsRole: enabled serviceAccounts namespaces allNamespaces
    prometheusRule:
      alerts:
        AnsibleReconcileLooping: enabled labels for threshold
        AnsibleOperatorStarved: enabled labels for
        AnsibleOperatorOutOfMemory: enabled labels for threshold
  alerts: AnsibleReconcileLooping:warning AnsibleOperatorStarved:warning AnsibleOperatorOutOfMemory:warning
