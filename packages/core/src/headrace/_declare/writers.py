"""The writers that domain code depends on."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

from headrace.ports import Headers

T_contra = TypeVar("T_contra", contravariant=True)


class Writer(Protocol[T_contra]):
    """Writes to one channel, from the app's event loop.

    Every call raises `ChannelClosedError` while no host runs, and after `complete`.
    """

    async def write(
        self,
        item: T_contra,
        *,
        id: str | None = None,
        headers: Headers | None = None,
        delay: float | None = None,
        priority: int | None = None,
    ) -> None:
        """Return once the item is buffered, or with a transport once the broker accepted it.

        Raises `SendError` if it was not sent, and `UnsupportedError` for an option that the
        transport cannot honour. If cancelled, the item may or may not have been written.
        """

    async def write_many(self, items: Iterable[T_contra]) -> None:
        """Write items in order. `SendError.failures` names each one that was not sent.

        If the channel closes meanwhile, `ChannelClosedError.written` says how far it came.
        """

    def try_write(self, item: T_contra) -> bool:
        """Write without waiting. False if the item was not buffered.

        With a transport it joins a bounded send queue, and a later failure is raised by the next
        `flush` or at exit. From a handler, that failure fails the handler's batch instead.
        """

    async def flush(self) -> None:
        """Wait until all written so far is handled, or with a transport accepted."""

    async def complete(self) -> None:
        """Flush, and refuse later writes until the app is started again."""


class BlockingWriter(Protocol[T_contra]):
    """A `Writer` without `await`, for any thread but the event loop's own."""

    def write(
        self,
        item: T_contra,
        *,
        id: str | None = None,
        headers: Headers | None = None,
        delay: float | None = None,
        priority: int | None = None,
    ) -> None: ...

    def write_many(self, items: Iterable[T_contra]) -> None: ...

    def try_write(self, item: T_contra) -> bool: ...

    def flush(self) -> None: ...

    def complete(self) -> None: ...
