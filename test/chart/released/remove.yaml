# Undoes add.yaml:
#
#   kubectl -n NAMESPACE patch deployment OPERATOR --patch-file remove.yaml
spec:
  template:
    metadata:
      annotations:
        ansible-watchdog/dry-run: null
    spec:
      # Delete this line if the pod shared its process namespace before.
      shareProcessNamespace: null
      containers:
        - name: ansible-watchdog
          $patch: delete
      volumes:
        - name: ansible-watchdog
          $patch: delete
