# Fails the build unless the target in kustomization.yaml selects exactly one Deployment.
#
# kustomize accepts a patch that matches nothing, but the source of a replacement must match exactly once. A source
# cannot select by label, so kustomization.yaml marks the Deployment with a temporary apiVersion. The version is a
# sentence because kustomize prints it in the error.
apiVersion: builtin
kind: ReplacementTransformer
metadata:
  name: require-one-deployment
replacements:
  - source:
      group: selected
      version: the target in ansible-watchdog/kustomization.yaml must select exactly one Deployment
      fieldPath: kind
    # A replacement needs a target. This one changes nothing.
    targets:
      - select: { group: selected }
        fieldPaths: [kind]
---
apiVersion: builtin
kind: PatchTransformer
metadata:
  name: remove-the-mark
target: { group: selected }
patch: |
  - { op: replace, path: /apiVersion, value: apps/v1 }
