"""Writes docs/reference/ from the commands, routes, models and public modules. Run by `make reference`."""

import importlib
import inspect
import json
import re
from pathlib import Path

import click
from fastapi.openapi.utils import get_openapi

from fairgrant.api.jobs import JobSpec, StageSpec
from fairgrant.api.queues import Configuration, PlacementRule, QueueSettings
from fairgrant.api.stages import Script, Speculation, StageFields
from fairgrant.cli import main
from fairgrant.serve import ROUTES
from tests.compatibility.surface import HANDED_OUT, MODULES

FOLDER = Path(__file__).with_name("reference")
_SHARES_OPTIONS = {"fairgrant run": ["submit"], "fairgrant up": ["server", "agent"]}


def pages():
    """Each page's text, by its file's name."""
    parts = {"commands.md": commands(), "routes.md": routes(), "fields.md": fields(), "python.md": python()}
    notice = "<!-- Made from the code by `make reference`. Do not edit. -->"
    return {name: "\n\n".join([notice, *each]) + "\n" for name, each in parts.items()}


def _table(heading, rows):
    cells = [heading, ["---"] * len(heading), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in cells)


def _prose(text):
    """One line, in which a `*` outside code stays a `*`."""
    return re.sub(r"(`[^`]*`)|\*", lambda found: found[1] or r"\*", " ".join((text or "").split()))


def _summary(text):
    return _prose((text or "").partition("\n\n")[0])


def _names(names):
    return ", ".join(f"`{name}`" for name in names)


def commands():
    yield "# Commands"
    yield (
        "`fairgrant COMMAND --help` adds an example. "
        "Commands that [talk to a server](../start/connecting.md) take `--url`, which is left out here."
    )
    described = {}
    for path, command in _commands(main, "fairgrant"):
        context = click.Context(command)
        usage = " ".join(piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]")
        yield f"## {path}"
        yield f"`{f'{path} {usage}'.strip()}`: {_summary(inspect.cleandoc(command.help))}"
        rows = _options(command, context)
        described[path] = rows
        for other in (f"fairgrant {name}" for name in _SHARES_OPTIONS.get(path, ())):
            lacking = [names for names, _ in described[other] if names not in dict(described[path])]
            but = f", but not {', '.join(lacking)}" if lacking else ""
            yield f"It takes the options of [`{other}`](#{other.replace(' ', '-')}){but}."
            rows = [row for row in rows if row not in described[other]]
        if rows:
            yield _table(["Option", ""], rows)


def _commands(group, path):
    # `submit` goes first, since `run` shares its options.
    for name in sorted(group.list_commands(None), key=lambda name: (name != "submit", name)):
        command = group.get_command(None, name)
        if not command.hidden:
            yield f"{path} {name}", command
            if isinstance(command, click.Group):
                yield from _commands(command, f"{path} {name}")


def _options(command, context):
    rows = []
    for option in command.params:
        if not isinstance(option, click.Option) or option.hidden:
            continue
        if "--url" in option.opts and command.name != "agent":
            continue
        names, text = option.get_help_record(context)
        if option.envvar and option.envvar not in text:
            text += f" Also `{option.envvar}`."
        rows.append((f"`{names}`", _prose(text)))
    return rows


def routes():
    yield "# Routes"
    yield (
        "All but `/metrics` are under `/api/v1`. [The guide](../guides/rest.md) has paging and errors, and "
        "a running server describes every parameter and reply at `/docs`. Required fields are in bold."
    )
    document = get_openapi(title="Fairgrant", version="1", routes=ROUTES)
    sections = {}
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"`{method.upper()} {path.removeprefix('/api/v1')}`"
            query = [each["name"] for each in operation.get("parameters", ()) if each["in"] == "query"]
            query = [name for name in query if name not in ("limit", "cursor")]
            row = [route, _prose(operation.get("description")), _names(query), _body(operation, document)]
            sections.setdefault(operation.get("tags", ["other"])[0], []).append(row)
    for tag, rows in sorted(sections.items()):
        yield f"## {tag.capitalize()}"
        yield _table(["Route", "", "Query", "Body"], rows)


def _body(operation, document):
    content = operation.get("requestBody", {}).get("content", {})
    if not content:
        return ""
    schema = content.get("application/json", {}).get("schema", {})
    schema = schema.get("anyOf", [schema])[0]
    name = schema.get("$ref", "").rpartition("/")[2]
    if name in ("JobSpec", "QueueSettings"):
        return "[A job](fields.md#a-job)" if name == "JobSpec" else "[A queue](fields.md#a-queue)"
    schema = document["components"]["schemas"].get(name, schema)
    required = schema.get("required", ())
    listed = [f"**`{each}`**" if each in required else f"`{each}`" for each in schema.get("properties", ())]
    return ", ".join(listed) or ("As for `PUT`" if "application/json" in content else _names(content))


def fields():
    yield "# Fields of jobs and queues"
    yield (
        "The names are the same in job files, queue files, Python and REST. Sizes are binary: `4G`, `4GB`, "
        "`4Gi` and `4 GiB` agree. Durations are seconds, or read `90s`, `1h30m`, `2d` or `01:30:00`."
    )
    for title, lead, model, base in [
        (
            "A job",
            "One with a single stage also takes [that stage's fields](#a-stage).",
            JobSpec,
            StageFields,
        ),
        ("A stage", "[Jobs](../guides/jobs.md) explains these.", StageSpec, None),
        (
            "Speculation",
            "The value of `speculate`, for which `true` gives these defaults.",
            Speculation,
            None,
        ),
        ("A Slurm script", "The value of `script`, for which a string gives `text`.", Script, None),
        ("A queue", "[Sharing the cluster](../cluster/queues.md) explains these.", QueueSettings, None),
        ("A configuration", "The top of a [queue file](../cluster/queues.md).", Configuration, None),
        ("A placement rule", "An entry of `placement`.", PlacementRule, None),
    ]:
        yield from (f"## {title}", lead)
        rows = [
            [f"`{name}`", _default(field), _prose(field.description)]
            for name, field in model.model_fields.items()
            if not (base and name in base.model_fields)
        ]
        yield _table(["Field", "Default", ""], rows)


def _default(field):
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    return "" if value in (None, "", [], {}) else f"`{json.dumps(value)}`"


def python():
    yield "# Python names"
    yield (
        "These modules are public, and no others. [The guide](../guides/python.md) shows them in use, and "
        "`help()` adds the types. `fairgrant.replies` has the types of the dictionaries that calls return."
    )
    for module in (importlib.import_module(name) for name in MODULES if name != "fairgrant.replies"):
        yield f"## {module.__name__}"
        values = {name: getattr(module, name) for name in sorted(module.__all__)}
        if functions := [_member(name, each) for name, each in values.items() if inspect.isfunction(each)]:
            yield _table(["Function", ""], functions)
        for name, kind in values.items():
            if inspect.isclass(kind):
                yield from _class(name, kind)


def _class(name, kind):
    own = [each for each in kind.__mro__ if each.__module__.startswith("fairgrant")]
    is_made = name not in HANDED_OUT and "__init__" in vars(kind)
    call = f"`{name}{_signature(kind.__init__)}`: " if is_made else ""
    yield from (f"### {name}", call + _summary(inspect.getdoc(kind)))
    members = {key: value for each in reversed(own) for key, value in vars(each).items() if key[0] != "_"}
    rows = [
        _member(key, value)
        for key, value in sorted(members.items())
        if inspect.isfunction(value) or isinstance(value, property)
    ]
    if rows:
        yield _table(["Member", ""], rows)


def _member(name, value):
    return [f"`{name}{_signature(value) if callable(value) else ''}`", _summary(value.__doc__)]


def _signature(function):
    def plain(each):
        # Other defaults are sentinels, or differ between machines.
        is_shown = each.default in (each.empty, None) or isinstance(each.default, int | float | str | tuple)
        return each.replace(annotation=each.empty, default=each.default if is_shown else ...)

    parameters = [
        plain(each) for each in inspect.signature(function).parameters.values() if each.name != "self"
    ]
    return str(inspect.Signature(parameters)).replace("=Ellipsis", "=...")


if __name__ == "__main__":
    for name, text in pages().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
