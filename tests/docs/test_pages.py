import re
from typing import get_args

import pytest

from docs import generate
from fairgrant.api.sync import EndReason
from tests.compatibility import surface
from tests.docs.pages import PAGES, ROOT, tokens


def links(path):
    for child in (child for token in tokens(path) for child in token.children or ()):
        target = child.attrs.get("href") or child.attrs.get("src")
        if target and "://" not in target:
            file, _, anchor = target.partition("#")
            yield (path.parent / file).resolve() if file else path, anchor


def anchors(path):
    found = tokens(path)
    titles = [found[place + 1].content for place, each in enumerate(found) if each.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_links_and_anchors_resolve(page):
    broken = [
        f"{target.name}#{anchor}"
        for target, anchor in links(ROOT / page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {target for target, _ in links(index)} | {index, ROOT / "README.md"}
    assert not {ROOT / page for page in PAGES} - listed


def test_pages_that_the_code_names_exist():
    sources = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "app").rglob("*.py"))
    named = set(re.findall(r"docs/[\w/-]+\.md", sources))
    assert named
    assert named <= set(PAGES)


def test_every_reason_that_an_agent_gives_is_explained():
    pages = (ROOT / "docs/guides" / name for name in ("following.md", "gangs.md"))
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    assert [reason for reason in get_args(EndReason) if f"`{reason}`" not in text] == []


def test_every_code_of_why_is_explained():
    codes = re.findall(r"^why (\w+)$", surface.RECORDING.read_text(encoding="utf-8"), re.MULTILINE)
    text = (ROOT / "docs/guides/following.md").read_text(encoding="utf-8")
    assert codes
    assert [code for code in codes if f"`{code}`" not in text] == []


def test_the_reference_is_current():
    written = {path.name: path.read_text(encoding="utf-8") for path in generate.FOLDER.iterdir()}
    assert written == generate.pages(), "run `make reference`"
