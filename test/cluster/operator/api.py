"""The operator's way to the API server, the proxy that it offers to modules, and its probe."""

import os
import ssl
import threading
from http.client import HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

GROUP = "test.example.com"
BASE = f"/apis/{GROUP}/v1"
ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
TLS = ssl.create_default_context(cafile=ACCOUNT / "ca.crt")


def request(method, path, body=None, content_type="application/json"):
    server = HTTPSConnection(os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"], context=TLS)
    headers = {"Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}", "Content-Type": content_type}
    server.request(method, path, body, {**headers, "Connection": "close"})
    return server.getresponse()


class Handler(BaseHTTPRequestHandler):
    # A module keeps its connection, as it does to the real proxy.
    protocol_version = "HTTP/1.1"

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Probe(Handler):
    def do_GET(self):
        self.answer(200, b"{}")


class Proxy(Handler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with request(self.command, self.path, body, self.headers.get("Content-Type", "application/json")) as response:
            self.answer(response.status, response.read())

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET


def serve():
    for address, handler in ((("127.0.0.1", 8888), Proxy), (("", 6789), Probe)):
        threading.Thread(target=ThreadingHTTPServer(address, handler).serve_forever, daemon=True).start()
