"""Other schedulers, in an environment of their own and with no way off this machine.

The benchmark's side is `Peer`. In the peer's process, a module calls `serve` with what it can measure.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.support.measure import require

ROOT = Path(__file__).resolve().parents[2]
PINS = Path(__file__).with_name("peers.txt")
ENVIRONMENT = ROOT / "build" / "peers"

# Loopback is the only network there, and every process of the peer's ends with the first.
_ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
_LOOPBACK_UP = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def install():
    """The peers' interpreter. The first use downloads them, as does a change of pins."""
    python, stamp = ENVIRONMENT / "bin" / "python", ENVIRONMENT / "pins.txt"
    if not stamp.exists() or stamp.read_text() != PINS.read_text():
        print(f"Installing the peers into {ENVIRONMENT}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", ENVIRONMENT], check=True)
        options = ["--quiet", "--only-binary", ":all:", "--no-deps", "--requirement", PINS]
        subprocess.run([python, "-m", "pip", "install", *options], check=True)
        stamp.write_text(PINS.read_text())
    return python


class Peer:
    """Runs `python -m MODULE NAME`, which stays up between measurements. Use it in a `with` block."""

    def __init__(self, module, name, folder):
        self._name = name
        home = Path(folder) / f"home-{name}"
        home.mkdir()
        # Without this file, Ray asks cloud metadata services where it is, even with usage reports off.
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        self._log = home / "log"
        env = {
            "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin",
            "HOME": str(home),
            "PYTHONPATH": str(ROOT),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or it swaps 127.0.0.1 for a routable address
        }
        command = [*_ISOLATED, *_LOOPBACK_UP, install(), "-m", module, name]
        with self._log.open("w") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self._process = subprocess.Popen(command, env=env, cwd=home, text=True, **pipes)

    def __enter__(self):
        self._answer()
        return self

    def __exit__(self, *_):
        try:
            self._process.communicate(timeout=30)
        finally:
            self._process.kill()

    def measure(self, what, *arguments):
        print(json.dumps([what, *arguments]), file=self._process.stdin, flush=True)
        return self._answer()

    def _answer(self):
        line = self._process.stdout.readline()
        require(line, f"{self._name} to answer; it said:\n{self._log.read_text()[-2000:]}")
        return json.loads(line)


def serve(measures):
    """Answer a `Peer`. `measures` is a context manager that gives functions by name."""
    # Peers print what they like, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    with measures as functions:
        print("null", file=answers, flush=True)
        for what, *arguments in map(json.loads, sys.stdin):
            print(json.dumps(functions[what](*arguments)), file=answers, flush=True)
