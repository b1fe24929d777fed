"""A program in a terminal of its own, which a test types into."""

import contextlib
import os
import pty
import re
import select
import subprocess
import termios

from tests.harness import wait_until

_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Keyboard:
    def __init__(self, command, env, cwd=None, size=(24, 100)):
        self.master, slave = pty.openpty()
        termios.tcsetwinsize(slave, size)
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, command)],
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env={**env, "TERM": "xterm"},
            cwd=cwd,
        )
        os.close(slave)
        self.raw = b""

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        if kind:
            print(self.text[-3000:])
        self.process.kill()
        self.process.wait()
        os.close(self.master)

    @property
    def text(self):
        """What has been written since the last `type`, without escape codes."""
        with contextlib.suppress(OSError):
            while select.select([self.master], [], [], 0)[0]:
                self.raw += os.read(self.master, 1 << 16)
        return _CODES.sub("", self.raw.decode(errors="replace"))

    def type(self, keys):
        _ = self.text
        self.raw = b""
        os.write(self.master, keys.encode())

    def expect(self, pattern):
        return wait_until(lambda: re.search(pattern, self.text), f"the terminal to show {pattern!r}")

    def wait(self):
        wait_until(lambda: (self.text, self.process.poll())[1] is not None, "the program to end")
        return self.process.returncode

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self.master)[3] & termios.ECHO)
