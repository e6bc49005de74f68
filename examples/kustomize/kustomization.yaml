# Adds the sidecar to an operator's Deployment.
# Copy this directory next to your kustomization as ansible-watchdog/, and add these lines to your kustomization.yaml:
#
#   components: [ansible-watchdog]
#   images: [{name: ansible-watchdog, newName: YOUR-REGISTRY/ansible-watchdog}]
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: pod.yaml
    # The build fails unless this target selects exactly one Deployment. The label is the one that operator-sdk sets.
    # If your operator lacks it, or shares it with another Deployment, replace the label's line with "name: OPERATOR".
    target: &operator
      kind: Deployment
      labelSelector: control-plane=controller-manager
  - path: container.yaml
    target: *operator
  # Marks the selected Deployments for check.yaml, which removes the mark again.
  - target: *operator
    patch: |
      - op: replace
        path: /apiVersion
        value: selected/the target in ansible-watchdog/kustomization.yaml must select exactly one Deployment
transformers:
  - check.yaml
