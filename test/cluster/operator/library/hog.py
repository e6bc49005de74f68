#!/usr/bin/python
"""Takes memory in steps, so that scans see it grow, until the container's limit ends it."""

import time

from ansible.module_utils.basic import AnsibleModule

module = AnsibleModule(argument_spec={})
time.sleep(3)
held = []
# Bounded, in case it is run with no limit.
for _ in range(64):
    held.append(b"x" * 2**24)
    time.sleep(0.2)
module.fail_json(msg="took 1 GiB, and no limit ended it")
