{{- if .Values.injection.enabled }}
apiVersion: {{ include "ansible-watchdog.policyApi" . }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ include "ansible-watchdog.policyName" . }}
  labels: {{- include "ansible-watchdog.labels" (list . nil) | nindent 4 }}
spec:
  policyName: {{ include "ansible-watchdog.policyName" . }}
  matchResources:
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: In
          values: {{ .Values.injection.namespaces | default (list .Release.Namespace) | toJson }}
{{- end }}
