"""Stands in for ansible-operator: starts real ansible-runner with its argv and in its directory layout.

POST /widgets/NAME/MODE  reconciles a Widget with that mode of the scenario module
GET  /widgets/NAME       {"status": ..., "module": the module's pid once it is in position}
GET  /readyz
"""

import json
import os
import random
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ROOT = Path("/tmp/ansible-operator/runner/test.example.com/v1/Widget", os.environ["WATCH_NAMESPACE"])
INVENTORY = "localhost ansible_connection=local ansible_python_interpreter=/usr/bin/python3\n"
statuses = {}


def reconcile(name, mode):
    directory, ident = ROOT / name, str(random.getrandbits(63))
    extravars = json.dumps({"mode": mode, "mark": f"/tmp/{name}"})
    for file, text in {"env/extravars": extravars, "inventory/hosts": INVENTORY}.items():
        (directory / file).parent.mkdir(parents=True, exist_ok=True)
        (directory / file).write_text(text)
    playbook = Path("playbook.yaml").resolve()
    subprocess.run(["ansible-runner", "run", directory, "--rotate-artifacts", "20", "-p", playbook, "-i", ident])
    statuses[name] = read(directory / "artifacts" / ident / "status") or "crashed"


def read(path):
    return path.read_text() if path.exists() else None


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        name, mode = self.path.split("/")[-2:]
        statuses[name] = "running"
        threading.Thread(target=reconcile, args=(name, mode), daemon=True).start()
        self.answer({})

    def do_GET(self):
        name = self.path.split("/")[-1]
        self.answer({"status": statuses.get(name), "module": read(Path(f"/tmp/{name}.pid"))})

    def answer(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


ThreadingHTTPServer(("", 6789), Handler).serve_forever()
