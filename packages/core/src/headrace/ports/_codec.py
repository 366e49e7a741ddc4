"""The port between items and bytes."""

from collections.abc import Sequence
from typing import Protocol, TypeVar, runtime_checkable

from headrace.ports._messages import Headers

T = TypeVar("T")


@runtime_checkable
class Codec(Protocol[T]):
    """Turns an item into a message, and a message into items.

    If a codec needs to know the channel's item type, give it a method `for_type(item_type)`. That
    method returns the codec to use, or raises `TypeError` if the type is not supported.
    """

    def encode(self, item: T) -> tuple[bytes | None, Headers]:
        """Return the body (None for a tombstone), and any headers that `decode` will need."""

    def decode(self, body: bytes | None, headers: Headers) -> Sequence[T]:
        """Return the items of one message. There is usually one, but there may be many or none.

        If this raises, only this message fails. Headrace logs the error's text, so the text must
        not quote the body. There is one exception: a `ConnectionError`, `TimeoutError`,
        `MemoryError` or retryable `TransportError` counts as an outage, and Headrace tries again.
        """
