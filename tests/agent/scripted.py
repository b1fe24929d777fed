"""A real agent, and a server that orders only what the test tells it to.

The real server cannot be made to double an order or to refuse a run at a chosen moment, and it hides
what crossed the wire.
"""

import base64
import contextlib
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from fairgrant.api.stages import execution_of
from tests.harness import Process, wait_until

TOKEN = "the-agent-token"
LAUNCH = {"job": 7, "stage": "main", "owner": "ana", "env": {}, "resources": {"cpu": 1}, "output_key": "key"}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self._answer(lambda body: self.server.sync(json.loads(body)))

    def do_PUT(self):
        self._answer(lambda body: self.server.push(self.path, body))

    def log_message(self, *_):
        pass

    def _answer(self, handle):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        authorised = self.headers["Authorization"] == f"Bearer {self.server.token}"
        status, reply = handle(body) if authorised else problem(401, "bad_token")
        data = json.dumps(reply).encode()
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)


def problem(status, code):
    return status, {"code": code, "detail": f"because of {code}"}


class ScriptedServer(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.folder = folder
        self.work = folder / "work"
        self.work.mkdir()
        self.state = folder / "state"
        self.token = TOKEN
        self.cluster = "first"
        self.refusal = self.log_refusal = None
        self.repeats_orders = False
        self.stale = set()
        self.requests, self.orders, self.agents = [], [], []
        self.results, self.reports, self.logs, self.launches = {}, {}, {}, {}
        self._run = self._forgotten = 0
        self.changed = threading.Condition()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def close(self):
        for agent in self.agents:
            agent.close()
        self.shutdown()
        self.server_close()

    def add_agent(self, *arguments, env=None, wrapper=(), wait=True):
        command = [sys.executable, "-m", "fairgrant", "agent", "--name", "n1", "--state", self.state]
        settings = {"FAIRGRANT_URL": self.url, "FAIRGRANT_TOKEN": TOKEN, "HOME": str(self.folder)}
        log = self.folder / f"agent-{len(self.agents)}.log"
        env = {"PATH": "/usr/bin:/bin", **settings, **(env or {})}
        self.agent = Process("agent", [*wrapper, *command, *arguments], env=env, log=log).start()
        self.agents.append(self.agent)
        if wait:
            wait_until(lambda: "joined" in self.agent.output() or not self.agent.running)
            assert self.agent.running, self.agent.output()
        return self.agent

    # What the agent calls

    def sync(self, request):
        with self.changed:
            if self.refusal:
                return self.refusal
            cluster = self.cluster
            if request["cluster"] not in (None, cluster):
                return problem(409, "other_cluster")
            if request["run"] > self._run:
                self._run, self._forgotten = request["run"], len(self.orders)
            self.requests.append(request)
            for report in request["turns"]:
                self._take(report)
            self.changed.notify_all()
            applied = max(request["applied"], self._forgotten)
            if request["hold"]:
                self.changed.wait_for(lambda: len(self.orders) > applied, 0.5)
            orders = self.orders[self._forgotten if self.repeats_orders else applied :]
            keys = {order["launch"] for order in orders if "launch" in order} - set(request["launches"])
            return self.refusal or (
                200,
                {
                    "cluster": cluster,
                    "orders": orders,
                    "through": len(self.orders),
                    "launches": {key: self.launches[key] for key in keys},
                    "stale": [each["turn"] for each in request["turns"] if each["turn"] in self.stale],
                    "hold_seconds": 0.5,
                },
            )

    def _take(self, report):
        turn = report["turn"]
        for result in report["results"]:
            self.results.setdefault(turn, {})[result["task"]] = {
                **result,
                **{stream: self._log(turn, result, stream) for stream in ("stdout", "stderr")},
            }
        if not self.is_over(turn):
            self.reports[turn] = report

    def _log(self, turn, result, stream):
        """As it stands when the result arrives, so that a result that comes too soon shows."""
        stated = result.get(stream, "")
        if isinstance(stated, str):
            return base64.b64decode(stated)
        pushed = bytes(self.logs.get((turn, result["task"], stream), b""))
        return pushed if len(pushed) == stated else f"{stated} bytes stated, {len(pushed)} pushed"

    def push(self, path, data):
        route, _, offset = path.partition("?offset=")
        turn, task, stream = route.split("/")[-3:]
        with self.changed:
            if refusal := self.refusal or self.log_refusal:
                return refusal
            log = self.logs.setdefault((int(turn), int(task), stream), bytearray())
            if int(offset) <= len(log):
                log += data[len(log) - int(offset) :]
            return 200, {"size": len(log)}

    # What the test calls

    def order(self, kind, **fields):
        with self.changed:
            self.orders.append({"kind": kind, "number": len(self.orders) + 1, **fields})
            self.changed.notify_all()
            return len(self.orders)

    def start(self, command, *, count=1, attempt=1, **fields):
        """Order a turn. A command that is a string is run by sh. Other fields go to the order or launch."""
        order = {"items": None, "gpus": [], "backlog_seconds": 60, "skip_existing": False, "account": None}
        order["publishers"] = []
        order |= {name: fields.pop(name) for name in list(order) if name in fields}
        command = ["sh", "-c", command] if isinstance(command, str) else command
        execution = execution_of({"command": command, "cwd": str(self.work), "grace": 30, **fields})
        launch = {
            **LAUNCH,
            **{name: it for name, it in fields.items() if name not in execution},
            "execution": execution,
        }
        key = next((key for key, known in self.launches.items() if known == launch), str(len(self.launches)))
        self.launches[key] = launch
        count = len(order["items"]) if order["items"] else count
        return self.order("run", launch=key, tasks=[[0, count, attempt]], **order)

    def is_over(self, turn):
        report = self.reports.get(turn)
        return bool(report and report["closed"] and "running" not in report)

    def running(self, turn):
        return self.reports.get(turn, {}).get("running", {})

    def finish(self, turn):
        wait_until(lambda: self.is_over(turn) or not self.agent.running, f"turn {turn} to end")
        assert self.is_over(turn), self.agent.output()
        return list(self.results.get(turn, {}).values())

    def run(self, command, **fields):
        (result,) = self.finish(self.start(command, **fields))
        return result

    def lines(self, name, count):
        """Wait until tasks have written so many lines to a file of the working folder."""
        path = self.work / name
        wait_until(
            lambda: path.exists() and path.read_text().count("\n") >= count, f"{count} lines in {name}"
        )
        return path.read_text().split()

    def release(self):
        (self.work / "go").touch()


# Holds a task until `release`.
WAIT = "until [ -e go ]; do sleep 0.02; done"
