"""The public surface as a set of lines, and which changes to it would break a program.

A line is a path, such as `cli fairgrant submit > --gpu > takes a value`. Each is a promise that stays,
except `required`, which may go but may come only with a new command, function, route or schema.
"""

import ast
import importlib
import inspect
import re
from pathlib import Path
from typing import get_args

import click
import httpx
from typing_extensions import is_typeddict

import fairgrant
from fairgrant.api.sync import EndReason
from fairgrant.cli import main
from fairgrant.server import wording

RECORDING = Path(__file__).with_name("surface.txt")
_PACKAGE, _MANUAL = Path(fairgrant.__file__).parent, Path(__file__).parents[2] / "docs"
MODULES = (
    "fairgrant",
    "fairgrant.drivers",
    "fairgrant.gang",
    "fairgrant.policies",
    "fairgrant.providers",
    "fairgrant.queuefiles",
    "fairgrant.replies",
)
# Programs are handed these, so their constructors are not public.
HANDED_OUT = {
    "Command",
    "Contender",
    "Depth",
    "Driver",
    "Event",
    "Group",
    "Imported",
    "Job",
    "Member",
    "Order",
    "Request",
    "Step",
}
# Each takes a code as its second argument.
_ERRORS = {"Aborted", "FairgrantError", "Problem", "Refusal", "Refused", "Unavailable", "WorkerLost"}
REQUIRED = " > required"
_PROTOCOLS = {"__call__", "__enter__", "__exit__", "__getitem__", "__index__", "__iter__", "__len__"}


def current(server_url):
    document = httpx.get(f"{server_url}/openapi.json", timeout=60, trust_env=False).raise_for_status().json()
    lines = {
        *of_rest(document),
        *of_command("cli fairgrant", main),
        *of_errors(_PACKAGE),
        *of_waits(inspect.getsource(wording)),
        *of_tasks(),
    }
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            lines.update(of_python(f"python {module.__name__}.{name}", getattr(module, name)))
    return lines


def announced():
    """The names that the changelog shows as code."""
    return set(re.findall(r"`([^`]+)`", (_PACKAGE.parents[1] / "CHANGELOG.md").read_text(encoding="utf-8")))


def breaks(old, new, named=frozenset()):
    """A removal is accepted if its own name, the last on its line, is among those `named`."""
    gone = {line for line in old - new if not line.endswith(REQUIRED)}
    accepted = {line for line in gone if line.split()[-1].strip("'").rpartition(".")[2] in named}
    demands = {line.removesuffix(REQUIRED) for line in new - old if line.endswith(REQUIRED)}
    return [
        *(f"removed: {line}" for line in sorted(gone - accepted) if _parent(line) not in gone),
        *(f"now required: {line}" for line in sorted(demands) if _parent(line) in old),
    ]


def read(path=RECORDING):
    return set(path.read_text(encoding="utf-8").splitlines())


def record(lines, path=RECORDING):
    """Returns what the lines would break, and writes them only if that is nothing."""
    found = breaks(read(path), lines, announced()) if path.exists() else []
    if not found:
        path.write_text("".join(f"{line}\n" for line in sorted(lines)), encoding="utf-8")
    return found


def _parent(line):
    return line.rpartition(" > ")[0]


def _facts(path, **facts):
    yield path
    yield from (f"{path} > {name.replace('_', ' ')}" for name, holds in facts.items() if holds)


# REST


def of_rest(document):
    schemas = _Schemas(document)
    for url, methods in document["paths"].items():
        for method, operation in methods.items():
            path = f"rest {method.upper()} {url}"
            yield from (path, f"{path} > called {operation['operationId']}")
            if operation.get("security"):
                yield f"{path} > token{REQUIRED}"
            for parameter in operation.get("parameters", ()):
                here = f"{path} > {parameter['in']} {parameter['name']}"
                yield from _facts(here, required=parameter.get("required"))
                yield from schemas.describe(here, parameter["schema"], "request")
            if body := operation.get("requestBody"):
                yield from _facts(f"{path} > body", required=body.get("required"))
                yield from schemas.contents(f"{path} > body", body, "request")
            for status, reply in operation["responses"].items():
                yield f"{path} > {status}"
                yield from schemas.contents(f"{path} > {status}", reply, "reply")


class _Schemas:
    """A named schema is described once for requests and once for replies, since their rules differ."""

    def __init__(self, document):
        self._named = document.get("components", {}).get("schemas", {})
        self._seen = set()

    def contents(self, path, holder, side):
        for media_type, content in holder.get("content", {}).items():
            yield from self.describe(f"{path} > {media_type}", content.get("schema", {}), side)

    def describe(self, path, schema, side):
        yield path
        choices = list(self._choices(schema))
        if side == "reply":
            if all(each and each.get("type") != "null" for each in choices):
                yield f"{path} > never null"
            choices = [each for each in choices if each.get("type") != "null"]
        for each in choices:
            yield from self._one(path, each, side)

    def _choices(self, schema):
        if alternatives := schema.get("anyOf") or schema.get("oneOf"):
            for each in alternatives:
                yield from self._choices(each)
        else:
            yield schema

    def _one(self, path, schema, side):
        if name := schema.get("$ref", "").rpartition("/")[2]:
            yield f"{path} > is {name}"
            if (side, name) not in self._seen:
                self._seen.add((side, name))
                yield from self.describe(f"rest {side} {name}", self._named[name], side)
            return
        if kind := schema.get("type"):
            yield f"{path} > is {kind}"
        if (kind, side) in (("number", "request"), ("integer", "reply")):
            yield from (f"{path} > is integer", f"{path} > is number")
        for value in schema.get("enum", [schema["const"]] if "const" in schema else []):
            yield f"{path} > can be {value!r}"
        for name, field in schema.get("properties", {}).items():
            yield from self.describe(f"{path} > .{name}", field, side)
            if name in schema.get("required", ()):
                yield f"{path} > .{name}{REQUIRED if side == 'request' else ' > always there'}"
        parts = [("items", schema.get("items")), ("values", schema.get("additionalProperties"))]
        parts += [("values", each) for each in schema.get("patternProperties", {}).values()]
        parts += [(f"item {place}", each) for place, each in enumerate(schema.get("prefixItems", ()))]
        for label, part in parts:
            if isinstance(part, dict):
                yield from self.describe(f"{path} > {label}", part, side)


def of_errors(package):
    """Programs branch on codes, which no schema lists."""
    for path in package.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", None) in _ERRORS:
                for code in map(ast.unparse, node.args[1:2]):
                    if re.fullmatch("'[a-z_]+'", code):
                        yield f"error {code}"


def of_waits(source):
    """The codes of `why`, each of which is returned beside its message."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Return) and isinstance(node.value, ast.Tuple):
            first = node.value.elts[0]
            for code in (first.body, first.orelse) if isinstance(first, ast.IfExp) else (first,):
                yield f"why {ast.literal_eval(code)}"


def of_tasks():
    """The reasons that agents give for an attempt's end, and the variables that the manual promises."""
    yield from (f"reason {reason}" for reason in get_args(EndReason))
    yield from (f"variable {name}" for name in _variables(_MANUAL, "*.md") & _variables(_PACKAGE, "*.py"))


def _variables(folder, pattern):
    texts = (path.read_text(encoding="utf-8") for path in folder.rglob(pattern))
    return {name for text in texts for name in re.findall(r"FAIRGRANT_[A-Z_]*[A-Z]\b", text)}


# The command line


def of_command(path, command):
    is_group = isinstance(command, click.Group)
    yield from _facts(path, runs_alone=not is_group or command.invoke_without_command)
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for parameter in command.params:
        if parameter in arguments:
            names = [f"argument {arguments.index(parameter) + 1}"]
        elif parameter.hidden:
            continue
        else:
            names = [*parameter.opts, *parameter.secondary_opts]
        yield from (f"{path} > {name}" for name in names)
        here, is_flag = f"{path} > {names[0]}", getattr(parameter, "is_flag", False)
        yield from _facts(
            here,
            required=parameter.required,
            is_a_flag=is_flag,
            takes_a_value=not is_flag,
            repeats=parameter.multiple or parameter.nargs == -1,
        )
        yield from (f"{here} > can be {choice!r}" for choice in getattr(parameter.type, "choices", ()))
        variables = [parameter.envvar] if isinstance(parameter.envvar, str) else parameter.envvar or ()
        yield from (f"{here} > reads {name}" for name in variables)
    if is_group:
        context = click.Context(command)
        for name in command.list_commands(context):
            if not (each := command.get_command(context, name)).hidden:
                yield from of_command(f"{path} {name}", each)


# Python


def of_python(path, value):
    yield path
    if is_typeddict(value):
        yield from (f"{path} > key {key}" for key in value.__annotations__)
    elif inspect.isclass(value):
        yield from _of_class(path, value)
    elif callable(value):
        yield from _of_parameters(path, inspect.signature(value).parameters.values())


def _of_class(path, kind):
    package = kind.__module__.partition(".")[0]
    own = [each for each in kind.__mro__ if each.__module__.partition(".")[0] == package]
    for base in kind.__mro__[1:-1]:
        # A base of the package's own is public only as something to catch.
        if base not in own or issubclass(base, BaseException):
            yield f"{path} > is a {base.__name__}"
    if kind.__name__ not in HANDED_OUT and any({"__init__", "__new__"} & vars(each).keys() for each in own):
        yield from _of_parameters(path, inspect.signature(kind).parameters.values())
    names = {name for each in own for name in (*vars(each), *inspect.get_annotations(each), *_set_by(each))}
    for name in (name for name in names if not name.startswith("_") or name in _PROTOCOLS):
        here, member = f"{path} > .{name}", inspect.getattr_static(kind, name, None)
        is_method = isinstance(member, classmethod | staticmethod) or inspect.isfunction(member)
        yield from _facts(
            here,
            required=name in getattr(kind, "__abstractmethods__", ()),
            is_a_method=is_method,
            is_a_value=not is_method,
            can_be_set=isinstance(member, property) and member.fset,
        )
        if is_method and name not in _PROTOCOLS:
            parameters = list(inspect.signature(getattr(kind, name)).parameters.values())
            yield from _of_parameters(here, parameters[inspect.isfunction(member) :])


def _set_by(kind):
    """The attributes that its methods give to instances."""
    module = ast.parse(inspect.getsource(inspect.getmodule(kind)))
    definitions = [n for n in ast.walk(module) if isinstance(n, ast.ClassDef) and n.name == kind.__name__]
    for node in (node for each in definitions for node in ast.walk(each)):
        is_stored = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if is_stored and ast.unparse(node.value) == "self":
            yield node.attr


def _of_parameters(path, parameters):
    for place, each in enumerate(parameters, 1):
        required = each.default is each.empty
        if each.kind is each.VAR_POSITIONAL:
            yield f"{path} > *args"
        elif each.kind is each.VAR_KEYWORD:
            yield f"{path} > **kwargs"
        elif each.kind is each.KEYWORD_ONLY:
            yield from _facts(f"{path} > {each.name}=", required=required)
        else:
            yield from _facts(f"{path} > argument {place}", required=required)
            if each.kind is each.POSITIONAL_OR_KEYWORD:
                yield from (f"{path} > {each.name}=", f"{path} > {each.name}= > is argument {place}")
