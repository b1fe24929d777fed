"""What a worker needs to start: its command, and the client's import path and initializer."""

import os
import pickle
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable
from typing import Any

import cloudpickle

from fairgrant.client.executor import pickling, wire

# Any Python can run this far. Bytecode from another version would crash it, so nothing is loaded before.
_PROGRAM = """\
import sys
here = "%d.%d" % sys.version_info[:2]
if here != sys.argv[1]:
    sys.exit("the client has Python %s and %s is Python %s; give python= one of the client's version"
             % (sys.argv[1], sys.executable, here))
sys.path[:] = filter(None, sys.path)
from fairgrant.client.executor.worker import main
main(int(sys.argv[4]), int(sys.argv[2]), sys.argv[3])
"""


def command(python: str, worker: int) -> list[str]:
    versions = [f"{sys.version_info[0]}.{sys.version_info[1]}", str(wire.VERSION), cloudpickle.__version__]
    # Unbuffered, so that a crash loses no output.
    return [python, "-u", "-c", _PROGRAM, *versions, str(worker)]


def setup(cwd: str, initializer: Callable[..., object] | None, initargs: Iterable[Any]) -> bytes:
    arguments = pickling.dump_arguments(tuple(initargs), {})
    return pickle.dumps((_own_folders(cwd), pickling.dump(initializer or tuple), arguments))


def _own_folders(cwd: str) -> list[str]:
    """The import path less the interpreter's part. Folders in the working folder are relative to it."""
    library = sysconfig.get_path("stdlib")
    compiled = os.path.join(os.path.dirname(os.path.realpath(os.__file__)), "lib-dynload")
    theirs = {library, compiled, *site.getsitepackages(), site.getusersitepackages()}
    theirs = set(map(os.path.realpath, theirs))
    folders = [os.path.abspath(each) for each in sys.path if isinstance(each, str)]
    return [
        os.path.relpath(folder, cwd) if os.path.commonpath([folder, cwd]) == cwd else folder
        for folder in dict.fromkeys(folders)
        if os.path.exists(folder) and os.path.realpath(folder) not in theirs
    ]
