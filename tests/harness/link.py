"""A network cable that a test can pull."""

import contextlib
import select
import socket
import socketserver
import threading
import time


class Link(socketserver.ThreadingTCPServer):
    """Forwards `url` to a loopback port. While it is cut, every connection is dropped."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self._port = port
        self._is_cut = self._is_stalled = False
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def cut(self):
        self._is_cut = True

    def stall(self):
        """Connections stay open, and what is sent arrives only once the link is mended."""
        self._is_stalled = True

    def mend(self):
        self._is_cut = self._is_stalled = False

    def close(self):
        self.cut()
        self.shutdown()
        self.server_close()

    def finish_request(self, request, client_address):
        if self._is_cut:
            return
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as upstream:
            other_end = {request: upstream, upstream: request}
            for end in other_end:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while not self._is_cut:
                for end in select.select(list(other_end), [], [], 0.05)[0]:
                    data = end.recv(1 << 16)
                    while self._is_stalled and not self._is_cut:
                        time.sleep(0.05)
                    if not data or self._is_cut:
                        return
                    other_end[end].sendall(data)
