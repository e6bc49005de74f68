# `mode` is a mode of the scenario module, or deadlock.
- hosts: localhost
  gather_facts: false
  vars:
    mark: /tmp/{{ ansible_operator_meta.name }}
    home: "{{ lookup('env', 'WATCH_NAMESPACE') }}"
  tasks:
    - name: Apply the widget
      scenario:
        mode: "{{ mode }}"
        mark: "{{ mark }}"
        token: "{{ mark }}"
      register: result
      when: mode != 'deadlock'

    - name: Check that the module's own result arrived
      assert:
        that: result.changed and result.token == mark
      when: result is not skipped

    - name: Look up the password
      deadlock:
      when: mode == 'deadlock'

    - name: Publish the widget
      kubernetes.core.k8s:
        api_version: v1
        kind: ConfigMap
        namespace: "{{ home }}"
        name: "{{ ansible_operator_meta.name }}"
        definition: { data: { mode: "{{ mode }}" } }
