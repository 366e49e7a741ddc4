"""The port for sending."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol, runtime_checkable

from msgspec import Struct

from headrace.ports._messages import Outcome, Outgoing


class SendFeatures(Struct, frozen=True, kw_only=True):
    """The write options that a transport supports.

    If a write uses any other, core raises `UnsupportedError`.
    """

    id: bool = False
    """Whether a message can carry an id that the writer chose."""

    headers: bool | frozenset[str] = False
    """True if a message can carry any headers, False if none, or the set of names allowed."""

    delay: bool = False
    """Whether the broker can delay the delivery of a message."""

    priority: bool = False
    """Whether the broker can deliver messages in order of priority."""

    tombstones: bool = False
    """Whether the broker accepts a message with no body."""

    default_key: str | None = None
    """The key that core gives to a message that has none. Set it if the broker requires a key."""

    waits_for_room: bool = False
    """True if `send` may wait until consumers make room in a full queue.

    Even then, it must not wait with a message whose `from_handler` is true.
    """


class SendLimits(Struct, frozen=True, kw_only=True):
    """The limits on calls of `Sender.send`. Core measures bytes with `Sender.size_of`."""

    max_messages: int
    """The most messages in one call."""

    max_bytes: int
    """The most bytes in one call, over all its messages."""

    max_message_bytes: int
    """The most bytes in one message. Core refuses a larger one with `InvalidMessageError`."""

    max_per_key: int | None = None
    """The most messages with the same key in one call, or None if the broker keeps no order.

    When it is set, core never has the same key in two calls at once. Use 1 if the broker can refuse
    one message of a call and accept a later one, since that would reorder the key.
    """

    max_calls: int = 1
    """How many calls may run at once."""


class Sender(Protocol):
    """An open connection for sending messages."""

    @property
    def limits(self) -> SendLimits:
        """The limits that core must keep to when it calls `send`."""

    def size_of(self, message: Outgoing) -> int:
        """Return the size of the message in bytes, as the broker counts it against its limits."""

    async def send(self, batch: Sequence[Outgoing]) -> Sequence[Outcome]:
        """Send the messages in one request, and return one outcome for each, in order.

        Report success only for a message that the broker accepted. If the whole call fails, raise
        `TransportError`. Core has already made sure that the batch fits `limits`, and that
        `Producer.check` accepted each message.

        After a `retryable` failure, core sends the message again, with backoff. It uses this same
        sender, so the sender must reconnect by itself. Every call must have a time limit, unless
        the transport's `features` set `waits_for_room`.
        """


@runtime_checkable
class Producer(Protocol):
    """A transport that can be written to. Its constructor must do no I/O."""

    @property
    def features(self) -> SendFeatures:
        """The write options that this transport supports."""

    def check(self, message: Outgoing) -> None:
        """Raise `InvalidMessageError` if the broker would refuse this message. Does no I/O.

        There is no need to check `features` or sizes here. Core checks `features` before this call,
        and the size limits after it.
        """

    def open_sender(self) -> AbstractAsyncContextManager[Sender]:
        """Return a context manager that connects, on the running loop, and yields a sender.

        Raise `ConfigurationError` with the code HR019 if the destination does not exist, or HR014
        if a setting is missing. Raise `TransportError` if the broker cannot be reached.
        """
