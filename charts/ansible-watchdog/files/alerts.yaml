# The alerts of ansible-watchdog, as a plain Prometheus rule file. The chart turns this file into a PrometheusRule.
#
# The chart's "threshold" value replaces the number at the end of an expression, so keep that number last.
#
# A failed scrape ends every series, which would restart an alert's timer. So each rule looks back three minutes.
# Some series also end when their fault does, and looking back would then raise an alert after the recovery.
# "unless on (job, instance) time() - process_start_time_seconds > 60" prevents that: the rule does not look back
# while the watchdog answers and has not just restarted.
groups:
  - name: ansible-watchdog
    rules:
      - alert: AnsibleReconcileDeadlocked
        expr: |-
          ansible_watchdog_reconcile_stalled{reason=~"worker_lock|no_worker"}
          or last_over_time(ansible_watchdog_reconcile_stalled{reason=~"worker_lock|no_worker"}[3m])
            unless on (job, instance) time() - process_start_time_seconds > 60
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ or $labels.kind "A playbook" }}{{ with $labels.resource_name }}
            {{ with $labels.resource_namespace }}{{ . }}/{{ end }}{{ . }}{{ end }} is deadlocked
          # The four AnsibleReconcile alerts share this description.
          # It looks up the reason and the task, because a label that changes would restart an alert's timer.
          # The command leaves out a resource whose name has a character that a shell would act on.
          description: &aboutTheResource >-
            {{ $series := printf `{job=%q,instance=%q,group=%q,kind=%q,resource_namespace=%q,resource_name=%q}`
            $labels.job $labels.instance $labels.group $labels.kind $labels.resource_namespace $labels.resource_name -}}
            {{ range print "ansible_watchdog_reconcile_stalled" $series | query -}}
            The run makes no progress ({{ .Labels.reason }}).
            {{ if and .Labels.resource_name (ne .Labels.reason "no_runner") -}}
            Changes to the resource, and its deletion, wait for this run. {{ end }}{{ end -}}
            {{ range print "ansible_watchdog_reconcile_task_info" $series | query }}Task: {{ .Labels.task_path }}. {{ end -}}
            {{ $resource := print $labels.kind "/" $labels.resource_namespace "/" $labels.resource_name | reReplaceAll "//" "/" -}}
            {{ if and $labels.namespace $labels.pod }}Run: kubectl -n {{ $labels.namespace }} exec {{ $labels.pod }} -c ansible-watchdog --
            {{- else }}Run in {{ or $labels.pod $labels.instance }}:{{ end }}
            ansible-watchdog ps{{ if match `^\w[\w./:-]+$` $resource }} {{ $resource }}{{ end }}
          runbook_url: docs/runbook.md#ansiblereconciledeadlocked

      - alert: AnsibleReconcileStalled
        expr: |-
          # The timer keeps running when the reason changes.
          max without (reason) (
            (
              ansible_watchdog_reconcile_stalled
              or last_over_time(ansible_watchdog_reconcile_stalled[3m])
                unless on (job, instance) time() - process_start_time_seconds > 60
            )
            # A run at work counts after 110 minutes. The alert then fires two hours after the default --stall-after.
            unless (
              last_over_time(ansible_watchdog_reconcile_stalled{reason=~"module_busy|worker_busy"}[3m])
              unless ignoring (reason) time() - last_over_time(ansible_watchdog_reconcile_last_progress_timestamp_seconds[3m]) >= 110 * 60
            )
          )
          # One deadlock pages once.
          unless on (job, instance, group, version, kind, resource_namespace, resource_name)
            ALERTS{alertname="AnsibleReconcileDeadlocked", alertstate="firing"}
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.kind "A playbook" }}{{ with $labels.resource_name }}
            {{ with $labels.resource_namespace }}{{ . }}/{{ end }}{{ . }}{{ end }} is stalled
          description: *aboutTheResource
          runbook_url: docs/runbook.md#ansiblereconcilestalled

      # The operator retries an ordinary failure within seconds, and never retries a run that reached no host.
      # So a streak below the threshold counts too, unless its retry is running or is waiting for a slot.
      - alert: AnsibleReconcileFailing
        expr: |-
          (
            ansible_watchdog_reconcile_consecutive_failures
            or last_over_time(ansible_watchdog_reconcile_consecutive_failures[3m])
              unless on (job, instance) time() - process_start_time_seconds > 60
          )
          unless (
            (
              # The retry is running.
              last_over_time(ansible_watchdog_reconcile_consecutive_failures[3m])
                and last_over_time(ansible_watchdog_reconcile_start_timestamp_seconds[3m])
              # No slot has been free for ten minutes.
              or last_over_time(ansible_watchdog_reconcile_consecutive_failures[3m])
                and ignoring (resource_namespace, resource_name) min_over_time((
                  count without (resource_namespace, resource_name) (ansible_watchdog_reconcile_start_timestamp_seconds)
                    >= bool ansible_watchdog_reconcile_slots or 0 * ansible_watchdog_reconcile_slots
                )[10m:1m]) == 1
            )
            # An alert that fires lasts as long as its streak.
            unless on (job, instance, group, version, kind, resource_namespace, resource_name)
              ALERTS{alertname="AnsibleReconcileFailing", alertstate="firing"}
          ) < 3
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.kind "A playbook" }}{{ with $labels.resource_name }}
            {{ with $labels.resource_namespace }}{{ . }}/{{ end }}{{ . }}{{ end }}
            has failed{{ if gt $value 1.0 }} {{ $value }} times in a row{{ end }}
          description: *aboutTheResource
          runbook_url: docs/runbook.md#ansiblereconcilefailing

      # A resource whose current run is stalled has stopped looping.
      - alert: AnsibleReconcileLooping
        expr: |-
          (
            (
              ansible_watchdog_reconcile_back_to_back_runs
              or last_over_time(ansible_watchdog_reconcile_back_to_back_runs[3m])
                unless on (job, instance) time() - process_start_time_seconds > 60
            )
            unless ignoring (reason) last_over_time(ansible_watchdog_reconcile_stalled[3m])
          ) >= 10
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.kind "A playbook" }}{{ with $labels.resource_name }}
            {{ with $labels.resource_namespace }}{{ . }}/{{ end }}{{ . }}{{ end }} was reconciled {{ $value }} times without rest
          description: *aboutTheResource
          runbook_url: docs/runbook.md#ansiblereconcilelooping

      # A slot is one of the reconciles of a Kind that the operator runs at once.
      - alert: AnsibleOperatorStarved
        expr: |-
          # Resources wait for a slot. Only the operator's own metrics show that.
          last_over_time(ansible_watchdog_reconciles_waiting[3m]) > 0
          # Stalled runs hold every slot. A run with no runner holds none, and a run at work will free its slot.
          or count without (resource_namespace, resource_name) (
            max without (reason) (
              ansible_watchdog_reconcile_stalled{reason!~"no_runner|module_busy|worker_busy"}
              or last_over_time(ansible_watchdog_reconcile_stalled{reason!~"no_runner|module_busy|worker_busy"}[3m])
                unless on (job, instance) time() - process_start_time_seconds > 60
            )
          ) >= last_over_time(ansible_watchdog_reconcile_slots[3m])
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

      # Each replica counts as 1 if it leads and as 0 if it does not, by the first line below that has a value for it.
      # Replicas belong together if their pods' names differ only in the two parts that a Deployment appends.
      - alert: AnsibleOperatorHasNoLeader
        expr: |-
          max by (job, namespace, deployment) (
            label_replace(
              # A replica that leads after a long break has recovered.
              ansible_watchdog_operator_leader == 1 unless max_over_time(ansible_watchdog_operator_leader[5m] offset 4m) == 1
              # An operator that cannot list its resources leads for two minutes, and exits.
              or min_over_time(ansible_watchdog_operator_up[4m]) == 0
              # A failed scrape may have hidden its latest exit.
              or min_over_time(ansible_watchdog_operator_up[7m]) == 0 and on (job, instance) min_over_time(up[4m]) == 0
              or last_over_time(ansible_watchdog_operator_leader[4m])
              # The watchdog cannot tell whether this replica leads.
              or last_over_time(ansible_watchdog_operator_up[4m]),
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
      # In this rule and the next two, last_over_time leaves out a pod that is gone.
      - alert: AnsibleOperatorErrors
        expr: |-
          (
            increase(ansible_watchdog_operator_errors_total[1h])
            and increase(ansible_watchdog_operator_errors_total[20m]) > 0
            and last_over_time(ansible_watchdog_operator_errors_total[3m])
            unless on (job, instance) last_over_time(ansible_watchdog_operator_leader[3m]) == 0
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
        expr: (increase(ansible_watchdog_oom_kills_total[30m]) and last_over_time(ansible_watchdog_oom_kills_total[3m])) > 0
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
        expr: (increase(ansible_watchdog_kills_total[1h]) and last_over_time(ansible_watchdog_kills_total[3m])) > 10
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Modules in {{ or $labels.pod $labels.instance }} often hang at exit
          description: >-
            The watchdog killed about {{ printf "%.0f" $value }} hung modules in the last hour.
            Each module delayed its task by the grace period.
          runbook_url: docs/runbook.md#ansiblemoduleskilledoften

      # A module is "hung" after its grace period, "exiting" during it, and "finished" while it cannot begin one.
      # Some module is always finished in a busy operator, so that state counts only while a run is stalled on a module.
      - alert: AnsibleModuleHangNotCured
        expr: |-
          (
            (
              max_over_time(ansible_watchdog_modules{state="hung"}[3m])
              or max_over_time(ansible_watchdog_modules{state="finished"}[3m])
                and on (job, instance) last_over_time(ansible_watchdog_reconcile_stalled{reason="exit_hang"}[3m])
            )
            unless (ansible_watchdog_modules == 0 and on (job, instance) time() - process_start_time_seconds > 60)
          ) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A module in {{ or $labels.pod $labels.instance }} has written its result and does not exit
          # The lookup lists the runs that wait for a finished module, if their task is known.
          description: >-
            {{ if eq $labels.state "hung" }}Dry run is on, the module is excluded, or the signal failed.
            {{- else }}The watchdog will not kill the module, which still shows work or is not proven to have finished.{{ end }}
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
        expr: last_over_time(ansible_watchdog_zombie_processes[3m]) > 50
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Zombie processes pile up in {{ or $labels.pod $labels.instance }}
          description: The pod has {{ $value }} zombie processes. At the pod's process limit, no reconcile can start.
          runbook_url: docs/runbook.md#ansiblezombiespilingup

      - alert: AnsibleWatchdogBlind
        expr: last_over_time(ansible_watchdog_can_inspect[3m]) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The watchdog in {{ or $labels.pod $labels.instance }} cannot inspect the operator
          description: >-
            The watchdog cannot kill hung modules in this state.
            {{ if and $labels.namespace $labels.pod }}Run: kubectl -n {{ $labels.namespace }} exec {{ $labels.pod }} -c ansible-watchdog --
            {{- else }}Run in {{ or $labels.pod $labels.instance }}:{{ end }}
            ansible-watchdog doctor
          runbook_url: docs/runbook.md#ansiblewatchdogblind

      - alert: AnsibleWatchdogCannotSeeLockWaits
        expr: last_over_time(ansible_watchdog_can_see_lock_waits[3m]) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The kernel under {{ or $labels.pod $labels.instance }} does not show waits on locks
          description: >-
            A hung module is ended only after the restless grace period, no deadlock is named, and --abort-after ends nothing.
            Use a node with Linux 5.16 or later.
          runbook_url: docs/runbook.md#ansiblewatchdogcannotseelockwaits

      # The rule looks back at the age and not at the timestamp, so that a scan does not grow old while scrapes fail.
      - alert: AnsibleWatchdogNotScanning
        expr: last_over_time((time() - ansible_watchdog_last_scan_timestamp_seconds)[3m:15s]) > 120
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
