# The alerts of ansible-watchdog, as a plain Prometheus rule file. The chart turns this file into a PrometheusRule.
#
# Thresholds: the chart's "threshold" value replaces the number at the end of an expression, so keep that number last.
#
# Descriptions: each of the four AnsibleReconcile alerts has its own copy of these parts, which you can edit or delete.
#   range ... query   Looks up the file and line of the resource's task. The task is not a label of the alert,
#                     because a label that changes would restart the "for" timer.
#   $resource         Kind/namespace/name, or Kind/name for a resource that has no namespace.
#   Run: ...          The command to paste. It uses kubectl if the target has namespace and pod labels.
#   if match ...      Leaves the resource out of the command if its name has a character that a shell would act on.
groups:
  - name: ansible-watchdog
    rules:
      - alert: AnsibleReconcileDeadlocked
        expr: ansible_watchdog_reconcile_stalled{reason=~"worker_lock|no_worker"}
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ or $labels.kind "A playbook" }}{{ with $labels.resource_name }}
            {{ with $labels.resource_namespace }}{{ . }}/{{ end }}{{ . }}{{ end }} is deadlocked
          description: >-
            The run makes no progress ({{ $labels.reason }}).
            {{ range printf `ansible_watchdog_reconcile_task_info{job=%q,instance=%q,kind=%q,resource_namespace=%q,resource_name=%q}`
            $labels.job $labels.instance $labels.kind $labels.resource_namespace $labels.resource_name | query -}}
            Task: {{ .Labels.task_path }}. {{ end -}}
            {{ $resource := print $labels.kind "/" $labels.resource_namespace "/" $labels.resource_name | reReplaceAll "//" "/" -}}
            {{ if and $labels.namespace $labels.pod }}Run: kubectl -n {{ $labels.namespace }} exec {{ $labels.pod }} -c ansible-watchdog --
            {{- else }}Run in {{ or $labels.pod $labels.instance }}:{{ end }}
            ansible-watchdog ps{{ if match `^\w[\w./:-]+$` $resource }} {{ $resource }}{{ end }}
          runbook_url: docs/runbook.md#ansiblereconciledeadlocked

      # "max without (reason)" keeps the "for" timer running when the reason of a stall changes.
      # "unless" leaves out a run while AnsibleReconcileDeadlocked fires for it, so that one deadlock pages once.
      # Filtering by reason instead would miss a stall whose reason changes too often for either alert to fire.
      - alert: AnsibleReconcileStalled
        expr: |-
          max without (reason) (ansible_watchdog_reconcile_stalled)
          unless on (job, instance, group, version, kind, resource_namespace, resource_name)
          ALERTS{alertname="AnsibleReconcileDeadlocked", alertstate="firing"}
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.kind "A playbook" }}{{ with $labels.resource_name }}
            {{ with $labels.resource_namespace }}{{ . }}/{{ end }}{{ . }}{{ end }} is stalled
          description: >-
            The run makes no progress.
            {{ range printf `ansible_watchdog_reconcile_task_info{job=%q,instance=%q,kind=%q,resource_namespace=%q,resource_name=%q}`
            $labels.job $labels.instance $labels.kind $labels.resource_namespace $labels.resource_name | query -}}
            Task: {{ .Labels.task_path }}. {{ end -}}
            {{ $resource := print $labels.kind "/" $labels.resource_namespace "/" $labels.resource_name | reReplaceAll "//" "/" -}}
            {{ if and $labels.namespace $labels.pod }}Run: kubectl -n {{ $labels.namespace }} exec {{ $labels.pod }} -c ansible-watchdog --
            {{- else }}Run in {{ or $labels.pod $labels.instance }}:{{ end }}
            ansible-watchdog ps{{ if match `^\w[\w./:-]+$` $resource }} {{ $resource }}{{ end }}
          runbook_url: docs/runbook.md#ansiblereconcilestalled

      - alert: AnsibleReconcileFailing
        expr: ansible_watchdog_reconcile_consecutive_failures >= 3
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.kind "A playbook" }}{{ with $labels.resource_name }}
            {{ with $labels.resource_namespace }}{{ . }}/{{ end }}{{ . }}{{ end }} keeps failing
          description: >-
            Failed runs in a row: {{ $value }}.
            {{ range printf `ansible_watchdog_reconcile_task_info{job=%q,instance=%q,kind=%q,resource_namespace=%q,resource_name=%q}`
            $labels.job $labels.instance $labels.kind $labels.resource_namespace $labels.resource_name | query -}}
            Task: {{ .Labels.task_path }}. {{ end -}}
            {{ $resource := print $labels.kind "/" $labels.resource_namespace "/" $labels.resource_name | reReplaceAll "//" "/" -}}
            {{ if and $labels.namespace $labels.pod }}Run: kubectl -n {{ $labels.namespace }} exec {{ $labels.pod }} -c ansible-watchdog --
            {{- else }}Run in {{ or $labels.pod $labels.instance }}:{{ end }}
            ansible-watchdog ps{{ if match `^\w[\w./:-]+$` $resource }} {{ $resource }}{{ end }}
          runbook_url: docs/runbook.md#ansiblereconcilefailing

      # "unless" leaves out a resource whose current run is stalled, because that resource has stopped looping.
      - alert: AnsibleReconcileLooping
        expr: |-
          (
            ansible_watchdog_reconcile_back_to_back_runs unless ignoring (reason) ansible_watchdog_reconcile_stalled
          ) >= 10
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.kind "A playbook" }}{{ with $labels.resource_name }}
            {{ with $labels.resource_namespace }}{{ . }}/{{ end }}{{ . }}{{ end }} is reconciled without rest
          description: >-
            Successful runs back to back: {{ $value }}.
            {{ range printf `ansible_watchdog_reconcile_task_info{job=%q,instance=%q,kind=%q,resource_namespace=%q,resource_name=%q}`
            $labels.job $labels.instance $labels.kind $labels.resource_namespace $labels.resource_name | query -}}
            Task: {{ .Labels.task_path }}. {{ end -}}
            {{ $resource := print $labels.kind "/" $labels.resource_namespace "/" $labels.resource_name | reReplaceAll "//" "/" -}}
            {{ if and $labels.namespace $labels.pod }}Run: kubectl -n {{ $labels.namespace }} exec {{ $labels.pod }} -c ansible-watchdog --
            {{- else }}Run in {{ or $labels.pod $labels.instance }}:{{ end }}
            ansible-watchdog ps{{ if match `^\w[\w./:-]+$` $resource }} {{ $resource }}{{ end }}
          runbook_url: docs/runbook.md#ansiblereconcilelooping

      # A slot is one of the reconciles of a Kind that the operator runs at once.
      # A run whose ansible-runner process is gone (no_runner) holds no slot.
      # The first case needs the operator's own metrics, and the second does not.
      # last_over_time keeps the "for" timer running when one read of those metrics fails.
      - alert: AnsibleOperatorStarved
        expr: |-
          last_over_time(ansible_watchdog_reconciles_waiting[2m]) > 0
          or (
            count without (reason, resource_namespace, resource_name) (ansible_watchdog_reconcile_stalled{reason!="no_runner"})
            >= ansible_watchdog_reconcile_slots
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Every slot for {{ $labels.kind }} stays busy in {{ or $labels.pod $labels.instance }}
          # The lookup lists the stalled runs of this Kind whose task is known.
          description: >-
            No other {{ $labels.kind }} is reconciled until a run ends.
            {{ range printf `ansible_watchdog_reconcile_task_info and ignoring (task_path, reason)
            ansible_watchdog_reconcile_stalled{job=%q,instance=%q,group=%q,kind=%q,reason!="no_runner"}`
            $labels.job $labels.instance $labels.group $labels.kind | query | sortByLabel "resource_name" -}}
            A slot is held by {{ .Labels.kind }} {{ with .Labels.resource_namespace }}{{ . }}/{{ end }}{{ .Labels.resource_name }}
            at {{ .Labels.task_path }}. {{ end -}}
            {{ if and $labels.namespace $labels.pod }}Run: kubectl -n {{ $labels.namespace }} exec {{ $labels.pod }} -c ansible-watchdog --
            {{- else }}Run in {{ or $labels.pod $labels.instance }}:{{ end }}
            ansible-watchdog ps
          runbook_url: docs/runbook.md#ansibleoperatorstarved

      # A replica counts as 0 if it is a standby, is down, or has exited twice in 20 minutes and not yet run for 7.
      # A replica that is up counts as 1 if the watchdog cannot tell whether it leads.
      # Replicas belong together if their pods' names differ only in the two parts that a Deployment appends.
      - alert: AnsibleOperatorHasNoLeader
        expr: |-
          max by (job, namespace, deployment) (
            label_replace(
              0 * (changes(ansible_watchdog_operator_up[20m]) >= 4 and changes(ansible_watchdog_operator_up[7m]) > 0)
                or last_over_time(ansible_watchdog_operator_leader[2m])
                or ansible_watchdog_operator_up,
              "deployment", "$1", "pod", "(.+)-[^-]+-[^-]+"
            )
          ) == 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: No replica of {{ or $labels.deployment $labels.job }} leads
          description: >-
            Every replica of the operator is a standby, is down or keeps exiting, so nothing is reconciled.
            {{- with $labels.namespace }} Run: kubectl -n {{ . }} get pods,leases{{ end }}
          runbook_url: docs/runbook.md#ansibleoperatorhasnoleader

      # The operator retries at least every 17 minutes, so errors that stop for 20 minutes are over.
      # "for" is longer than that, so that one burst of errors raises no alert.
      - alert: AnsibleOperatorErrors
        expr: |-
          (
            increase(ansible_watchdog_operator_errors_total[1h]) and increase(ansible_watchdog_operator_errors_total[20m]) > 0
          ) >= 3
        for: 25m
        labels:
          severity: warning
        annotations:
          summary: The operator in {{ or $labels.pod $labels.instance }} keeps failing to reconcile {{ $labels.kind }}
          description: >-
            Errors that no failed run explains in the last hour: about {{ printf "%.0f" $value }}.
            Search the operator's log for "Reconciler error".
          runbook_url: docs/runbook.md#ansibleoperatorerrors

      - alert: AnsibleOperatorOutOfMemory
        expr: increase(ansible_watchdog_oom_kills_total[30m]) > 0
        labels:
          severity: warning
        annotations:
          summary: The operator in {{ or $labels.pod $labels.instance }} ran out of memory
          description: >-
            OOM kills in its container in the last 30 minutes: about {{ printf "%.0f" $value }}.
            The oom_kill and operator_died log records name the runs and the memory limit.
            {{- if and $labels.namespace $labels.pod }}
            Run: kubectl -n {{ $labels.namespace }} logs {{ $labels.pod }} -c ansible-watchdog{{ end }}
          runbook_url: docs/runbook.md#ansibleoperatoroutofmemory

      - alert: AnsibleModulesKilledOften
        expr: increase(ansible_watchdog_kills_total[1h]) > 10
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Modules in {{ or $labels.pod $labels.instance }} often hang at exit
          description: >-
            The watchdog ended about {{ printf "%.0f" $value }} hung modules in the last hour.
            Each module delayed its task by the grace period.
          runbook_url: docs/runbook.md#ansiblemoduleskilledoften

      # ansible_watchdog_modules only counts modules, so one module that stays looks like many that come and go.
      # Cases 2 and 3 tell those apart for a module that never reaches the state "hung". Each case works without the others.
      - alert: AnsibleModuleHangNotCured
        expr: |-
          (
            # Case 1: a module is past its grace period.
            ansible_watchdog_modules{state="hung"}

            # Case 2: a run waits for a finished module, was already waiting 5 minutes ago, and has made no progress since.
            # The 5 minutes (300 seconds) are the default --restless-grace-period.
            or (
              sum without (state) (ansible_watchdog_modules{state=~"finished|exiting"})
              and on (job, instance) (
                ansible_watchdog_reconcile_stalled{reason="exit_hang"}
                and ansible_watchdog_reconcile_stalled offset 5m
                and ignoring (reason) (time() - ansible_watchdog_reconcile_last_progress_timestamp_seconds > 300)
              )
            )

            # Case 3: the number of finished modules stands still, and the watchdog ends none.
            # This finds a module that no run waits for, such as an async one.
            or (
              sum without (state) (ansible_watchdog_modules{state="finished"})
              unless ignoring (state) (changes(ansible_watchdog_modules{state="finished"}[5m]) > 0)
              unless (increase(ansible_watchdog_kills_total[10m]) > 0)
            )
          ) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A module in {{ or $labels.pod $labels.instance }} has written its result and does not exit
          # Only case 1 has a state label. The lookup lists the runs that wait for a finished module, if their task is known.
          description: >-
            {{ if $labels.state }}Dry run is on, the module is excluded, or the signal failed.
            {{- else }}The module still shows work, or the watchdog is not allowed to end it.{{ end }}
            {{ range printf `ansible_watchdog_reconcile_task_info and ignoring (task_path, reason)
            ansible_watchdog_reconcile_stalled{job=%q,instance=%q,reason="exit_hang",kind!=""}`
            $labels.job $labels.instance | query | sortByLabel "resource_name" -}}
            The module holds up {{ .Labels.kind }} {{ with .Labels.resource_namespace }}{{ . }}/{{ end }}{{ .Labels.resource_name }}
            at {{ .Labels.task_path }}. {{ end -}}
            {{ if and $labels.namespace $labels.pod }}Run: kubectl -n {{ $labels.namespace }} exec {{ $labels.pod }} -c ansible-watchdog --
            {{- else }}Run in {{ or $labels.pod $labels.instance }}:{{ end }}
            ansible-watchdog ps
          runbook_url: docs/runbook.md#ansiblemodulehangnotcured

      - alert: AnsibleZombiesPilingUp
        expr: ansible_watchdog_zombie_processes > 50
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Zombie processes pile up in {{ or $labels.pod $labels.instance }}
          description: The pod has {{ $value }} zombie processes. At the pod's process limit, no reconcile can start.
          runbook_url: docs/runbook.md#ansiblezombiespilingup

      - alert: AnsibleWatchdogBlind
        expr: ansible_watchdog_can_inspect == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The watchdog in {{ or $labels.pod $labels.instance }} cannot inspect the operator
          description: The watchdog cannot end hung modules in this state. "ansible-watchdog doctor" prints the fix.
          runbook_url: docs/runbook.md#ansiblewatchdogblind

      - alert: AnsibleWatchdogCannotSeeLockWaits
        expr: ansible_watchdog_can_see_lock_waits == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The kernel under {{ or $labels.pod $labels.instance }} does not show waits on locks
          description: >-
            A hung module is ended only after the restless grace period, no deadlock is named, and --abort-after ends nothing.
            Use a node with Linux 5.16 or later.
          runbook_url: docs/runbook.md#ansiblewatchdogcannotseelockwaits

      - alert: AnsibleWatchdogNotScanning
        expr: time() - ansible_watchdog_last_scan_timestamp_seconds > 120
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: The watchdog in {{ or $labels.pod $labels.instance }} has stopped scanning
          description: The watchdog's last complete scan was {{ humanizeDuration $value }} ago, so its other metrics are stale.
          runbook_url: docs/runbook.md#ansiblewatchdognotscanning

      # A target counts as a watchdog if it served the watchdog's metrics in the last day, whatever its job is called.
      # The container name and the job name also find a watchdog that has never answered.
      - alert: AnsibleWatchdogDown
        expr: |-
          up == 0 and on (job, instance) (
            last_over_time(ansible_watchdog_build_info[1d])
            or up{container="ansible-watchdog"}
            or up{job="ansible-watchdog"}
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The watchdog in {{ or $labels.pod $labels.instance }} cannot be scraped
          description: Until Prometheus can scrape this watchdog, no stuck reconcile in its pod raises an alert.
          runbook_url: docs/runbook.md#ansiblewatchdogdown
