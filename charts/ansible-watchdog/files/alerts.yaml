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
          description: >-
            Its run in {{ or $labels.pod $labels.instance }} makes no progress and has no module at work
            ({{ $labels.reason }}). It is unlikely to end by itself.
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
          description: >-
            Its run in {{ or $labels.pod $labels.instance }} makes no progress.
            {{- range printf "ansible_watchdog_reconcile_stalled{job=%q,instance=%q,group=%q,kind=%q,resource_namespace=%q,resource_name=%q}"
            $labels.job $labels.instance $labels.group $labels.kind $labels.resource_namespace $labels.resource_name | query }}
            Reason: {{ .Labels.reason }}.{{ end }}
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
          description: Its last {{ $value }} runs in {{ or $labels.pod $labels.instance }} failed.
          runbook_url: docs/runbook.md#ansiblereconcilefailing

      - alert: AnsibleModulesKilledOften
        expr: increase(ansible_watchdog_kills_total[1h]) > 10
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Modules in {{ or $labels.pod $labels.instance }} often hang at exit
          description: >-
            The watchdog ended about {{ printf "%.0f" $value }} in the last hour.
            Each delayed its reconcile by the grace period.
          runbook_url: docs/runbook.md#ansiblemoduleskilledoften

      - alert: AnsibleModuleHangNotCured
        expr: ansible_watchdog_modules{state="hung"} > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A module in {{ or $labels.pod $labels.instance }} hangs at exit and was not ended
          description: >-
            Dry run is on, the module is excluded, or the signal failed.
            {{- range printf "ansible_watchdog_reconcile_stalled{job=%q,instance=%q,reason='exit_hang',kind!=''}"
            $labels.job $labels.instance | query }}
            It holds up {{ .Labels.kind }} {{ with .Labels.resource_namespace }}{{ . }}/{{ end }}{{ .Labels.resource_name }}.
            {{- end }}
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
