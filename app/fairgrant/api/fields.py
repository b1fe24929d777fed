"""Validated field types that request bodies share."""

import re
from collections.abc import Callable
from difflib import get_close_matches
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import InitErrorDetails, PydanticCustomError, ValidationError

from fairgrant.api import limits, units
from fairgrant.api.shipping import folders

# Pydantic puts these in an error's location, for a dict's key and for the arms of `speculate`.
_NOT_FIELDS = ("[key]", "bool", "Speculation")


class Body(BaseModel):
    """A request body. A misspelt field is refused, with the nearest right name."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_fields_only(cls, data: Any) -> Any:
        known = cls.model_fields
        unknown = [key for key in data if key not in known] if isinstance(data, dict) else []
        if not unknown:
            return data
        near = get_close_matches(str(unknown[0])[:100].lower(), known, n=1)
        remedy = f"did you mean {near[0]!r}?" if near else f"the fields are {', '.join(known)}"
        error = PydanticCustomError("unknown_field", "unknown field; {remedy}", {"remedy": remedy})
        details = InitErrorDetails(type=error, loc=(ascii(unknown[0])[1:-1][:100],), input=None)
        raise ValidationError.from_exception_data(cls.__name__, [details])


def describe_errors(errors: Any) -> list[tuple[str, str]]:
    """The field and the message of pydantic's first few errors."""
    return [
        (
            ".".join(str(part) for part in error["loc"] if part not in _NOT_FIELDS),
            error["msg"].removeprefix("Value error, "),
        )
        for error in errors[:10]
    ]


def _matching(pattern: str, rule: str) -> Callable[[str], str]:
    compiled = re.compile(pattern)

    def check(text: str) -> str:
        if not compiled.fullmatch(text):
            raise ValueError(f"{text!r:.80} is not allowed; use {rule}")
        return text

    return check


def _passable(text: str) -> str:
    if "\0" in text:
        raise ValueError("a NUL character cannot be passed to a program or stored; remove it")
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise ValueError(f"{text!a:.80} is not valid UTF-8; rename it") from None
    if size > limits.ARGUMENT_BYTES:
        raise ValueError("this is longer than the 128 KiB that Linux passes to a program; use a file")
    return text


def _number_as_text(value: object) -> object:
    return str(value) if type(value) in (int, float) else value


def resource_name(name: object) -> str:
    text = str(name).strip().lower()
    if near := {"cpus": "cpu", "cores": "cpu", "gpus": "gpu", "mem": "memory", "ram": "memory"}.get(text):
        raise ValueError(f"the resource is called {near!r}, not {name!r}")
    return _matching(r"[a-z][a-z0-9_./-]{0,62}", "a letter, then letters, digits and _ . / -")(text)


def resource_map(parse: Callable[[str, object], Any]) -> Callable[[object], dict[str, Any]]:
    def check(value: object) -> dict[str, Any]:
        if not isinstance(value, dict) or len(value) > limits.RESOURCE_KINDS:
            raise ValueError(f'give up to {limits.RESOURCE_KINDS} amounts, like {{"cpu": 2, "memory": "4G"}}')
        amounts = {}
        for key, amount in value.items():
            name = resource_name(key)
            try:
                amounts[name] = parse(name, amount)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        return amounts

    return check


def _task_size(amounts: dict[str, float]) -> dict[str, float]:
    amounts = {"cpu": 1, **amounts}
    if not any(amounts.values()):
        raise ValueError("the task asks for no resource; give cpu above 0, or ask for another resource")
    if 0 < amounts.get("memory", 0) < limits.MIB:
        raise ValueError(f"memory: {amounts['memory']} bytes is too little; give a unit, like 512M or 4G")
    if amounts.get("gpu", 0) > 1 and amounts["gpu"] % 1:
        raise ValueError("gpu: an amount above 1 must be whole; ask for part of one device, or whole devices")
    return amounts


check_name = _matching(r"\w[\w.@+-]{0,127}", "up to 128 letters, digits and _ . @ + -")

Name = Annotated[str, AfterValidator(check_name)]
Names = Annotated[list[Name], Field(max_length=limits.NAMES_IN_A_LIST)]
Text = Annotated[str, BeforeValidator(_number_as_text), AfterValidator(_passable)]
Title = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_passable)]
Hash = Annotated[str, Field(pattern=f"^{folders.HASH.pattern}$")]
Id = Annotated[int, Field(ge=1, le=2**63 - 1, strict=True)]
Count = Annotated[int, Field(ge=0, le=10**9, strict=True)]
Priority = Annotated[int, Field(ge=-(10**9), le=10**9, strict=True)]
Duration = Annotated[float, BeforeValidator(units.parse_duration, json_schema_input_type=float | str)]
Amounts = Annotated[
    dict[str, int | float],
    BeforeValidator(resource_map(units.parse_amount), json_schema_input_type=dict[str, float | str]),
]
TaskSize = Annotated[Amounts, AfterValidator(_task_size)]
Labels = Annotated[
    dict[
        Annotated[str, AfterValidator(_matching(r"\w[\w./-]{0,127}", "letters, digits and _ . / -"))],
        Annotated[Title, BeforeValidator(_number_as_text)],
    ],
    Field(max_length=100),
]
Environment = Annotated[
    dict[Annotated[Text, AfterValidator(_matching(r"[^=]+", "a name without ="))], Text],
    Field(max_length=10_000),
]


_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"(?:[a-z0-9_][a-z0-9_.-]{0,252}|\[[0-9a-f:.]{2,45}\])(?::([1-9][0-9]{0,4}))?")


def _host(text: str) -> str:
    match = _HOST.fullmatch(text.strip().lower())
    if not match or int(match[1] or 0) > 65535:
        raise ValueError(f"{text!r:.80} is not a host; write it like hooks.example.org or 10.0.0.5:8000")
    return match[0]


def hosts_of(url: str) -> list[str]:
    """The entries of `webhook_hosts` that would allow this URL, the plainest first."""
    parts = urlsplit(url)
    name = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname or ""
    usual = _PORTS[parts.scheme]
    port = parts.port or usual
    return [name, f"{name}:{port}"] if port == usual else [f"{name}:{port}"]


def _webhook(url: str) -> str:
    # No more than a host and a port may precede the path, so that every parser reads the same host.
    match = re.fullmatch(r"https?://([^/?]*)[!-~]*", url, re.IGNORECASE)
    try:
        if match and match[1] == match[1].strip() and _host(match[1]) and hosts_of(url):
            return url
    except ValueError:
        pass
    raise ValueError("this is not a usable URL; write https://host/path in ASCII, with no space or user")


Webhook = Annotated[str, Field(max_length=2000), AfterValidator(_webhook)]
WebhookHost = Annotated[str, AfterValidator(_host)]
