"""Where a writer's items go while a host runs."""

import math
from collections.abc import Awaitable, Iterable, Mapping, Sized
from typing import Any, Protocol

from msgspec import Struct

from headrace._errors import ChannelClosedError, InvalidMessageError, SendError
from headrace.ports import NO_HEADERS, Headers


class WriteOptions(Struct, frozen=True):
    id: str | None = None
    headers: Headers = NO_HEADERS
    delay: float | None = None
    priority: int | None = None
    trace: Headers = NO_HEADERS
    """Trace context, which is left off where it does not fit."""

    broken_keys: set[str] | None = None
    """Shared by the parts of one blocking `write_many`, so that no item overtakes a failure."""


def write_options(
    id: object, headers: object, delay: object, priority: object
) -> WriteOptions | None:
    """Check the keywords of a write. None if they ask for nothing."""
    if not (id is None or (isinstance(id, str) and id)):
        raise InvalidMessageError(f"id must be some text, got {id!r}; wrap it in str()")
    if not (delay is None or (isinstance(delay, int | float) and 0 <= delay < math.inf)):
        raise InvalidMessageError(f"delay must be a number of seconds, 0 or more, got {delay!r}")
    if not (priority is None or isinstance(priority, int)):
        raise InvalidMessageError(f"priority must be a whole number, got {priority!r}")
    if not (headers is None or isinstance(headers, Mapping)):
        raise InvalidMessageError(f"headers must be a mapping, got {type(headers).__name__}")
    for name, value in (headers or {}).items():
        if not (isinstance(name, str) and isinstance(value, str | bytes)):
            raise InvalidMessageError(
                f"header {name!r} must have a text name and a text or bytes value, "
                f"got {type(value).__name__}; wrap it in str()"
            )
    if not (id or headers or delay or priority):
        return None
    return WriteOptions(id, dict(headers or {}), delay or None, priority or None)


def may_have_more(items: Iterable[Any], taken: int) -> bool:
    """Without reading on, which would take an item from an iterator."""
    return not isinstance(items, Sized) or taken < len(items)


def raise_what_ended(stop: Exception | None, unsent: Exception | None) -> None:
    """End a `write_many`. `stop` kept it from reading on, and `unsent` names what it did read."""
    if isinstance(stop, ChannelClosedError) and isinstance(unsent, SendError):
        # A SendError would promise that all the other items went.
        stop.written = min(stop.written, unsent.failures[0].index)
        raise stop from unsent
    if stop is not None and unsent is not None:
        raise unsent from stop
    if (error := stop or unsent) is not None:
        raise error


class WriteTarget(Protocol):
    def write(self, item: Any, options: WriteOptions | None) -> Awaitable[None] | None:
        """Take an item. What it returns, if anything, must be awaited."""

    def write_many(
        self, items: Iterable[Any], options: WriteOptions | None
    ) -> Awaitable[None] | None: ...

    def try_write(self, item: Any, options: WriteOptions | None) -> bool: ...

    async def flush(self) -> None: ...
