"""Which paths a shipment leaves out: what Git would ignore, as amended by .fairgrantignore."""

import os
import re
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from fairgrant.api import limits
from fairgrant.api.shipping import folders
from fairgrant.client.errors import Refused

# The first has the last word, wherever it lies.
_FILES = (".fairgrantignore", ".gitignore")


class _Rule(NamedTuple):
    matches: Callable[[str], object]
    start: int  # where a path leaves the folder of the rule's file
    by_name: bool
    folders_only: bool
    ignores: bool


class IgnoreRules:
    """Ask about a folder before what it holds. Inside a repository, the files above `root` count too."""

    def __init__(self, root: str) -> None:
        here = Path(root)
        self._top = next((each for each in (here, *here.parents) if os.path.lexists(each / ".git")), here)
        self._rules: dict[str, list[list[_Rule]]] = {}
        outside = [rule for file in _files_outside_the_tree(self._top) for rule in _read(file, 0)]
        self._enter("", [[], outside])
        self._prefix = ""
        for name in here.relative_to(self._top).parts:
            if self(name, True):
                # Whoever ships an ignored folder wants what is in it.
                self._top, self._prefix = here, ""
                self._enter("", [[], outside])
                break
            self._prefix += f"{name}/"

    def __call__(self, path: str, is_folder: bool) -> bool:
        path = self._prefix + path
        parent, _, name = path.rpartition("/")
        if name == ".git":
            return True
        for rules in self._rules[parent]:
            rule = _first_match(rules, path, name, is_folder)
            if rule and rule.ignores:
                return True
            if rule:
                break
        if is_folder:
            self._enter(path, self._rules[parent])
        return False

    def _enter(self, folder: str, inherited: list[list[_Rule]]) -> None:
        start = len(folder) + 1 if folder else 0
        self._rules[folder] = [
            own + rules if (own := _read(self._top / folder / name, start)) else rules
            for name, rules in zip(_FILES, inherited, strict=True)
        ]


def _files_outside_the_tree(top: Path) -> list[Path]:
    """The repository's own ignore file, then the user's. Git knows where they are, even in a worktree."""

    def ask_git(*question: str) -> str:
        with suppress(OSError):
            done = subprocess.run(["git", *question], cwd=top, capture_output=True, stdin=subprocess.DEVNULL)
            return os.fsdecode(done.stdout).removesuffix("\n")
        return ""

    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
    return [
        top / (ask_git("rev-parse", "--git-path", "info/exclude") or ".git/info/exclude"),
        top / (ask_git("config", "--path", "core.excludesFile") or usual),
    ]


def _first_match(rules: list[_Rule], path: str, name: str, is_folder: bool) -> _Rule | None:
    for rule in rules:
        if (is_folder or not rule.folders_only) and rule.matches(
            name if rule.by_name else path[rule.start :]
        ):
            return rule
    return None


def _read(file: Path, start: int) -> list[_Rule]:
    """Last line first."""
    if not file.is_file():
        return []
    with open(folders.open_file(str(file.resolve())), "rb") as stream:
        content = stream.read(limits.IGNORE_FILE_BYTES + 1)
    if len(content) > limits.IGNORE_FILE_BYTES:
        raise Refused(f"ship: {file} is past the limit of 1 MiB; name folders, and not each file in them")
    if 0 in content:
        raise Refused(f"ship: {file} is not UTF-8 text, and may be UTF-16; save it as UTF-8")
    rules = []
    for line in re.split("[\r\n]+", content.decode("utf-8-sig", "surrogateescape")):
        line = line if line.endswith("\\ ") else line.rstrip()
        bare = line.removesuffix("/")
        # As in Git, a malformed pattern matches nothing.
        with suppress(ValueError, re.error):
            pattern = GitIgnoreSpecPattern(bare)
            if regex := pattern.regex:
                # The library's patterns also match all that lies below a match, which Git's do not.
                is_open = bare.endswith("/**") or not regex.pattern.startswith("^")
                matches = regex.search if is_open else regex.fullmatch
                rules.append(_Rule(matches, start, "/" not in bare, bare != line, bool(pattern.include)))
    return rules[::-1]
