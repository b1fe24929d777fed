"""From a script's #SBATCH lines to sbatch's options, by the rules of getopt_long."""

import re
from collections import deque
from collections.abc import Iterator
from difflib import get_close_matches
from typing import NamedTuple

from fairgrant.api import limits
from fairgrant.api.text import tidy

# Each long name is followed by = if it needs a value, and by ? if one may be attached.
_HAS_MEANING = """
    array= chdir= cpus-per-gpu= cpus-per-task= dependency= error= exclude= export= gpus= gpus-per-node=
    gpus-per-task= gres= hold input= job-name= mem= mem-per-cpu= mem-per-gpu= mincpus= nice? no-requeue nodes=
    ntasks= ntasks-per-gpu= ntasks-per-node= open-mode= output= overcommit parsable partition= requeue time=
"""
_OTHERS = """
    account= acctg-freq= batch= bb= bbf= begin= cluster-constraint= clusters= comment= consolidate-segments
    constraint= container= container-id= contiguous core-spec= cores-per-socket= cpu-freq= deadline=
    delay-boot= distribution= exclusive? export-file= extra= extra-node-info= get-user-env? gid= gpu-bind=
    gpu-freq= gpus-per-socket= gres-flags= help hint= ignore-pbs kill-on-invalid-dep= licenses= mail-type=
    mail-user= mcs-label= mem-bind= network= no-kill? nodefile= nodelist= ntasks-per-core= ntasks-per-socket=
    oom-kill-step? oversubscribe power= prefer= priority= profile= propagate? qos= quiet reboot reservation=
    resv-ports? segment= signal= sockets-per-node= spread-job stepmgr switches= tasks-per-node= test-only
    thread-spec= threads-per-core= time-min= tmp= tres-bind= tres-per-task= uid= usage use-min-nodes verbose
    version wait wait-all-nodes= wckey= workdir= wrap=
"""
_TAKES = {word.rstrip("=?"): word[-1] * (word[-1] in "=?") for word in (_HAS_MEANING + _OTHERS).split()}
_HONOURED = [word.rstrip("=?") for word in _HAS_MEANING.split()]
_SYNONYMS = {"tasks-per-node": "ntasks-per-node", "workdir": "chdir"}
_SHORT = dict(
    pair.split(":")
    for pair in """
        A:account a:array B:extra-node-info b:begin C:constraint c:cpus-per-task D:chdir d:dependency e:error
        F:nodefile G:gpus H:hold h:help i:input J:job-name k:no-kill L:licenses M:clusters m:distribution
        N:nodes n:ntasks O:overcommit o:output p:partition Q:quiet q:qos S:core-spec s:oversubscribe t:time
        V:version v:verbose W:wait w:nodelist x:exclude
    """.split()  # noqa: SIM905
)
_PIECE = re.compile(r"""([ \t]+)|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|((?:\\.?|[^ \t"'#\\])+)|(.)""", re.S)
_MISPLACED = re.compile(r"[ \t]*#(?:SBATCH|PBS|BSUB)[ \t]+-", re.IGNORECASE)
_MOST_WORDS = 1_000
GIVEN = "the sbatch options"


class Option(NamedTuple):
    name: str  # in full
    value: str
    where: str

    def __str__(self) -> str:
        return f"--{self.name}={self.value}"[:100] if self.value else f"--{self.name}"[:100]

    @property
    def is_honoured(self) -> bool:
        return self.name in _HONOURED

    def ignored(self, why: str = "") -> str:
        return f"{self.where}: {self} is ignored{why and ': '}{why}"

    def refused(self, why: object) -> ValueError:
        return ValueError(f"{self.where}: {self}: {why}")


class _Word(NamedTuple):
    text: str
    where: str


def clean(text: str) -> str:
    """The script as it will run, whatever editor saved it."""
    if len(text) > limits.SCRIPT_BYTES or len(text.encode(errors="replace")) > limits.SCRIPT_BYTES:
        raise ValueError("this is past the limit of 1 MiB; keep its data in another file")
    if "\0" in text or re.search("[\ud800-\udfff]", text):
        raise ValueError("this is not UTF-8 text, or has a NUL in it; save it as plain UTF-8")
    text = tidy(text).lstrip()
    # Further down, a carriage return on its own may be meant.
    if "\r" in text.partition("\n")[0]:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not re.match(r"#![ \t]*\S", text):
        raise ValueError("the first line must name an interpreter, like #!/bin/bash")
    return text


def read(text: str, given: str, warnings: list[str]) -> list[Option]:
    """The script's options in order, and then those that were given beside it."""
    words: deque[_Word] = deque()
    has_begun = False
    for number, line in enumerate(text.split("\n"), 1):
        if line.startswith("#SBATCH") and not has_begun:
            _split(line.removeprefix("#SBATCH"), f"line {number}", words)
        elif _MISPLACED.match(line):
            why = "it is after the first command" if has_begun else "only #SBATCH at a line's start is read"
            warnings.append(f"line {number}: {line.strip()[:100]} is ignored: {why}")
        elif line.strip()[:1] not in ("", "#"):
            has_begun = True
    options = list(_options(words))
    for line in given.splitlines():
        _split(line, GIVEN, words)
    return [*options, *_options(words)]


def _split(line: str, where: str, words: deque[_Word]) -> None:
    word: list[str] = []
    for piece in _PIECE.finditer(line):
        if piece[5] == "#":
            break
        if piece[5]:
            raise ValueError(f"{where}: the quote {piece[5]} is never closed; close it")
        if not piece[1]:
            word.append(re.sub(r"\\(.?)", r"\1", piece[2] or piece[3] or piece[4] or ""))
        elif word:
            words.append(_Word("".join(word), where))
            word = []
        if len(words) > _MOST_WORDS:
            raise ValueError(f"{where}: the directives are past the limit of {_MOST_WORDS:,} words")
    if word:
        words.append(_Word("".join(word), where))


def _options(words: deque[_Word]) -> Iterator[Option]:
    while words:
        text, where = words.popleft()
        if text.startswith("--") and text[2:3].isalpha():
            typed, equals, value = text[2:].partition("=")
            name = _full_name(typed, where)
            if name not in _TAKES:
                if not equals and words and words[0].where == where and words[0].text[:1] != "-":
                    value = words.popleft().text
            elif equals and not _TAKES[name]:
                raise ValueError(f"{where}: --{name} takes no value; remove it")
            elif _TAKES[name] == "=" and not equals:
                value = _next_value(words, name, where)
            yield Option(_SYNONYMS.get(name, name), value, where)
        elif text.startswith("-") and text[1:2].isalpha():
            yield from _short_options(text[1:], where, words)
        elif text.lower() in (":", "hetjob", "packjob"):
            raise ValueError(f"{where}: heterogeneous jobs are not supported; write a script for each part")
        else:
            remedy = "write it like --time=30, with plain dashes and spaces, and put # before a comment"
            raise ValueError(f"{where}: {text!a:.80} is not an option; {remedy}")


def _short_options(letters: str, where: str, words: deque[_Word]) -> Iterator[Option]:
    for place, letter in enumerate(letters[:100], 1):
        if letter not in _SHORT:
            raise ValueError(f"{where}: sbatch has no option -{letter}; check it")
        name, rest = _SHORT[letter], letters[place:]
        if _TAKES[name]:
            yield Option(
                name, rest or (_next_value(words, name, where) if _TAKES[name] == "=" else ""), where
            )
            return
        yield Option(name, "", where)


def _next_value(words: deque[_Word], name: str, where: str) -> str:
    # sbatch would swallow the next line's directive.
    if not words or words[0].where != where:
        raise ValueError(f"{where}: --{name} needs a value; give one, or remove it")
    return words.popleft().text


def _full_name(typed: str, where: str) -> str:
    """One that is unknown may be a site's own or a newer Slurm's, unless it looks like a slip."""
    if not typed.isascii():
        raise ValueError(f"{where}: {'--' + typed!a:.80} is not an option; use plain dashes and spaces")
    names = [typed] if typed in _TAKES else [name for name in _TAKES if name.startswith(typed)]
    if len(names) > 1:
        raise ValueError(f"{where}: --{typed} could be --{' or --'.join(names)}; write it in full")
    if not names and (near := get_close_matches(typed[:100].lower(), [*_HONOURED, "memory"], 1, 0.8)):
        meant = near[0].replace("memory", "mem")
        raise ValueError(f"{where}: sbatch has no option --{typed:.80}; did you mean --{meant}?")
    return names[0] if names else typed
