"""Calls, values and exceptions as bytes. Each is pickled apart, so that a bad one spoils no other."""

import io
import pickle
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle

from fairgrant.client.errors import FairgrantError, WorkerLost
from fairgrant.client.executor import wire

Arguments = bytes | tuple[tuple[Any, ...], dict[str, Any]]

_PLAIN = frozenset({type(None), bool, int, float, str, bytes})
_SENT_CLASSES: WeakValueDictionary[int, type] = WeakValueDictionary()


class RemoteTraceback(Exception):
    """Shown as the cause of an exception that a worker raised."""


def main_globals() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


class _MainGlobals:
    def __reduce__(self) -> tuple[Any, ...]:
        return main_globals, ()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    reduce: Callable[[object], Any] | None = None

    def reducer_override(self, value: object) -> Any:
        if self.reduce and (reduced := self.reduce(value)) is not NotImplemented:
            return reduced
        if isinstance(value, type):
            _SENT_CLASSES[id(value)] = value
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    """When a class comes back, cloudpickle would give it the worker's methods, with stale globals."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if (module, name) != ("cloudpickle.cloudpickle", "_class_setstate"):
            return found
        return lambda kind, state: kind if id(kind) in _SENT_CLASSES else found(kind, state)


def dump(value: object, reduce: Callable[[object], Any] | None = None) -> bytes:
    """For a worker. Functions from `__main__` share their globals there, as they do here.

    `reduce` sees objects first, as a pickler's `reducer_override` does.
    """
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.reduce = reduce
    # Left alone, cloudpickle gives each its own, and no call would see what the initializer had set.
    pickler.globals_ref[id(main_globals())] = _MainGlobals()
    pickler.dump(value)
    return file.getvalue()


def dump_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
    is_plain = not kwargs and _PLAIN.issuperset(map(type, args))
    return pickle.dumps((args, kwargs), 5) if is_plain else dump((args, kwargs))


def freeze(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """As they are now. Those that cannot be pickled fail later, when their call is sent."""
    try:
        return dump_arguments(args, kwargs)
    except Exception:
        return args, kwargs


def value_outcome(value: object) -> bytes:
    data: bytes = pickle.dumps(value, 5) if type(value) in _PLAIN else cloudpickle.dumps(value)
    return wire.VALUE + data


def error_outcome(error: BaseException, place: str) -> bytes:
    """The exception if it can travel, and its text in any case."""
    frames = error.__traceback__ and error.__traceback__.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    summary = "".join(traceback.format_exception_only(error)).strip()
    data = b""
    for form in (error, _WithoutInit(error)):
        with suppress(Exception):
            attempt = cloudpickle.dumps(form)
            if str(pickle.loads(attempt)) == str(error) or form is not error:
                data = attempt
                break
    return wire.ERROR + pickle.dumps((data, summary, f"in {place}\n{text}"))


class _WithoutInit:
    """Pickle calls an exception's class with its `args`, which is wrong for most that define `__init__`."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self._error), self._error.args), vars(self._error)


def _rebuild(kind: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    return error


def load_outcome(outcome: bytes) -> tuple[Any, BaseException | None]:
    kind, data = outcome[:1], memoryview(outcome)[1:]
    if kind == wire.CRASH:
        return None, WorkerLost(str(data, "utf-8"), "crashed")
    if kind == wire.ERROR:
        return None, _load_error(*pickle.loads(data))
    try:
        file = io.BytesIO(outcome)
        file.seek(1)
        return _Unpickler(file).load(), None
    except BaseException as error:
        error.add_note("The call ran, but its result cannot be unpickled here.")
        return None, error


def _load_error(data: bytes, summary: str, text: str) -> BaseException:
    error: object = None
    with suppress(BaseException):
        error = _Unpickler(io.BytesIO(data)).load()
    if not isinstance(error, BaseException):
        detail = f"the call raised an exception that cannot be pickled: {summary}"
        error = FairgrantError(detail, "unpicklable")
    # Not by assignment, which a frozen dataclass forbids.
    object.__setattr__(error, "__cause__", RemoteTraceback(text))
    return error
