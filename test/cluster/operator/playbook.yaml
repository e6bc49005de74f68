# spec.mode is a mode of the scenario module, or one of those named below.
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
      when: mode is match('ok|hang_|work_|late_')

    - name: Check that the module's own result arrived
      assert:
        that: result.changed and result.token == mark
      when: result is not skipped

    - name: Look up the password
      deadlock:
      when: mode == 'deadlock'

    - name: Load everything
      hog:
      when: mode == 'hog'

    - when: mode == 'rescued'
      block:
        - name: Try the new way
          fail:
      rescue:
        - name: Fall back on the old way
          debug:

    - name: Wait for the database
      kubernetes.core.k8s_info: { kind: ConfigMap, namespace: "{{ home }}", name: database }
      register: found
      until: found.resources | length > 0
      retries: 1000
      delay: 3
      when: mode == 'retry'

    - name: Stamp the widget
      kubernetes.core.k8s:
        api_version: test.example.com/v1
        kind: Widget
        namespace: "{{ home }}"
        name: "{{ ansible_operator_meta.name }}"
        definition: { spec: { stamp: "at {{ now() }}" } }
      when: mode == 'loop'

    - name: Publish the widget
      kubernetes.core.k8s:
        api_version: v1
        kind: ConfigMap
        namespace: "{{ home }}"
        name: "{{ ansible_operator_meta.name }}"
        definition: { data: { mode: "{{ mode }}" } }
      when: mode != 'loop'
