"""A machine with accounts of its own, which exist only in a private mount namespace."""

import os
import shlex
import sys
from pathlib import Path

import fairgrant

IDS = {"ana": 61001, "ben": 61002}
LAB = 61100


def _closed_folder_above(path):
    return next((each for each in reversed(path.parents) if not each.stat().st_mode & 0o001), None)


def _show_python(stash):
    """A Python under root's home is out of other accounts' reach. Show it, and nothing else of that home."""
    wanted = {sys.base_prefix, sys.prefix, Path(fairgrant.__file__).parent, *filter(None, sys.path)}
    folders = sorted({Path(each).resolve() for each in wanted if Path(each).is_dir()})
    hidden = {folder: closed for folder in folders if (closed := _closed_folder_above(folder))}
    for number, folder in enumerate(hidden):
        yield ["mkdir", "-p", f"{stash}/{number}"]
        yield ["mount", "--bind", folder, f"{stash}/{number}"]
    for closed in set(hidden.values()):
        yield ["mount", "-t", "tmpfs", "-o", "mode=755", "none", closed]
    for number, folder in enumerate(hidden):
        yield ["mkdir", "-p", folder]
        yield ["mount", "--bind", f"{stash}/{number}", folder]


def wrapper(folder):
    """What runs a command there. ana and ben have private homes in `folder`, and ana is also in lab."""
    passwd = ["root:x:0:0::/root:/bin/sh", "toor:x:0:0::/root:/bin/sh"]
    group = ["root:x:0:", f"lab:x:{LAB}:ana"]
    for name, number in IDS.items():
        (folder / name).mkdir(mode=0o700, exist_ok=True)
        os.chown(folder / name, number, number)
        passwd.append(f"{name}:x:{number}:{number}::{folder / name}:/bin/dash")
        group.append(f"{name}:x:{number}:")
    steps = [["umask", "022"], *_show_python(folder / "stash")]
    for name, lines in (("passwd", passwd), ("group", group)):
        (folder / name).write_text("\n".join(lines) + "\n")
        (folder / name).chmod(0o644)
        steps.append(["mount", "--bind", folder / name, f"/etc/{name}"])
    script = " && ".join(shlex.join(map(str, step)) for step in steps)
    return ["unshare", "--mount", "--propagation", "private", "sh", "-c", f'{script} && exec "$@"', "sh"]
