"""How a route gets what it needs. Its first parameters name parts, such as `loop: Use[Loop]`."""

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, cast, get_type_hints

from fastapi import Depends, Request

Part = TypeVar("Part")
Answer = TypeVar("Answer")

if TYPE_CHECKING:
    Use = Annotated[Part, "given by the server"]
else:

    class Use:
        def __class_getitem__(cls, kind):
            async def find(request: Request):
                return request.app.state.parts[kind]

            return Annotated[kind, Depends(find)]


class Parts(dict[type, Any]):
    """The one object of each kind in a running server."""

    def add(self, *parts: object) -> None:
        self.update((type(part), part) for part in parts)

    def of(self, kind: type[Part]) -> Part:
        return cast(Part, self[kind])

    def bind(self, route: Callable[..., Answer]) -> partial[Answer]:
        """For calling a route without FastAPI."""
        return partial(route, *(self[kind] for kind in _kinds(route) if kind in self))


@cache
def _kinds(route: Callable[..., Any]) -> list[Any]:
    return list(get_type_hints(route).values())
