"""The codec for what a CloudWatch Logs subscription writes to a stream."""

import copy
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta, Struct

from headrace import Gzip, InvalidMessageError, Json
from headrace.ports import NO_HEADERS, Headers

_Name = Annotated[str, Meta(max_length=512)]  # AWS's limit; it is copied into every item


class _Event(Struct):
    id: str
    timestamp: int
    message: str


class _Bundle(Struct, rename="camel"):
    message_type: Literal["DATA_MESSAGE", "CONTROL_MESSAGE"]
    owner: _Name
    log_group: _Name
    log_stream: _Name
    log_events: list[_Event]


class _Item(Struct):
    """What an item type may take its fields from."""

    message: str
    id: str = ""
    timestamp: int = 0
    log_group: str = ""
    log_stream: str = ""
    owner: str = ""


class CloudWatchLogs:
    """A codec for the records that a CloudWatch Logs subscription writes to a stream.

    It makes one item for each log event, and skips the test records that CloudWatch sends to check
    that the stream is reachable.

    If the item type is `str` or `bytes`, the item is the event's message. Any other type can
    declare any of the fields `message`, `id`, `timestamp` (epoch milliseconds), `log_group`,
    `log_stream` and `owner`. A record fails to decode if it decompresses to more than `max_size`
    bytes.
    """

    def __init__(self, *, max_size: int = 16 * 2**20) -> None:
        self._bundles = Gzip(Json(_Bundle), max_size=max_size)
        self._items: Json[Any] = Json()
        self._message_only = False

    def for_type(self, item_type: Any) -> Self:
        bound = copy.copy(self)
        bound._items = Json(item_type)
        bound._message_only = item_type in (str, bytes)
        return bound

    def encode(self, item: Any) -> tuple[bytes | None, Headers]:
        """Encode the item as a record with one log event, so that a test can imitate CloudWatch."""
        body = self._items.encode(item)[0] or b""
        try:
            if self._message_only:
                flat = _Item(body.decode())
            else:
                flat = msgspec.json.decode(body, type=_Item)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InvalidMessageError(f"the item is not a log event: {error}") from None
        events = [_Event(flat.id, flat.timestamp, flat.message)]
        bundle = _Bundle("DATA_MESSAGE", flat.owner, flat.log_group, flat.log_stream, events)
        return self._bundles.encode(bundle)

    def decode(self, body: bytes | None, headers: Headers) -> Sequence[Any]:
        [bundle] = self._bundles.decode(body, headers)
        if bundle.message_type == "CONTROL_MESSAGE":
            return ()
        return [
            item
            for event in bundle.log_events
            for item in self._items.decode(self._item_body(bundle, event), NO_HEADERS)
        ]

    def _item_body(self, bundle: _Bundle, event: _Event) -> bytes:
        if self._message_only:
            return event.message.encode()
        source = bundle.log_group, bundle.log_stream, bundle.owner
        return msgspec.json.encode(_Item(event.message, event.id, event.timestamp, *source))
