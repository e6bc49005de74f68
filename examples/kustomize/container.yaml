# Adds the sidecar as the last container. This is a JSON patch because a strategic merge would put the sidecar first,
# where other patches that are meant for containers/0 would change it.
- op: add
  path: /spec/template/spec/containers/-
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
      seccompProfile: { type: RuntimeDefault } # On OpenShift, delete this line.
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
      - name: ansible-watchdog
        mountPath: /etc/ansible-watchdog
        readOnly: true
