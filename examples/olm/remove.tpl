{{- /*
Reads a ClusterServiceVersion, and prints the JSON patch that removes the sidecar that add.tpl added:

  kubectl -n NAMESPACE patch csv CSV --type=json -p "$(kubectl -n NAMESPACE get csv CSV -o go-template-file=remove.tpl)"
*/ -}}
{{- $deployment := 0 -}}
{{- $pod := (index .spec.install.spec.deployments $deployment).spec.template.spec -}}
{{- $path := printf "/spec/install/spec/deployments/%d/spec/template/spec" $deployment -}}
{{- /* Delete the next line if the pod shared its process namespace before the sidecar was added. */ -}}
- { op: remove, path: {{ $path }}/shareProcessNamespace }
{{- range $index, $container := $pod.containers }}{{ if eq .name "ansible-watchdog" }}
- { op: remove, path: {{ $path }}/containers/{{ $index }} }
{{- end }}{{ end }}
{{- range $index, $volume := $pod.volumes }}{{ if eq .name "ansible-watchdog" }}
- { op: remove, path: {{ $path }}/volumes{{ if gt (len $pod.volumes) 1 }}/{{ $index }}{{ end }} }
{{- end }}{{ end }}
