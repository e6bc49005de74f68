{{- if .Values.injection.enabled }}
{{- $list := ternary "initContainers" "containers" .Values.sidecar.native }}
apiVersion: {{ include "ansible-watchdog.policyApi" . }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ include "ansible-watchdog.uniqueName" . }}
  labels: {{- include "ansible-watchdog.labels" (list . nil) | nindent 4 }}
spec:
  # An operator without its watchdog is better than no operator.
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  matchConditions:
    - name: opted-in
      expression: >-
        object.metadata.?labels[?'ansible-watchdog/inject'].orValue('') == 'true' ||
        object.metadata.?annotations[?'ansible-watchdog/inject'].orValue('') == 'true'
    - name: name-and-port-are-free
      expression: >-
        !object.spec.?volumes.orValue([]).exists(v, v.name == 'ansible-watchdog') &&
        !(object.spec.containers + object.spec.?initContainers.orValue([])).exists(c,
          c.name == 'ansible-watchdog' ||
          c.?ports.orValue([]).exists(p, p.containerPort == {{ int .Values.sidecar.port }} || p.?name.orValue('') == 'watchdog'))
    # hostPID with shareProcessNamespace is an invalid pod, and hostNetwork would claim a port of the node.
    - name: no-host-namespaces
      expression: "!object.spec.?hostPID.orValue(false) && !object.spec.?hostNetwork.orValue(false)"
  variables:
    - name: sidecar
      expression: {{ include "ansible-watchdog.cel" (include "ansible-watchdog.container" . | fromYaml) | quote }}
    - name: volume
      expression: {{ include "ansible-watchdog.cel" (include "ansible-watchdog.volume" . | fromYaml) | quote }}
    - name: operator
      expression: >-
        (object.spec.containers.filter(c,
          c.name == object.metadata.?annotations[?'kubectl.kubernetes.io/default-container'].orValue('')
        ) + object.spec.containers)[0]
    # -1 where the operator's container leaves it to the pod or the image, as the sidecar then does.
    - name: uid
      expression: variables.operator.?securityContext.?runAsUser.orValue(-1)
    - name: gid
      expression: variables.operator.?securityContext.?runAsGroup.orValue(-1)
    - name: isRoot
      {{- $chosen := hasKey .Values.sidecar "runAsUser" }}
      expression: >-
        variables.uid == 0 || variables.uid < 0 &&
        {{ if $chosen }}{{ int64 .Values.sidecar.runAsUser }}{{ else }}object.spec.?securityContext.?runAsUser.orValue(-1){{ end }} == 0
    # A root operator is hidden from a sidecar with fewer capabilities. SYS_PTRACE would mend that too, but
    # Pod Security "baseline" would then refuse the whole pod. What the operator has is always admitted.
    - name: capabilities
      expression: >-
        !variables.isRoot ? {'drop': ['ALL']} :
        variables.operator.?securityContext.?privileged.orValue(false) ? {'drop': ['ALL'], 'add': ['SYS_PTRACE']} : {
          'drop': variables.operator.?securityContext.?capabilities.?drop.orValue([]),
          'add': variables.operator.?securityContext.?capabilities.?add.orValue([])
        }
    - name: path
      expression: "'/spec/{{ $list }}/' + string(size(object.spec.?{{ $list }}.orValue([])))"
    - name: pullSecrets
      expression: >-
        {{ toJson .Values.injection.imagePullSecrets }}.filter(name,
          !object.spec.?imagePullSecrets.orValue([]).exists(s, s.?name.orValue('') == name))
  # One patch, so that it applies wholly or not at all. ApplyConfiguration would refuse capabilities.drop.
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          {{- range list $list "volumes" "imagePullSecrets" }}
          (has(object.spec.{{ . }}) ? [] : [JSONPatch{op: 'add', path: '/spec/{{ . }}', value: []}]) +
          {{- end }}
          [
            JSONPatch{op: 'add', path: '/spec/shareProcessNamespace', value: true},
            JSONPatch{op: 'add', path: '/spec/volumes/-', value: variables.volume},
            JSONPatch{op: 'add', path: variables.path, value: variables.sidecar}
          ] +
          variables.pullSecrets.map(name, JSONPatch{op: 'add', path: '/spec/imagePullSecrets/-', value: {'name': name}}) +
          (variables.uid < 0 ? [] : [JSONPatch{op: 'add', path: variables.path + '/securityContext/runAsUser', value: variables.uid}]) +
          (variables.gid < 0 ? [] : [JSONPatch{op: 'add', path: variables.path + '/securityContext/runAsGroup', value: variables.gid}]) +
          {{- if not .Values.sidecar.capabilities }}
          [JSONPatch{op: 'add', path: variables.path + '/securityContext/capabilities', value: variables.capabilities}] +
          {{- end }}
          (variables.isRoot ? [JSONPatch{op: 'add', path: variables.path + '/securityContext/runAsNonRoot', value: false}] : [])
{{- end }}
