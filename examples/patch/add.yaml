# Adds the sidecar to a running operator; remove.yaml removes it again. With your image in $IMAGE:
#
#   kubectl -n NAMESPACE patch deployment OPERATOR -p "$(sed "s|image: .*|image: $IMAGE|" add.yaml)"
#
# On OpenShift, use the command in docs/guides/platforms.md#openshift, which leaves the seccomp profile out.
spec:
  template:
    spec:
      shareProcessNamespace: true
      # The empty list keeps the pod's own containers first, whatever their names. Without it the sidecar
      # would come first, and so be the default container of kubectl logs and exec.
      $setElementOrder/containers: []
      containers:
        - name: ansible-watchdog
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
      volumes:
        - name: ansible-watchdog
          downwardAPI:
            items:
              - path: dry-run
                fieldRef:
                  fieldPath: metadata.annotations['ansible-watchdog/dry-run']
