"""Telling a Slurm script from a program on the command line."""

import os
import re
import shutil

from fairgrant.cli.shared.output import note
from fairgrant.client.errors import Refused

_HEAD_BYTES = 64 * 1024
_SUFFIXES = (".sh", ".slurm", ".sbatch")


def is_script(word: str, *, after_dashes: bool, has_sbatch_options: bool) -> bool:
    """Whether a command's first word names a script to capture, and not a program for the node to find."""
    head = _head(word)
    has_directives = not head.startswith(b"\x7fELF") and re.search(rb"[\r\n]#SBATCH", b"\n" + head)
    if after_dashes:
        if has_sbatch_options:
            raise Refused("--sbatch: this is for a script, but a program follows --; drop the --")
        if has_directives:
            note(
                f"After --, {word} is a program, and its #SBATCH lines are not read. Drop the -- to use them."
            )
        return False
    if has_directives or has_sbatch_options:
        return True
    if shutil.which(word):
        return False
    # Such a name would only fail later, on the node.
    return b"#!" in head[:5] or (word.endswith(_SUFFIXES) and ("/" not in word or bool(head)))


def _head(path: str) -> bytes:
    if not os.path.isfile(path):
        return b""
    try:
        with open(path, "rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError:
        return b""
