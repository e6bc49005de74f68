# Shaped like the operator-sdk scaffold, but with a container name of its own and no default container.
# Fit for Pod Security "restricted".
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
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
