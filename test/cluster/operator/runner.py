"""One reconcile: real ansible-runner, with the operator's argv and in its directory layout."""

import json
import os
import random
import subprocess
import tempfile
from pathlib import Path

from api import GROUP

INVENTORY = "localhost ansible_connection=local ansible_python_interpreter=/usr/bin/python3\n"
KUBECONFIG = """
current-context: proxy
contexts: [{name: proxy, context: {cluster: proxy, user: proxy}}]
clusters: [{name: proxy, cluster: {server: "http://localhost:8888"}}]
users: [{name: proxy, user: {username: owner, password: unused}}]
"""


def mark_unsafe(value):
    if isinstance(value, dict):
        return {key: mark_unsafe(item) for key, item in value.items()}
    if isinstance(value, list):
        return [mark_unsafe(item) for item in value]
    return {"__ansible_unsafe": value} if isinstance(value, str) else value


def variables(resource, meta):
    key = f"_{GROUP}_{resource['kind'].lower()}".replace(".", "_")
    given = {**resource["spec"], key: resource, f"{key}_spec": resource["spec"]}
    # Both forms that a watches.yaml can ask for.
    return {**(mark_unsafe(given) if resource["kind"] == "Gadget" else given), "ansible_operator_meta": meta}


def outcome(artifacts):
    """Any failure that is not ignored counts, even a rescued one. None if the run was cut off."""
    events = [json.loads(path.read_text()) for path in artifacts.glob("job_events/[0-9]*.json") if "partial" not in path.name]
    if not any(event["event"] == "playbook_on_stats" for event in events):
        return None
    failed = any(event["event"] == "runner_on_failed" and not event["event_data"].get("ignore_errors") for event in events)
    return "Failed" if failed else "Successful"


def reconcile(resource):
    meta = {field: resource["metadata"].get(field, "") for field in ("namespace", "name")}
    directory = Path("/tmp/ansible-operator/runner", GROUP, "v1", resource["kind"], meta["namespace"], meta["name"])
    ident = str(random.getrandbits(63))
    for file, text in {"env/extravars": json.dumps(variables(resource, meta)), "inventory/hosts": INVENTORY}.items():
        (directory / file).parent.mkdir(parents=True, exist_ok=True)
        (directory / file).write_text(text)

    with tempfile.NamedTemporaryFile("w", prefix="kubeconfig") as kubeconfig:
        print(KUBECONFIG, file=kubeconfig, flush=True)
        subprocess.run(
            ["ansible-runner", "run", directory, "--rotate-artifacts", "20", "-p", Path("playbook.yaml").resolve(), "-i", ident],
            env={**os.environ, "K8S_AUTH_KUBECONFIG": kubeconfig.name, "KUBECONFIG": kubeconfig.name},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    artifacts, latest = directory / "artifacts" / ident, directory / "artifacts" / "latest"
    if artifacts.exists():
        latest.unlink(missing_ok=True)
        latest.symlink_to(artifacts)
    return outcome(artifacts)
