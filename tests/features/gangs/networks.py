"""Network namespaces, which stand in for machines and keep frameworks' open ports off the real one."""

import contextlib
import ctypes
import os
import shutil
import subprocess

_CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


def ip(*commands, wrapper=()):
    subprocess.run([*wrapper, "ip", "-batch", "-"], input="\n".join(commands) + "\n", text=True, check=True)


@contextlib.contextmanager
def private_network():
    """Move this thread, and what it starts, to a network with only loopback. Yields whether it could."""
    with open("/proc/thread-self/ns/net") as home:
        if not shutil.which("ip") or _libc.unshare(_CLONE_NEWNET):
            yield False
            return
        try:
            ip("link set lo up")
            yield True
        finally:
            assert not _libc.setns(home.fileno(), _CLONE_NEWNET), os.strerror(ctypes.get_errno())


@contextlib.contextmanager
def other_machine(near, far):
    """A second network, wired to this thread's. Yields the wrapper that runs a command there."""
    holder = ["unshare", "--net", "sh", "-c", "echo; read line"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        wrapper = ["nsenter", f"--net=/proc/{process.pid}/ns/net"]
        suffix = "/64 {} nodad" if ":" in near else "/24 {}"
        ip(f"link add near type veth peer name far netns {process.pid}")
        ip(f"address add {near}{suffix.format('dev near')}", "link set near up")
        ip(
            f"address add {far}{suffix.format('dev far')}",
            "link set far up",
            "link set lo up",
            wrapper=wrapper,
        )
        yield wrapper
