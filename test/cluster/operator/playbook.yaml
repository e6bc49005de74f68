- hosts: localhost
  gather_facts: false
  tasks:
    - name: Apply the widget
      scenario:
        mode: "{{ mode }}"
        mark: "{{ mark }}"
        token: "{{ mark }}"
      register: result

    - name: Check that the module's own result arrived
      assert:
        that: result.changed and result.token == mark
