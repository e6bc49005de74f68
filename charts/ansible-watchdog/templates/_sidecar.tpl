{{/*
The sidecar container, for injection and for parent charts. The tests in test/chart check that the examples match it.
A parent chart passes (index .Subcharts "ansible-watchdog") as the context.
*/}}
{{- define "ansible-watchdog.container" -}}
{{- $sidecar := .Values.sidecar -}}
{{- $isRoot := eq (toString $sidecar.runAsUser) "0" -}}
name: ansible-watchdog
image: {{ include "ansible-watchdog.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- if $sidecar.native }}
restartPolicy: Always
{{- end }}
{{- /* Settings are variables rather than arguments, so that "kubectl exec ... ps" uses the same settings as the sidecar. */}}
env:
  - name: ANSIBLE_WATCHDOG_DRY_RUN_FILE
    value: /etc/ansible-watchdog/dry-run
  {{- if ne (int $sidecar.port) 9742 }}
  - name: ANSIBLE_WATCHDOG_LISTEN
    value: ":{{ int $sidecar.port }}"
  {{- end }}
  {{- range $name, $value := $sidecar.settings }}
  - name: ANSIBLE_WATCHDOG_{{ snakecase $name | upper }}
    {{- /* YAML reads a bare "off" as false. */}}
    value: {{ and (eq $name "restlessGracePeriod") (not $value) | ternary "off" (join "," $value) | quote }}
  {{- end }}
ports:
  - name: watchdog
    containerPort: {{ int $sidecar.port }}
{{- /* The sidecar has no readiness probe, because an unready sidecar would take the operator out of its Services. */}}
livenessProbe:
  httpGet:
    path: /healthz
    port: {{ int $sidecar.port }}
  periodSeconds: 30
  timeoutSeconds: 10
  failureThreshold: 10
resources: {{- toYaml ($sidecar.resources | default dict) | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  capabilities:
    {{- if $sidecar.capabilities }}
    {{- toYaml $sidecar.capabilities | nindent 4 }}
    {{- else }}
    drop: [ALL]
    {{- /* A root sidecar needs SYS_PTRACE: the kernel does not let it inspect a root operator that has more capabilities. */}}
    {{- if $isRoot }}
    add: [SYS_PTRACE]
    {{- end }}
    {{- end }}
  readOnlyRootFilesystem: true
  runAsNonRoot: {{ not $isRoot }}
  {{- range $field, $id := pick $sidecar "runAsUser" "runAsGroup" }}
  {{ $field }}: {{ int64 $id }}
  {{- end }}
  {{- if not $sidecar.omitSeccompProfile }}
  seccompProfile:
    type: RuntimeDefault
  {{- end }}
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - name: ansible-watchdog
    mountPath: /etc/ansible-watchdog
    readOnly: true
{{- end -}}

{{/* A volume with the pod's dry-run annotation as a file. The kubelet updates the file, so a change needs no restart. */}}
{{- define "ansible-watchdog.volume" -}}
name: ansible-watchdog
downwardAPI:
  items:
    - path: dry-run
      fieldRef:
        fieldPath: metadata.annotations['ansible-watchdog/dry-run']
{{- end -}}

{{- define "ansible-watchdog.image" -}}
{{- $image := .Values.image -}}
{{- required "image.repository is required to render the ansible-watchdog sidecar: build the Dockerfile and push the image to your registry" $image.repository -}}
{{- if $image.digest }}@{{ $image.digest }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end -}}
{{- end -}}
