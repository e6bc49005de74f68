"""lookup('healthy', MODE, SECONDS, PORT): healthy work with no module, which must not pass for a deadlock."""

import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from ansible.plugins.lookup import LookupBase


def repeat(step, seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        step()


def compute(seconds, _port):
    repeat(lambda: (sum(range(100000)), time.sleep(0.01)), seconds)


def download(seconds, port):
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.send(b"stream")
        repeat(lambda: client.recv(100), seconds)


def await_answer(seconds, port):
    """As paramiko's thread does while a silent command runs on the other side."""

    def poll():
        try:
            client.recv(1)
        except socket.timeout:
            pass

    with socket.create_connection(("127.0.0.1", port), timeout=0.1) as client:
        repeat(poll, seconds)


def child(seconds, _port):
    subprocess.check_call(["sleep", str(seconds)])


class LookupModule(LookupBase):
    def run(self, terms, variables=None, **kwargs):
        mode, seconds, port = str(terms[0]), float(terms[1]), int(terms[2])
        if mode == "linger":
            # The worker sends its result, and joins this thread as it exits.
            threading.Thread(target=threading.Event().wait, args=[seconds]).start()
        elif mode == "spin":
            repeat(lambda: sum(range(100000)), seconds)
        else:
            # The main thread sleeps on a lock meanwhile.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(globals()[mode], seconds, port).result()
        return [mode]
