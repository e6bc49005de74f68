{{- define "ansible-watchdog.fullname" -}}
{{- if contains "ansible-watchdog" .Release.Name -}}
{{ .Release.Name }}
{{- else -}}
{{ .Release.Name }}-ansible-watchdog
{{- end -}}
{{- end -}}

{{/* A name for objects outside the release's namespace. It includes that namespace, because releases in two namespaces can share a name. */}}
{{- define "ansible-watchdog.uniqueName" -}}
{{ include "ansible-watchdog.fullname" . }}.{{ .Release.Namespace }}
{{- end -}}

{{/* The labels of an object. The argument is a list: the chart's context, and the labels to add. */}}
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

{{/* The apiVersion of a Prometheus operator kind. Rendering fails if the cluster lacks that kind.
The argument is a list: the chart's context, the name of the value that enables the kind, and the kind. */}}
{{- define "ansible-watchdog.monitoringApi" -}}
{{- $api := printf "monitoring.coreos.com/v1/%s" (last .) -}}
{{- if not ((first .).Capabilities.APIVersions.Has $api) -}}
{{- fail (printf "%s.enabled needs the Prometheus operator's %s CRD, which this cluster lacks. With helm template, add --api-versions %s" (index . 1) (last .) $api) -}}
{{- end -}}
monitoring.coreos.com/v1
{{- end -}}
