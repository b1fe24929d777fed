"""A receiver of webhooks, on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}/hook?key=s3cret"
        self.status, self.location, self.received = 204, "", []
        self.awake = threading.Event()
        self.awake.set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_close(self):
        self.awake.set()
        self.shutdown()
        super().server_close()

    def handle_error(self, *_):
        """A server that was killed does not read its answer."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        status, body = self.server.status, self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.received.append((self.headers, body))
        self.server.awake.wait()
        self.send_response(status)
        self.send_header("Location", self.server.location)
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *_):
        pass
