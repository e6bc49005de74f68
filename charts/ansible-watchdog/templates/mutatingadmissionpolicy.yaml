{{- if .Values.injection.enabled }}
{{- $list := ternary "initContainers" "containers" .Values.sidecar.native }}
apiVersion: {{ include "ansible-watchdog.policyApi" . }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ include "ansible-watchdog.uniqueName" . }}
  labels: {{- include "ansible-watchdog.labels" (list . nil) | nindent 4 }}
spec:
  # If injection fails, the pod is still created, without the sidecar.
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
    # A pod cannot have both hostPID and shareProcessNamespace. With hostNetwork, the sidecar would take a port of the node.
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
    # uid and gid are -1 if the operator's container does not set them. The sidecar then does not copy them.
    - name: uid
      expression: variables.operator.?securityContext.?runAsUser.orValue(-1)
    - name: gid
      expression: variables.operator.?securityContext.?runAsGroup.orValue(-1)
    - name: isRoot
      {{- $chosen := hasKey .Values.sidecar "runAsUser" }}
      expression: >-
        variables.uid == 0 || variables.uid < 0 &&
        {{ if $chosen }}{{ int64 .Values.sidecar.runAsUser }}{{ else }}object.spec.?securityContext.?runAsUser.orValue(-1){{ end }} == 0
    # A sidecar cannot inspect a root operator that has more capabilities, so it copies the operator's capabilities.
    # SYS_PTRACE is added only beside a privileged operator, because Pod Security "baseline" refuses a pod that has it.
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
  # All changes are in one patch, so that either all apply or none does.
  # The patch is a JSONPatch, because an ApplyConfiguration cannot set capabilities.drop.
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
