"""The manual's pages and their code blocks. docs/internals/development.md says how blocks are marked."""

import re
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in (ROOT / "docs").rglob("*.md"))]


@dataclass
class Block:
    place: str
    language: str
    text: str
    mark: str | None
    argument: str | None


@cache
def tokens(path):
    return MarkdownIt("commonmark").enable("table").parse(path.read_text(encoding="utf-8"))


def blocks(page):
    found = tokens(ROOT / page)
    for before, token in pairwise(found):
        if token.type in ("fence", "code_block"):
            mark = re.fullmatch(r"<!-- (not run|file|prints)(?:: (.+))? -->\n", before.content)
            place = f"{page}:{token.map[0] + 1}"
            yield Block(place, token.info, token.content, *(mark.groups() if mark else (None, None)))
