"""The values of collectives: to and from their text, and folded into one."""

import base64
import json
import math
from collections.abc import Callable, Sequence
from typing import Any

from fairgrant.api.features import gangs
from fairgrant.client.errors import Refused

REDUCTIONS: dict[str, Callable[[Sequence[Any]], Any]] = {
    # Not `sum`, whose rounding differs between versions of Python.
    "sum": lambda values: math.fsum(values) if _are_finite_floats(values) else sum(values),
    "prod": math.prod,
    "min": lambda values: _unless_nan(min, values),
    "max": lambda values: _unless_nan(max, values),
    "mean": lambda values: REDUCTIONS["sum"](values) / len(values),
    "any": any,
    "all": all,
}


def encode(value: object) -> gangs.Value:
    encoded: gangs.Value
    if isinstance(value, bytes | bytearray | memoryview):
        encoded = {"encoding": "base64", "text": base64.b64encode(value).decode()}
    else:
        try:
            encoded = {"encoding": "json", "text": json.dumps(value, default=_plain, separators=(",", ":"))}
        except (TypeError, ValueError, RecursionError) as error:
            raise Refused(f"a value must be bytes, or what JSON can hold: {error}") from None
    if (size := gangs.size_of(encoded)) > gangs.VALUE_BYTES:
        limit = f"the limit of {gangs.VALUE_BYTES // 1024} KiB"
        raise Refused(f"a value of {size:,} bytes is past {limit}; use NCCL, Gloo or a file", "too_large")
    return encoded


def decode(value: gangs.Value) -> Any:
    return base64.b64decode(value["text"]) if value["encoding"] == "base64" else json.loads(value["text"])


def fold(reduction: str, values: Sequence[Any]) -> Any:
    """Lists and dicts are folded place by place, and in the order of ranks, so every member gets the same."""
    first = values[0]
    if all(isinstance(each, int | float) for each in values):
        return REDUCTIONS[reduction](values)
    if all(isinstance(each, list) and len(each) == len(first) for each in values):
        return [fold(reduction, column) for column in zip(*values, strict=True)]
    if all(isinstance(each, dict) and each.keys() == first.keys() for each in values):
        return {key: fold(reduction, [each[key] for each in values]) for key in first}
    raise Refused(f"allreduce takes numbers, or lists or dicts of them in one shape; it got {values!r:.200}")


def _plain(value: object) -> object:
    """NumPy's numbers and arrays, and tensors."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"{value!r:.60} is a {type(value).__name__}")
    return value.tolist()


def _are_finite_floats(values: Sequence[Any]) -> bool:
    return any(isinstance(each, float) for each in values) and math.isfinite(sum(map(abs, values)))


def _unless_nan(pick: Callable[[Sequence[Any]], Any], values: Sequence[Any]) -> Any:
    return math.nan if any(each != each for each in values) else pick(values)
