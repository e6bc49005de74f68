{{- $values := .Values.prometheusRule }}
{{- if $values.enabled }}
{{- $group := first (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $rules := list }}
{{- range $rule := $group.rules }}
  {{- $changes := get $values.alerts $rule.alert | default dict }}
  {{- $_ := mergeOverwrite $rule.labels $values.alertLabels ($changes.labels | default dict) }}
  {{- $_ := mergeOverwrite $rule (pick $changes "for") }}
  {{- if hasKey $changes "threshold" }}
    {{- $_ := set $rule "expr" (regexReplaceAll "[0-9]+$" $rule.expr (toJson $changes.threshold)) }}
  {{- end }}
  {{- with $values.runbookBaseUrl }}
    {{- $_ := set $rule.annotations "runbook_url" (printf "%s/%s" (trimSuffix "/" .) $rule.annotations.runbook_url) }}
  {{- end }}
  {{- if dig "enabled" true $changes }}
    {{- $rules = append $rules $rule }}
  {{- end }}
{{- end }}
apiVersion: {{ include "ansible-watchdog.monitoringApi" (list . "prometheusRule" "PrometheusRule") }}
kind: PrometheusRule
metadata:
  name: {{ include "ansible-watchdog.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "ansible-watchdog.labels" (list . $values.labels) | nindent 4 }}
spec:
  groups:
    - name: {{ $group.name }}
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}
