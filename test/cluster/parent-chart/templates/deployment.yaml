{{- $watchdog := index .Subcharts "ansible-watchdog" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: operator
  labels: { control-plane: controller-manager }
spec:
  selector:
    matchLabels: { control-plane: controller-manager }
  template:
    metadata:
      labels: { control-plane: controller-manager }
    spec:
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: widget-operator
          image: localhost/test-operator:test
          imagePullPolicy: Never
          args: [--max-concurrent-reconciles=4]
          env:
            - name: WATCH_NAMESPACE
              valueFrom:
                fieldRef: { fieldPath: metadata.namespace }
          readinessProbe:
            httpGet: { path: /readyz, port: 6789 }
            periodSeconds: 1
            timeoutSeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
        - {{- include "ansible-watchdog.container" $watchdog | nindent 10 }}
      volumes:
        - {{- include "ansible-watchdog.volume" $watchdog | nindent 10 }}
      shareProcessNamespace: true
