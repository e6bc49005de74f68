"""Stands in for the operator inside its container: the parent of each runner. It takes one request a line."""

import json
import subprocess
import sys

# Open for writing too, so that the pipe never ends.
with open(sys.argv[1], "rb+", 0) as requests:
    print("ready", flush=True)
    for line in requests:
        request = json.loads(line)
        print("ended", request["job"], subprocess.call(request["argv"]), flush=True)
