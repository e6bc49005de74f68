"""One Kind's work queue, as controller-runtime has it: a resource is never run twice at once, and failures back off."""

import json
import threading
import time
import traceback
from http.client import HTTPException

import api
from runner import reconcile


class Controller:
    def __init__(self, path, selector, slots):
        self.path, self.selector, self.slots = path, selector, slots
        self.resources, self.failures, self.due, self.running = {}, {}, {}, set()
        self.changed = threading.Condition()

    def start(self):
        for target in [self.watch] + [self.work] * self.slots:
            threading.Thread(target=target, daemon=True).start()

    def watch(self):
        while True:
            try:
                # With no version, the API server waits for its cache to catch up, which an old etcd may never confirm.
                with api.request("GET", f"{self.path}?watch=1&resourceVersion=0&labelSelector={self.selector}") as response:
                    if response.status != 200:
                        raise HTTPException(response.read())
                    for line in response:
                        self.notice(**json.loads(line))
            except (OSError, HTTPException):
                traceback.print_exc()
            time.sleep(1)

    def notice(self, type, object):
        if type == "ERROR":
            raise HTTPException(object)
        name = object["metadata"]["name"]
        with self.changed:
            before = self.resources.pop(name, None)
            if type == "DELETED":
                self.due.pop(name, None)
                self.failures.pop(name, None)
                return
            self.resources[name] = object
            # A change of status alone starts no run.
            if not before or before["metadata"]["generation"] != object["metadata"]["generation"]:
                self.due[name] = time.monotonic()
                self.changed.notify_all()

    def take(self):
        with self.changed:
            while True:
                waiting = [(due, name) for name, due in self.due.items() if name not in self.running]
                due, name = min(waiting, default=(None, None))
                if name and due <= time.monotonic():
                    del self.due[name]
                    self.running.add(name)
                    return name, self.resources[name]
                self.changed.wait(due and due - time.monotonic())

    def work(self):
        while True:
            name, resource = self.take()
            self.report(name, reason="Running")
            outcome = reconcile(resource)
            print(json.dumps({"kind": resource["kind"], "name": name, "outcome": outcome}), flush=True)
            # A run with no stats event leaves the resource at Running.
            if outcome:
                self.report(name, reason=outcome)
            with self.changed:
                self.running.remove(name)
                failures = self.failures.pop(name, 0)
                if outcome != "Successful" and name in self.resources:
                    self.failures[name] = failures + 1
                    self.due.setdefault(name, time.monotonic() + min(0.005 * 2**failures, 1000))
                self.changed.notify_all()

    def report(self, name, reason):
        status = {"conditions": [{"type": "Running", "status": "True", "reason": reason}]}
        api.request("PATCH", f"{self.path}/{name}/status", json.dumps({"status": status}), "application/merge-patch+json").close()
