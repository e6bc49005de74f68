# The pod spec of an AWX container group, with the sidecar. Put your own image and namespace below.
# The sidecar is a native one, which needs Kubernetes 1.29 or later, and Receptor 1.4.4 or later.
# If the sidecar's image cannot be pulled, every job of the group waits for two hours and then fails.
# See docs/guides/other-routes.md#a-job-pod-that-never-starts.
apiVersion: v1
kind: Pod
metadata:
  namespace: awx
spec:
  serviceAccountName: default
  automountServiceAccountToken: false
  shareProcessNamespace: true
  # The worker must be the first container. AWX fills in the worker's image.
  containers:
    - name: worker
      args: [ansible-runner, worker, --private-data-dir=/runner]
      resources:
        requests: { cpu: 250m, memory: 100Mi }
  initContainers:
    - name: ansible-watchdog
      image: ansible-watchdog:0.4.0
      imagePullPolicy: IfNotPresent
      # A native sidecar stops when the worker does. An ordinary container would keep the finished job's pod alive.
      restartPolicy: Always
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
        # The user and group must match the execution environment's; 1000:0 is for awx-ee.
        # On OpenShift, delete both lines unless the job pods run under the anyuid SCC.
        runAsUser: 1000
        runAsGroup: 0
        seccompProfile: { type: RuntimeDefault } # On OpenShift, delete this line.
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
        - name: ansible-watchdog
          mountPath: /etc/ansible-watchdog
          readOnly: true
  volumes:
    - name: ansible-watchdog
      downwardAPI:
        items:
          - path: dry-run
            fieldRef:
              fieldPath: metadata.annotations['ansible-watchdog/dry-run']
