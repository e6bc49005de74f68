{{- $values := .Values.eventsRole }}
{{- if $values.enabled }}
{{- if not $values.serviceAccounts }}
{{- fail "eventsRole.enabled needs eventsRole.serviceAccounts. List there the service account of the operator's pod" }}
{{- end }}
{{- $name := include "ansible-watchdog.uniqueName" . }}
{{- $kind := $values.allNamespaces | default false | ternary "ClusterRole" "Role" }}
{{- $namespaces := $values.namespaces | default (list .Release.Namespace) | uniq }}
{{- range $namespace := eq $kind "Role" | ternary $namespaces (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "ansible-watchdog.labels" (list $ nil) | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "ansible-watchdog.labels" (list $ nil) | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  {{- range $values.serviceAccounts }}
  - kind: ServiceAccount
    name: {{ base . | quote }}
    namespace: {{ contains "/" . | ternary (dir .) $.Release.Namespace | quote }}
  {{- end }}
{{- end }}
{{- end }}
