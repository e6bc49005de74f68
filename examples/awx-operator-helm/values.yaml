# Values for awx-operator's Helm chart 3.2. Put your own image below.
#
# The awx-operator chart cannot add an ordinary container: a "containers" list here would replace the operator.
# So the watchdog is a native sidecar, which needs Kubernetes 1.29 or later. Until its image is pulled, the
# operator does not start. If your own values set initContainers or volumes, merge the lists by hand.
operator-controller:
  spec:
    template:
      spec:
        shareProcessNamespace: true
        initContainers:
          - name: ansible-watchdog
            image: ansible-watchdog:0.4.0
            imagePullPolicy: IfNotPresent
            restartPolicy: Always
            env:
              - name: ANSIBLE_WATCHDOG_DRY_RUN_FILE
                value: /etc/ansible-watchdog/dry-run
              # Backups and restores get more time, because a database dump or restore is one long, silent task.
              - name: ANSIBLE_WATCHDOG_STALL_AFTER
                value: 5m,AWXBackup=2h,AWXRestore=2h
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
        volumes:
          - name: ansible-watchdog
            downwardAPI:
              items:
                - path: dry-run
                  fieldRef:
                    fieldPath: metadata.annotations['ansible-watchdog/dry-run']
