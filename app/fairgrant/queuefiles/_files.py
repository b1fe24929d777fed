"""What both readers share: the size limit, and errors that name the file, the queue and the cause."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from fairgrant.api import limits
from fairgrant.api.fields import describe_errors
from fairgrant.api.queues import Configuration, QueueSettings

FILE_BYTES = 8 * limits.MIB

FilePath = str | os.PathLike[str]


class QueueFileError(ValueError):
    """A queue file was refused. The message names the file, the queue and the cause."""


@contextmanager
def within(place: object) -> Iterator[None]:
    """Put `place` before the message of any refusal. Nested uses read from the outside in."""
    try:
        yield
    except ValidationError as error:
        field, message = describe_errors(error.errors())[0]
        raise QueueFileError(": ".join(filter(None, (str(place), field, message)))) from None
    except ValueError as error:
        raise QueueFileError(f"{place}: {error}") from None


def read_bytes(path: FilePath) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(FILE_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}; check its path and permissions") from None
    if len(data) > FILE_BYTES:
        raise ValueError(f"is larger than the limit of {FILE_BYTES // limits.MIB} MiB for a queue file")
    return data


def build_configuration(queues: Mapping[str, Any], rest: Mapping[str, Any]) -> Configuration:
    """Check queue by queue, since pydantic's dotted locations would run a path and a setting together."""
    if len(queues) > limits.QUEUES:
        raise ValueError(f"there are more queues than the limit of {limits.QUEUES:,}; merge some")
    checked = {}
    for path, settings in queues.items():
        with within(f"queue {path}"):
            checked[path] = QueueSettings.model_validate(settings)
    return Configuration.model_validate({**rest, "queues": checked})


def plain(configuration: Configuration) -> dict[str, Any]:
    """The JSON of PUT /configuration, with just the settings that were given."""
    return configuration.model_dump(mode="json", exclude_unset=True)


def parent_of(path: str) -> str:
    """Empty for root."""
    return path.rpartition(".")[0]


def lineage(path: str) -> list[str]:
    """The paths from root down to this queue."""
    names = path.split(".")
    return [".".join(names[: depth + 1]) for depth in range(len(names))]
