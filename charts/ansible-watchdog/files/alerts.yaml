# A plain Prometheus rule file. The chart turns it into a PrometheusRule, and takes
# the number that ends an expression as that alert's threshold.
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
          # For every alert about one resource. The task is looked up, as a label that changes would restart "for".
          # A name that a shell would not take as one plain word stays out of the command.
          description: &resource >-
            {{- $this := printf "{job=%q,instance=%q,group=%q,version=%q,kind=%q,resource_namespace=%q,resource_name=%q}"
            $labels.job $labels.instance $labels.group $labels.version $labels.kind $labels.resource_namespace $labels.resource_name -}}
            {{ range print "ansible_watchdog_reconcile_stalled" $this | query -}}
            Its run makes no progress ({{ .Labels.reason }}). {{ end -}}
            {{ range print "ansible_watchdog_reconcile_consecutive_failures" $this | query -}}
            Failed runs in a row: {{ .Value }}. {{ end -}}
            {{ range print "ansible_watchdog_reconcile_back_to_back_runs" $this | query -}}
            Successful runs back to back: {{ .Value }}. {{ end -}}
            {{ range print "ansible_watchdog_reconcile_task_info" $this | query | sortByLabel "task_path" -}}
            Task: {{ .Labels.task_path }}. {{ end -}}
            {{ if and $labels.namespace $labels.pod -}}
            Run: kubectl -n {{ $labels.namespace }} exec {{ $labels.pod }} -c ansible-watchdog --
            {{- else }}Run in {{ or $labels.pod $labels.instance }}:{{ end }} ansible-watchdog ps
            {{- $name := print $labels.kind "/" $labels.resource_namespace "/" $labels.resource_name | reReplaceAll "//" "/" -}}
            {{ if match "^\\w[\\w./:-]+$" $name }} {{ $name }}{{ end }}
          runbook_url: docs/runbook.md#ansiblereconciledeadlocked

      # Without the reason, so that a change of reason does not restart "for".
      - alert: AnsibleReconcileStalled
        expr: max without (reason) (ansible_watchdog_reconcile_stalled)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.kind "A playbook" }}{{ with $labels.resource_name }}
            {{ with $labels.resource_namespace }}{{ . }}/{{ end }}{{ . }}{{ end }} is stalled
          description: *resource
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
          description: *resource
          runbook_url: docs/runbook.md#ansiblereconcilefailing

      # A loop that has ended in a stall is a loop no more.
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
          description: *resource
          runbook_url: docs/runbook.md#ansiblereconcilelooping

      # A run that has lost its runner holds no slot.
      - alert: AnsibleOperatorStarved
        expr: |-
          count without (reason, resource_namespace, resource_name) (ansible_watchdog_reconcile_stalled{reason!="no_runner"})
          >= ansible_watchdog_reconcile_slots
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Stalled runs hold every slot for {{ $labels.kind }} in {{ or $labels.pod $labels.instance }}
          description: >-
            No other {{ $labels.kind }} is reconciled until one of them ends.
            {{ range printf "ansible_watchdog_reconcile_stalled{job=%q,instance=%q,group=%q,version=%q,kind=%q,reason!='no_runner'}"
            $labels.job $labels.instance $labels.group $labels.version $labels.kind | query | sortByLabel "resource_name" -}}
            Held by {{ .Labels.kind }} {{ with .Labels.resource_namespace }}{{ . }}/{{ end }}{{ .Labels.resource_name }}
            {{- range printf "ansible_watchdog_reconcile_task_info{job=%q,instance=%q,group=%q,kind=%q,resource_namespace=%q,resource_name=%q}"
            .Labels.job .Labels.instance .Labels.group .Labels.kind .Labels.resource_namespace .Labels.resource_name | query }}
            at {{ .Labels.task_path }}{{ end }}. {{ end -}}
            {{ if and $labels.namespace $labels.pod -}}
            Run: kubectl -n {{ $labels.namespace }} exec {{ $labels.pod }} -c ansible-watchdog --
            {{- else }}Run there:{{ end }} ansible-watchdog ps
          runbook_url: docs/runbook.md#ansibleoperatorstarved

      - alert: AnsibleOperatorOutOfMemory
        expr: increase(ansible_watchdog_oom_kills_total[30m]) > 0
        labels:
          severity: warning
        annotations:
          summary: The operator in {{ or $labels.pod $labels.instance }} ran out of memory
          description: >-
            OOM kills in its container in the last 30 minutes: about {{ printf "%.0f" $value }}.
            The oom_kill and operator_died records name the runs and the limit.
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
            The watchdog ended about {{ printf "%.0f" $value }} in the last hour.
            Each first waited out its grace period.
          runbook_url: docs/runbook.md#ansiblemoduleskilledoften

      # The gauge cannot tell one module that stays from many that pass through. So one that is not yet hung counts only
      # if one run has waited for it for the default restless grace period, or if the count stands still with no cure.
      - alert: AnsibleModuleHangNotCured
        expr: |-
          (
            ansible_watchdog_modules{state="hung"}
            or sum without (state) (ansible_watchdog_modules{state=~"finished|exiting"}) and on (job, instance) (
              ansible_watchdog_reconcile_stalled{reason="exit_hang"}
              and ansible_watchdog_reconcile_stalled offset 5m
              and ignoring (reason) time() - ansible_watchdog_reconcile_last_progress_timestamp_seconds > 300
            )
            or sum without (state) (ansible_watchdog_modules{state="finished"})
              unless ignoring (state) changes(ansible_watchdog_modules{state="finished"}[5m]) > 0
              unless increase(ansible_watchdog_kills_total[10m]) > 0
          ) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A module in {{ or $labels.pod $labels.instance }} has written its result and does not exit
          description: >-
            {{ if $labels.state }}Dry run is on, the module is excluded, or the signal failed.
            {{- else }}It still shows work, or the watchdog may not end it yet or at all.{{ end }}
            {{ range printf "ansible_watchdog_reconcile_stalled{job=%q,instance=%q,reason='exit_hang',kind!=''}"
            $labels.job $labels.instance | query | sortByLabel "resource_name" -}}
            It holds up {{ .Labels.kind }} {{ with .Labels.resource_namespace }}{{ . }}/{{ end }}{{ .Labels.resource_name }}
            {{- range printf "ansible_watchdog_reconcile_task_info{job=%q,instance=%q,group=%q,kind=%q,resource_namespace=%q,resource_name=%q}"
            .Labels.job .Labels.instance .Labels.group .Labels.kind .Labels.resource_namespace .Labels.resource_name | query }}
            at {{ .Labels.task_path }}{{ end }}. {{ end -}}
            {{ if and $labels.namespace $labels.pod -}}
            Run: kubectl -n {{ $labels.namespace }} exec {{ $labels.pod }} -c ansible-watchdog --
            {{- else }}Run there:{{ end }} ansible-watchdog ps
          runbook_url: docs/runbook.md#ansiblemodulehangnotcured

      - alert: AnsibleZombiesPilingUp
        expr: ansible_watchdog_zombie_processes > 50
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Zombie processes pile up in {{ or $labels.pod $labels.instance }}
          description: There are {{ $value }}. At the pod's process limit no reconcile can start.
          runbook_url: docs/runbook.md#ansiblezombiespilingup

      - alert: AnsibleWatchdogBlind
        expr: ansible_watchdog_can_inspect == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The watchdog in {{ or $labels.pod $labels.instance }} cannot inspect the operator
          description: It cures nothing in this state. "ansible-watchdog doctor" prints the fix.
          runbook_url: docs/runbook.md#ansiblewatchdogblind

      - alert: AnsibleWatchdogNotScanning
        expr: time() - ansible_watchdog_last_scan_timestamp_seconds > 120
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: The watchdog in {{ or $labels.pod $labels.instance }} has stopped scanning
          description: Its last complete scan was {{ humanizeDuration $value }} ago, so its other metrics are stale.
          runbook_url: docs/runbook.md#ansiblewatchdognotscanning

      # A target is ours if it served our metrics in the last day, whatever its job is called.
      # The two names also catch one that never started.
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
          description: No stuck reconcile there will raise an alert.
          runbook_url: docs/runbook.md#ansiblewatchdogdown
