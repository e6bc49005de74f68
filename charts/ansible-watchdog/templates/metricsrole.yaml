{{- $values := .Values.metricsRole | default dict }}
{{- if $values.enabled }}
{{- if not $values.serviceAccounts }}
{{- fail "metricsRole.enabled needs metricsRole.serviceAccounts. List there the service account of the operator's pod" }}
{{- end }}
{{- $name := printf "%s-metrics" (include "ansible-watchdog.uniqueName" .) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "ansible-watchdog.labels" (list $ nil) | nindent 4 }}
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "ansible-watchdog.labels" (list $ nil) | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  {{- range $values.serviceAccounts }}
  - kind: ServiceAccount
    name: {{ base . | quote }}
    namespace: {{ contains "/" . | ternary (dir .) $.Release.Namespace | quote }}
  {{- end }}
{{- end }}
