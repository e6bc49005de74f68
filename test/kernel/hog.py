#!/usr/bin/python
"""An Ansible module that writes its pid to `mark`, and on SIGUSR1 takes memory until it is killed."""

import os
import signal

from ansible.module_utils.basic import AnsibleModule

mark = AnsibleModule(argument_spec=dict(mark=dict(required=True))).params["mark"]
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
with open(mark, "w") as file:
    file.write(str(os.getpid()))
signal.sigwait([signal.SIGUSR1])
held = []
while True:
    held.append(b"x" * 2**23)
