# The playbook of an AWX job.
- hosts: localhost
  gather_facts: false
  vars: { ansible_python_interpreter: /usr/bin/python3 }
  tasks:
    - name: Hang after the result
      scenario: { mode: hang_del, token: arrived }
      register: result

    - name: Check that the module's own result arrived
      assert:
        that: result.token == 'arrived'
