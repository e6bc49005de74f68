{{- if .Values.injection.enabled }}
apiVersion: {{ include "ansible-watchdog.policyApi" . }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ include "ansible-watchdog.uniqueName" . }}
  labels: {{- include "ansible-watchdog.labels" (list . nil) | nindent 4 }}
spec:
  policyName: {{ include "ansible-watchdog.uniqueName" . }}
  matchResources:
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: In
          values: {{ .Values.injection.namespaces | default (list .Release.Namespace) | toJson }}
{{- end }}
