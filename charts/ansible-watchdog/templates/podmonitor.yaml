{{- if .Values.podMonitor.enabled }}
apiVersion: {{ include "ansible-watchdog.monitoringApi" (list . "podMonitor" "PodMonitor") }}
kind: PodMonitor
metadata:
  name: {{ include "ansible-watchdog.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "ansible-watchdog.labels" (list . .Values.podMonitor.labels) | nindent 4 }}
spec:
  namespaceSelector:
    matchNames: {{ coalesce .Values.podMonitor.namespaces .Values.injection.namespaces (list .Release.Namespace) | toJson }}
  # Operator pods have no label in common, so this selects every pod and finds the sidecar by its container and port names.
  selector: {}
  podMetricsEndpoints:
    - port: watchdog
      interval: {{ .Values.podMonitor.interval }}
      relabelings:
        - action: keep
          sourceLabels: [__meta_kubernetes_pod_container_name]
          regex: ansible-watchdog
{{- end }}
