{{- define "ansible-watchdog.policyApi" -}}
{{- $apis := .Capabilities.APIVersions -}}
{{- if $apis.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" -}}
admissionregistration.k8s.io/v1
{{- else if $apis.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" -}}
admissionregistration.k8s.io/v1beta1
{{- else -}}
{{- fail "injection.enabled needs the MutatingAdmissionPolicy API, which this cluster does not serve. It is on from Kubernetes 1.36. On 1.34 and 1.35, start kube-apiserver with --feature-gates=MutatingAdmissionPolicy=true and --runtime-config=admissionregistration.k8s.io/v1beta1=true, or take another route from docs/guides/install.md. With helm template, add --api-versions admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" -}}
{{- end -}}
{{- end -}}

{{/* Data as a CEL literal. CEL wants all values of a map to have one type, hence dyn(). */}}
{{- define "ansible-watchdog.cel" -}}
{{- $parts := list -}}
{{- if kindIs "map" . -}}
  {{- range $key, $value := . -}}
    {{- $parts = append $parts (printf "%s: dyn(%s)" (toJson $key) (include "ansible-watchdog.cel" $value)) -}}
  {{- end -}}
  {{- printf "{%s}" (join ", " $parts) -}}
{{- else if kindIs "slice" . -}}
  {{- range . -}}
    {{- $parts = append $parts (include "ansible-watchdog.cel" .) -}}
  {{- end -}}
  {{- printf "[%s]" (join ", " $parts) -}}
{{- else -}}
  {{- toJson . -}}
{{- end -}}
{{- end -}}
