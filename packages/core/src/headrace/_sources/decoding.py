"""From a delivery to entries. A message that cannot be decoded becomes one bad entry."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

from headrace._checks import key_of
from headrace._engine.entry import Entry
from headrace._errors import DecodeError, TransportError
from headrace._sources.deliveries import alone_from
from headrace.ports import Delivery, Ordering
from headrace.ports._codec import Codec

_ENVELOPES = (
    ("an SNS", "sns", (b'"TopicArn"', b'"Message"')),
    ("an EventBridge", "eventbridge", (b'"detail-type"', b'"detail"')),
)

STRIKES = 5
"""How often a message may raise an outage's error while another decodes, until it is blamed."""


class CodecUnavailable(Exception):
    """The codec failed in a way that says nothing of the message."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def broker_key(message: Delivery) -> Hashable:
    """The key by which an ordered transport keeps a message in order."""
    # A tuple, so that no key can equal it.
    return (message.partition,) if message.key is None else message.key


class Decoder:
    def __init__(
        self,
        codec: Codec[Any],
        key: Callable[[Any], str] | None,
        ordering: Ordering,
        max_deliveries: int | None = None,
    ) -> None:
        self._decode = codec.decode
        self._ordered = ordering is not Ordering.NONE
        self._key = None if self._ordered else key
        self._alone_from = alone_from(max_deliveries)

    def entries(self, message: Delivery, ticket: object) -> list[Entry]:
        """Raises only `CodecUnavailable`."""
        if (error := message.error) is not None:
            # The adapter's frames may hold the delivery, and no cycle through one is collected.
            error.__traceback__ = error.__context__ = error.__cause__ = None
            return [self.undecodable(message, ticket, error)]
        key = (message.key or broker_key(message)) if self._ordered else None  # spares a call
        try:
            items = self._decode(message.body, message.headers)
            if self._key is not None:
                entries = [
                    Entry(item, message, key_of(self._key, item), None, position, ticket)
                    for position, item in enumerate(items)
                ]
            elif len(items) == 1:
                entries = [Entry(items[0], message, key, key, 0, ticket)]
            else:
                entries = [
                    Entry(item, message, key, key, position, ticket)
                    for position, item in enumerate(items)
                ]
        except Exception as raised:
            if _is_outage(raised):
                raise CodecUnavailable(raised) from None
            return [self.undecodable(message, ticket, raised)]
        if message.attempt >= self._alone_from:
            for entry in entries:
                entry.alone = True
        return entries

    def again(self, entry: Entry) -> list[Entry] | None:
        """The entries of a message that was blamed for an outage's error, if it decodes now."""
        if entry.undecodable is not None and _is_outage(entry.undecodable.__cause__):
            with suppress(CodecUnavailable):
                return self.entries(entry.message, entry.ticket)
        return None

    def decodes(self, message: Delivery) -> bool:
        try:
            self._decode(message.body, message.headers)
        except Exception:
            return False
        return message.error is None

    def stand_in(self, message: Delivery, ticket: object) -> Entry:
        """The entry of a message that gave no item. It never reaches the handler."""
        key = broker_key(message) if self._ordered else None
        return Entry(None, message, key, key, 0, ticket, alone=True)

    def undecodable(self, message: Delivery, ticket: object, error: Exception) -> Entry:
        entry = self.stand_in(message, ticket)
        entry.undecodable = error if error is message.error else _explain(error, message)
        return entry


def _is_outage(error: BaseException | None) -> bool:
    if isinstance(error, TransportError):
        return error.retryable
    return isinstance(error, ConnectionError | TimeoutError | MemoryError)


def _explain(error: Exception, message: Delivery) -> DecodeError:
    reason = str(error) if isinstance(error, DecodeError) else f"{type(error).__name__}: {error}"
    body = message.body or b""
    for name, option, marks in _ENVELOPES:
        if body.startswith(b"{") and all(mark in body for mark in marks):
            reason += f'; it looks like {name} envelope, which unwrap="{option}" takes off'
            break
    explained = DecodeError(f"message {message.id!r} cannot be decoded: {reason}")
    if not isinstance(error, DecodeError):
        explained.__cause__ = error
    return explained
