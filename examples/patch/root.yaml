# For an operator that runs as root. Apply it after add.yaml:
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
            # Pod Security "baseline" forbids this. There, write "capabilities: null", which gives the
            # sidecar the runtime's defaults, as the operator has.
            capabilities: { add: [SYS_PTRACE] }
