"""HTTP over kept-alive loopback connections, at a tenth of the cost of a full client."""

import asyncio

import httptools

_REQUEST = (
    b"%s /api/v1%s HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer %s\r\n"
    b"Content-Type: application/json\r\n%sContent-Length: %d\r\n\r\n%s"
)


class Connections:
    """One caller's connections. A request takes an idle one, or opens another."""

    def __init__(self, port, token):
        self._port = port
        self._token = token.encode()
        self._idle = []

    def send(self, method, path, body, then, headers=b""):
        """Calls `then(status, body)`, with status 0 if there was no answer. The result can be `abort`ed."""
        line = self._idle.pop() if self._idle else _Line(self._port, self._idle)
        line.send(_REQUEST % (method, path, self._token, headers, len(body), body), then)
        return line

    async def ask(self, method, path, body=b"", headers=b""):
        answer = asyncio.get_running_loop().create_future()
        self.send(method, path, body, lambda *reply: answer.done() or answer.set_result(reply), headers)
        return await answer


class _Line(asyncio.Protocol):
    def __init__(self, port, idle):
        self._idle = idle
        self._parser = httptools.HttpResponseParser(self)
        self._transport = self._then = self._request = None
        self._chunks = []
        self._opening = asyncio.ensure_future(self._open(port))

    async def _open(self, port):
        try:
            await asyncio.get_running_loop().create_connection(lambda: self, "127.0.0.1", port)
        except OSError:
            self._finish(0)

    def send(self, request, then):
        self._request, self._then = request, then
        if self._transport:
            self._transport.write(request)

    def abort(self):
        self._opening.cancel()
        if self._transport:
            self._transport.abort()
        self._finish(0)

    def connection_made(self, transport):
        self._transport = transport
        transport.write(self._request)

    def connection_lost(self, _error):
        if self in self._idle:
            self._idle.remove(self)
        self._finish(0)

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_body(self, chunk):
        self._chunks.append(chunk)

    def on_message_complete(self):
        if self._parser.should_keep_alive():
            self._idle.append(self)
        self._finish(self._parser.get_status_code())

    def _finish(self, status):
        then, body = self._then, b"".join(self._chunks)
        self._then, self._chunks = None, []
        if then:
            then(status, body)
