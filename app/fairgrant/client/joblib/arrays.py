"""Large arrays, which workers keep, so that a search does not send its data with every fit.

An array travels whole the first time and by its digest afterwards. A worker that lacks it says so before it
runs anything, and the batch goes again with its arrays.

A writable memmap arrives read-only. A worker has only a copy, and mapping the file there instead would lose
writes too, since nodes write back whole pages over each other's.
"""

import pickle
import sys
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, SupportsIndex

import joblib

from fairgrant.api.limits import MIB
from fairgrant.client.executor import pickling

# What a worker keeps besides the arrays of its current batch.
_SPARE_BYTES = 256 * MIB


class NotHeld(Exception):
    """The worker lacks an array that the batch names."""


class Packer:
    """For one call of `Parallel`, during which no array may change. Only the Executor's sender uses it."""

    def __init__(self, least_bytes: int | None, copies: bool) -> None:
        self._least_bytes = least_bytes
        self._copies = copies
        self._digests: dict[int, tuple[weakref.ref[Any], str]] = {}
        self._sent: set[str] = set()
        self._has_memmaps = False

    def pack(self, batch: object, whole: bool) -> bytes:
        numpy = sys.modules.get("numpy")

        def reduce(value: Any) -> Any:
            if numpy is None or not isinstance(value, numpy.ndarray):
                return NotImplemented
            is_mapped = _writes_to_a_file(value, numpy.memmap)
            self._has_memmaps |= is_mapped
            is_large = self._least_bytes is not None and value.nbytes > self._least_bytes
            if not is_large or type(value) not in (numpy.ndarray, numpy.memmap) or value.dtype.hasobject:
                return (_read_only, (_Content(value),)) if is_mapped else NotImplemented
            digest = self._digest(value)
            goes_along = whole or digest not in self._sent
            self._sent.add(digest)
            content = _Content(numpy.asarray(value)) if goes_along else None
            return _held, (digest, content, self._copies and not is_mapped)

        return pickling.dump(batch, reduce)

    def explain(self, error: BaseException) -> None:
        if self._has_memmaps and "read-only" in str(error):
            error.add_note(
                "A np.memmap is read-only on the fairgrant backend, since writes could not reach its file. "
                "Return the values from the call, and store them where you call Parallel."
            )

    def _digest(self, array: Any) -> str:
        digests, key = self._digests, id(array)
        if key not in digests:
            digests[key] = weakref.ref(array, lambda _: digests.pop(key, None)), joblib.hash(array, "sha1")
        return digests[key][1]


def _writes_to_a_file(array: Any, memmap: Any) -> bool:
    """Views of a memmap need not be of its type, and copies of one are, but have no mode."""
    while array is not None and not (isinstance(array, memmap) and array.mode in ("r+", "w+")):
        array = getattr(array, "base", None)
    return array is not None


class _Content:
    """Unpickles as the array, without being one for the packer to replace."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self._array.__reduce_ex__(protocol)


class PackedBatch:
    """A batch that is packed only as it is sent, and arrives as the batch itself."""

    def __init__(self, batch: Callable[[], Any], packer: Packer, is_whole: bool = False) -> None:
        self._batch = batch
        self._packer = packer
        self._is_whole = is_whole

    def __call__(self) -> Any:
        return self._batch()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (self._packer.pack(self._batch, self._is_whole),)

    def whole(self) -> "PackedBatch":
        return PackedBatch(self._batch, self._packer, True)


# In a worker

_arrays: OrderedDict[str, Any] = OrderedDict()  # the longest unused first
_in_use: set[str] = set()


def _unpack(data: bytes) -> Any:
    _in_use.clear()
    batch = pickle.loads(data)
    spare = {digest: array.nbytes for digest, array in _arrays.items() if digest not in _in_use}
    excess = sum(spare.values()) - _SPARE_BYTES
    for digest, size in spare.items():
        if excess > 0:
            del _arrays[digest]
            excess -= size
    return batch


def _read_only(array: Any) -> Any:
    array.flags.writeable = False
    return array


def _held(digest: str, array: Any, copies: bool) -> Any:
    if array is not None:
        _arrays[digest] = _read_only(array)  # Later calls share it.
    elif digest not in _arrays:
        raise NotHeld
    _arrays.move_to_end(digest)
    _in_use.add(digest)
    return _arrays[digest].copy("K") if copies else _arrays[digest].view()
