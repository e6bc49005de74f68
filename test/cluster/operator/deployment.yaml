# Shaped like the operator-sdk scaffold, and fit for Pod Security "restricted".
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
      annotations: { kubectl.kubernetes.io/default-container: manager }
      labels: { control-plane: controller-manager }
    spec:
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: manager
          image: localhost/test-operator:test
          imagePullPolicy: Never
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
