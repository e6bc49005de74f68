# Adds the sidecar to an operator made with operator-sdk, such as awx-operator.
# Copy this directory next to your kustomization, and add these lines to your kustomization.yaml:
#
#   components: [ansible-watchdog]
#   images: [{name: ansible-watchdog, newName: YOUR-REGISTRY/ansible-watchdog}]
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: pod.yaml
    target:
      kind: Deployment
      labelSelector: control-plane=controller-manager
  - path: container.yaml
    target:
      kind: Deployment
      labelSelector: control-plane=controller-manager
