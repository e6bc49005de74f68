{{- define "ansible-watchdog.policyApi" -}}
{{- $apis := .Capabilities.APIVersions -}}
{{- if $apis.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" -}}
admissionregistration.k8s.io/v1
{{- else if $apis.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" -}}
admissionregistration.k8s.io/v1beta1
{{- else -}}
{{- fail "injection.enabled needs the MutatingAdmissionPolicy API, which this cluster does not serve. The API is on by default from Kubernetes 1.36. On 1.34 and 1.35, start kube-apiserver with --feature-gates=MutatingAdmissionPolicy=true and --runtime-config=admissionregistration.k8s.io/v1beta1=true, or take another route from docs/guides/install.md. With helm template, add --api-versions admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" -}}
{{- end -}}
{{- end -}}

{{/* Renders data as a CEL literal. Map values are wrapped in dyn(), because CEL requires them all to have one type. */}}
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
