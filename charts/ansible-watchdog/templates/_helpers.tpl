{{- define "ansible-watchdog.fullname" -}}
{{- if contains "ansible-watchdog" .Release.Name -}}
{{ .Release.Name }}
{{- else -}}
{{ .Release.Name }}-ansible-watchdog
{{- end -}}
{{- end -}}

{{/* For objects outside the release's namespace: two namespaces may each hold a release of one name. */}}
{{- define "ansible-watchdog.uniqueName" -}}
{{ include "ansible-watchdog.fullname" . }}.{{ .Release.Namespace }}
{{- end -}}

{{/* Takes a list: the chart's context, and labels to add. */}}
{{- define "ansible-watchdog.labels" -}}
{{- $root := first . -}}
{{- $standard := dict
  "app.kubernetes.io/name" "ansible-watchdog"
  "app.kubernetes.io/instance" $root.Release.Name
  "app.kubernetes.io/version" $root.Chart.AppVersion
  "app.kubernetes.io/managed-by" $root.Release.Service
-}}
{{ mergeOverwrite $standard (last . | default dict) | toYaml }}
{{- end -}}

{{/* Takes a list: the chart's context, the value that asked for a kind, and the kind. */}}
{{- define "ansible-watchdog.monitoringApi" -}}
{{- $api := printf "monitoring.coreos.com/v1/%s" (last .) -}}
{{- if not ((first .).Capabilities.APIVersions.Has $api) -}}
{{- fail (printf "%s.enabled needs the Prometheus operator's %s CRD, which this cluster lacks. With helm template, add --api-versions %s" (index . 1) (last .) $api) -}}
{{- end -}}
monitoring.coreos.com/v1
{{- end -}}
