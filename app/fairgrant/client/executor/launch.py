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
_PROGRAM = f"""\
import sys
here, there = "%d.%d" % sys.version_info[:2], "{sys.version_info[0]}.{sys.version_info[1]}"
if here != there:
    sys.exit("the client has Python %s and %s is Python %s; give python= one of the client's version"
             % (there, sys.executable, here))
sys.path[:] = filter(None, sys.path)
from fairgrant.client.executor.worker import main
main(int(sys.argv.pop()), {wire.VERSION}, "{cloudpickle.__version__}")
"""
# In a variable, so that listings of the job's commands stay short.
ENVIRONMENT = {"FAIRGRANT_WORKER": _PROGRAM}


def command(python: str, worker: int) -> list[str]:
    # Unbuffered, so that a crash loses no output.
    return [python, "-uc", 'import os; exec(os.getenv("FAIRGRANT_WORKER"))', str(worker)]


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
