"""An allocation file as a tree of elements, and the warnings gathered while reading it."""

from collections.abc import Collection
from difflib import get_close_matches
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

DEPTH = 32
ELEMENTS = 250_000
WARNINGS = 20_000
_SUGGESTIONS = 100


class Warnings:
    """Each message once, after the names of all the places that it concerns."""

    def __init__(self) -> None:
        self._places: dict[str, dict[str, None]] = {}

    def add(self, place: str, message: str) -> None:
        self._places.setdefault(message, {})[place] = None
        if len(self._places) > WARNINGS:
            raise ValueError(f"it causes more than {WARNINGS:,} warnings; is it an allocation file?")

    def unknown(self, place: str, tag: str, known: Collection[str]) -> None:
        names = {name.lower(): name for name in known} if len(self._places) < _SUGGESTIONS else {}
        near = get_close_matches(tag[:80].lower(), names, n=1, cutoff=0.8)
        hint = f"; did you mean <{names[near[0]]}>?" if near else ""
        self.add(place, f"<{tag[:80]}> is unknown here and is skipped{hint}")

    def attributes(self, place: str, element: Element, known: Collection[str] = ()) -> None:
        for name in element.attrib:
            if name not in known:
                self.add(place, f"the attribute {name!r:.80} of <{element.tag}> is skipped")

    def lines(self) -> list[str]:
        return [
            f"{', '.join(filter(None, places))}: {message}".removeprefix(": ")
            for message, places in self._places.items()
        ]


class _BoundedBuilder(TreeBuilder):
    depth = 0
    count = 0

    def start(self, tag: str, attrs: dict[str, str], /) -> Element:
        self.depth += 1
        self.count += 1
        if self.depth > DEPTH:
            raise ValueError(f"its elements are nested deeper than the limit of {DEPTH} levels")
        if self.count > ELEMENTS:
            raise ValueError(f"it has more elements than the limit of {ELEMENTS:,}")
        return super().start(tag, attrs)

    def end(self, tag: str, /) -> Element:
        self.depth -= 1
        element = super().end(tag)
        element.tag = tag.rpartition("}")[2]
        return element


def _refuse_default_attribute(*_: object) -> None:
    raise ValueError("it declares attributes (<!ATTLIST), which expand like entities; remove the DOCTYPE")


def _refuse_namespace(_prefix: str | None, uri: str | None) -> None:
    # The parser copies the namespace into every name, so a long one expands like an entity.
    if len(uri or "") > 256:
        raise ValueError("a namespace is longer than the limit of 256 characters; remove the xmlns")


def parse(data: bytes) -> Element:
    """The <allocations> element."""
    parser = DefusedXMLParser(target=_BoundedBuilder())
    parser.parser.AttlistDeclHandler = _refuse_default_attribute
    parser.parser.StartNamespaceDeclHandler = _refuse_namespace
    # XML allows nothing before its declaration, but a pasted file often starts with a blank line.
    body = data.lstrip()
    try:
        parser.feed(body)
        top: Element = parser.close()
    except DefusedXmlException:
        raise ValueError("it declares an entity, and entities are not expanded; write the text out") from None
    except ParseError as error:
        line = error.position[0] + data.count(b"\n", 0, len(data) - len(body))
        cause = str(error).partition(": line")[0]
        raise ValueError(f"line {line}: broken XML: {cause}") from None
    except LookupError as error:
        raise ValueError(f"{error!s:.80}; save it as UTF-8") from None
    if top.tag != "allocations":
        raise ValueError(
            f"its top element is <{top.tag[:80]}>, not <allocations>; give a fair scheduler's allocation file"
        )
    return top
