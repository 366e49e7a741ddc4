"""From a delivery to entries. A message that cannot be decoded becomes one bad entry."""

from collections.abc import Callable, Hashable
from typing import Any

from headrace._checks import key_of
from headrace._engine.entry import Entry
from headrace._errors import DecodeError
from headrace.ports import Delivery, Ordering
from headrace.ports._codec import Codec

_ENVELOPES = (
    ("an SNS", "sns", (b'"TopicArn"', b'"Message"')),
    ("an EventBridge", "eventbridge", (b'"detail-type"', b'"detail"')),
)


def broker_key(message: Delivery) -> Hashable:
    """The key by which an ordered transport keeps a message in order."""
    # A tuple, so that no key can equal it.
    return (message.partition,) if message.key is None else message.key


class Decoder:
    def __init__(
        self, codec: Codec[Any], key: Callable[[Any], str] | None, ordering: Ordering
    ) -> None:
        self._decode = codec.decode
        self._ordered = ordering is not Ordering.NONE
        self._key = None if self._ordered else key

    def entries(self, message: Delivery, ticket: object) -> list[Entry]:
        key = broker_key(message) if self._ordered else None
        error = message.error
        if error is None:
            try:
                items = self._decode(message.body, message.headers)
                if self._key is not None:
                    return [
                        Entry(item, message, key_of(self._key, item), None, position, ticket)
                        for position, item in enumerate(items)
                    ]
                if len(items) == 1:
                    return [Entry(items[0], message, key, key, 0, ticket)]
                return [
                    Entry(item, message, key, key, position, ticket)
                    for position, item in enumerate(items)
                ]
            except Exception as raised:
                error = _explain(raised, message)
        else:
            # The adapter's frames may hold the delivery, and no cycle through one is collected.
            error.__traceback__ = error.__context__ = error.__cause__ = None
        return [Entry(None, message, key, key, 0, ticket, undecodable=error, alone=True)]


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
