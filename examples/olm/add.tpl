{{- /*
Reads a ClusterServiceVersion, and prints the JSON patch that adds the sidecar to its first deployment.
remove.tpl removes the sidecar again. With your image in $IMAGE:

  kubectl -n NAMESPACE patch csv CSV --type=json -p "$(
    kubectl -n NAMESPACE get csv CSV -o go-template-file=add.tpl | sed "s|image: .*|image: $IMAGE|")"

On OpenShift, use the command in docs/guides/platforms.md#openshift, which leaves the seccomp profile out.
*/ -}}
{{- $deployment := 0 -}}
{{- $pod := (index .spec.install.spec.deployments $deployment).spec.template.spec -}}
{{- $path := printf "/spec/install/spec/deployments/%d/spec/template/spec" $deployment -}}
{{- $added := false -}}
{{- range $pod.containers }}{{ if eq .name "ansible-watchdog" }}{{ $added = true }}{{ end }}{{ end -}}
- { op: add, path: {{ $path }}/shareProcessNamespace, value: true }
{{- if not $added }}
{{- if not $pod.volumes }}
- { op: add, path: {{ $path }}/volumes, value: [] }
{{- end }}
- op: add
  path: {{ $path }}/volumes/-
  value:
    name: ansible-watchdog
    downwardAPI:
      items:
        - path: dry-run
          fieldRef:
            fieldPath: metadata.annotations['ansible-watchdog/dry-run']
- op: add
  path: {{ $path }}/containers/-
  value:
    name: ansible-watchdog
    image: ansible-watchdog:0.4.0
    imagePullPolicy: IfNotPresent
    env:
      - name: ANSIBLE_WATCHDOG_DRY_RUN_FILE
        value: /etc/ansible-watchdog/dry-run
    ports:
      - name: watchdog
        containerPort: 9742
    livenessProbe:
      httpGet: { path: /healthz, port: 9742 }
      periodSeconds: 30
      timeoutSeconds: 10
      failureThreshold: 10
    resources:
      requests: { cpu: 10m, memory: 64Mi }
      limits: { memory: 128Mi }
    securityContext:
      allowPrivilegeEscalation: false
      capabilities: { drop: [ALL] }
      readOnlyRootFilesystem: true
      runAsNonRoot: true
      seccompProfile: { type: RuntimeDefault }
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
      - name: ansible-watchdog
        mountPath: /etc/ansible-watchdog
        readOnly: true
{{- end }}
