"""Folders as dictionaries. A value is a file's text or bytes, None for a folder, or a Link."""

import hashlib
import os
from typing import NamedTuple


class Link(NamedTuple):
    target: str


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if value is None:
            path.mkdir()
        elif isinstance(value, Link):
            path.symlink_to(value.target)
        else:
            path.write_bytes(value.encode() if isinstance(value, str) else value)
    return folder


def read(folder):
    """Of folders, only the empty ones."""
    found = {}
    for path in folder.rglob("*"):
        name = str(path.relative_to(folder))
        if path.is_symlink():
            found[name] = Link(os.readlink(path))
        elif path.is_file():
            found[name] = path.read_text()
        elif not os.listdir(path):
            found[name] = None
    return found


def digest(content):
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def entry(path, content):
    return {"path": path, "kind": "file", "hash": digest(content), "size": len(content)}


def succeeds(job):
    assert job.wait(60).state == "succeeded", job.attempts()
    return job
