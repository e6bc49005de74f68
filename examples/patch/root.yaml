# Lets the sidecar inspect an operator that runs as root. Apply this patch after add.yaml:
#
#   kubectl -n NAMESPACE patch deployment OPERATOR --patch-file root.yaml
spec:
  template:
    spec:
      containers:
        - name: ansible-watchdog
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            # Pod Security "baseline" and OpenShift's anyuid SCC forbid SYS_PTRACE. Under either, write
            # "capabilities: null" instead, which gives the sidecar the same default capabilities as the operator.
            capabilities: { add: [SYS_PTRACE] }
