apiVersion: v2
name: operator
description: An operator's own chart that includes the sidecar
version: 1.0.0
dependencies:
  - name: ansible-watchdog
    version: "*"
    repository: file://../../../charts/ansible-watchdog
