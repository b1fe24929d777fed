"""Programs keep working: REST, the command line and the Python API only ever gain."""

import sys
import types
from typing import Literal

import click
import pytest
from fastapi import FastAPI
from pydantic import create_model

from tests.compatibility import surface
from tests.conftest import missing


def test_nothing_that_was_recorded_is_gone_or_asks_for_more(request):
    if not surface.RECORDING.exists():
        missing("the public surface has not been recorded; run `make surface`")
    present = surface.current(request.getfixturevalue("cluster").url)
    assert surface.breaks(surface.read(), present, surface.announced()) == []
    # Inherited Python names differ with the interpreter's version.
    new = [line for line in present - surface.read() if not line.startswith("python ")]
    assert new == [], "what is new is not protected yet; run `make surface`"


def test_a_removal_passes_only_if_the_changelog_names_it():
    old = {"cli fairgrant run > --old", "cli fairgrant run > --old > takes a value", "error 'gone'"}
    assert surface.breaks(old, set(), {"--old"}) == ["removed: error 'gone'"]


def route(request, reply):
    app, body = FastAPI(), create_model("Body", **request)

    @app.post("/things", response_model=create_model("Thing", **reply))
    def add(body: body): ...

    return set(surface.of_rest(app.openapi()))


def verdicts(old, new):
    return {line.partition(":")[0] for line in surface.breaks(old, new)}


ONE = {"a": int}
GONE, DEMANDED, FINE = {"removed"}, {"now required"}, set()


@pytest.mark.parametrize(
    ("old", "new", "as_request", "as_reply"),
    [
        (ONE, {"a": int, "b": (int, 0)}, FINE, FINE),
        (ONE, {"a": int, "b": int}, DEMANDED, FINE),
        (ONE, {"a": int, "b": (create_model("Part", c=int) | None, None)}, FINE, FINE),
        (ONE, {}, GONE, GONE),
        (ONE, {"a": str}, GONE, GONE),
        (ONE, {"a": float}, FINE, GONE),
        (ONE, {"a": (int, 0)}, FINE, GONE),
        (ONE, {"a": int | None}, FINE, GONE),
        ({"a": (int, 0)}, ONE, DEMANDED, FINE),
        ({"a": int | None}, ONE, GONE, FINE),
        ({"a": Literal["x"]}, {"a": Literal["x", "y"]}, FINE, FINE),
        ({"a": list[Literal["x", "y"]]}, {"a": list[Literal["x"]]}, GONE, GONE),
    ],
)
def test_a_change_to_a_field_is_judged_by_its_direction(old, new, as_request, as_reply):
    assert verdicts(route(old, ONE), route(new, ONE)) == as_request
    assert verdicts(route(ONE, old), route(ONE, new)) == as_reply


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ([click.Option(["--size", "-s"], envvar="SIZE"), click.Option(["--more"])], FINE),
        ([click.Option(["--size", "-s"], envvar="SIZE"), click.Argument(["more"])], DEMANDED),
        ([click.Option(["--size", "-s"], envvar="SIZE", required=True)], DEMANDED),
        ([click.Option(["--size", "-s"], envvar="SIZE", is_flag=True)], GONE),
        ([click.Option(["--size"], envvar="SIZE")], GONE),
        ([click.Option(["--size", "-s"])], GONE),
    ],
)
def test_a_change_to_a_command(parameters, expected):
    def lines(params):
        group = click.Group(commands=[click.Command("make", params=params)])
        return set(surface.of_command("cli", group))

    assert verdicts(lines([click.Option(["--size", "-s"], envvar="SIZE")]), lines(parameters)) == expected


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("def f(self, a, b=0, c=0, *, d=0): self.x = self._y = 1", FINE),
        ("def f(self, a=0, b=0): self.x = 1\n def g(self, needed): ...", FINE),
        ("def f(self, a, b): self.x = 1", DEMANDED),
        ("def f(self, a, b=0, *, c): self.x = 1", DEMANDED),
        ("def f(self, a, c=0, b=0): self.x = 1", GONE),
        ("def f(self, a, *, b=0): self.x = 1", GONE),
        ("def f(self, z, b=0): self.x = 1", GONE),
        ("def f(self, a, b=0): self.y = 1", GONE),
        ("def g(self, a, b=0): self.x = 1", GONE),
    ],
)
def test_a_change_to_a_class(method, expected, tmp_path, monkeypatch):
    def lines(name, method):
        module, source = types.ModuleType(name), f"class Thing:\n {method}\n"
        module.__file__ = str(tmp_path / f"{name}.py")
        (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.setitem(sys.modules, name, module)
        exec(source, vars(module))
        return set(surface.of_python("Thing", module.Thing))

    assert verdicts(lines("old", "def f(self, a, b=0): self.x = 1"), lines("new", method)) == expected


def test_an_errors_code_is_kept_and_its_message_is_free(tmp_path):
    def lines(source):
        (tmp_path / "routes.py").write_text(source)
        return set(surface.of_errors(tmp_path))

    old = lines('Problem(404, "no_such_job", "it is gone")')
    assert verdicts(old, lines('Problem(404, "no_such_job", "there is none")')) == FINE
    assert verdicts(old, lines('Problem(404, "unknown_job", "it is gone")')) == GONE


def test_a_waits_code_is_kept_and_its_message_is_free():
    def lines(code, message):
        return set(surface.of_waits(f"def word(x): return {code!r} if x else 'held', {message!r}"))

    old = lines("no_room", "The nodes are busy.")
    assert verdicts(old, lines("no_room", "Every node is busy.")) == FINE
    assert verdicts(old, lines("busy", "The nodes are busy.")) == GONE


def test_recording_takes_additions_and_drops_nothing(tmp_path):
    path = tmp_path / "surface.txt"
    assert surface.record({"a"}, path) == surface.record({"a", "b", "b > c"}, path) == []
    assert surface.record({"a", "d"}, path) == ["removed: b"]
    assert surface.read(path) == {"a", "b", "b > c"}
