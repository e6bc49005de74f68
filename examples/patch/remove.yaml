# Removes the sidecar that add.yaml added:
#
#   kubectl -n NAMESPACE patch deployment OPERATOR --patch-file remove.yaml
spec:
  template:
    metadata:
      annotations:
        ansible-watchdog/dry-run: null
    spec:
      # Delete the next line if the pod shared its process namespace before the sidecar was added.
      shareProcessNamespace: null
      containers:
        - name: ansible-watchdog
          $patch: delete
      volumes:
        - name: ansible-watchdog
          $patch: delete
