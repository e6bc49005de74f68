apiVersion: apps/v1
kind: Deployment
metadata:
  name: chosen-by-the-target
spec:
  template:
    spec:
      shareProcessNamespace: true
      volumes:
        - name: ansible-watchdog
          downwardAPI:
            items:
              - path: dry-run
                fieldRef:
                  fieldPath: metadata.annotations['ansible-watchdog/dry-run']
