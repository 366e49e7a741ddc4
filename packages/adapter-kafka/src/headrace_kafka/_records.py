"""Between Kafka's records and Headrace's messages."""

from collections.abc import Iterable
from typing import Any

from headrace import InvalidMessageError
from headrace.ports import ID_HEADER, NO_HEADERS, Delivery, Headers, Outgoing

# A key may be any bytes. This gives each its own text, which encodes to the same bytes again.
_KEY_ERRORS = "surrogateescape"

# The most that the record format adds, in lengths, offsets and timestamps.
BATCH_OVERHEAD = 61
_RECORD_OVERHEAD = 36
_HEADER_OVERHEAD = 10

_YEAR_10000_MS = 253_402_300_800_000  # where `datetime` ends


def partition_name(topic: str, partition: int) -> str:
    """As Kafka's tools and Lambda's events spell it."""
    return f"{topic}-{partition}"


def to_delivery(
    partition: str,
    offset: int,
    timestamp: Any,
    key: str | None,
    value: bytes | None,
    header_pairs: Iterable[tuple[str, bytes | None]],
    receipt: Any,
) -> Delivery:
    # Offsets alone come round again when a topic is made anew, or a log is truncated.
    message_id = f"{partition}:{offset}:{timestamp}"
    headers: Headers = NO_HEADERS
    if header_pairs:
        headers = found = {name: content or b"" for name, content in header_pairs}
        if chosen_id := found.pop(ID_HEADER, None):
            message_id = chosen_id.decode("utf-8", "backslashreplace")
    # Kafka's "no timestamp" is -1. A producer can set any other number, and an event any value.
    is_time = type(timestamp) is int and 0 <= timestamp < _YEAR_10000_MS
    return Delivery(
        value,
        message_id,
        headers,
        1,
        key,
        receipt,
        partition,
        timestamp=timestamp / 1000 if is_time else None,
        offset=offset if offset >= 0 else None,
    )


def decode_key(key: bytes | None) -> str | None:
    return None if key is None else key.decode("utf-8", _KEY_ERRORS)


def encode_key(key: str | None) -> bytes | None:
    return None if key is None else key.encode("utf-8", _KEY_ERRORS)


def encode_headers(message: Outgoing) -> list[tuple[str, bytes]]:
    headers = message.headers if message.id is None else {**message.headers, ID_HEADER: message.id}
    return [
        (name, content.encode() if isinstance(content, str) else content)
        for name, content in headers.items()
    ]


def size_of(message: Outgoing) -> int:
    size = _RECORD_OVERHEAD + len(message.body or b"") + len(encode_key(message.key) or b"")
    for name, content in encode_headers(message):
        size += _HEADER_OVERHEAD + len(name.encode()) + len(content)
    return size


def check(message: Outgoing) -> None:
    if message.body is None and message.key is None:
        raise InvalidMessageError(
            "a Kafka tombstone needs the key that it deletes; pass key= to the write"
        )
    for name, content in message.headers.items():
        if not (isinstance(name, str) and isinstance(content, str | bytes)):
            raise InvalidMessageError(
                f"the Kafka header {name!r} holds {type(content).__name__}; "
                "use a str name, and a str or bytes value"
            )
    try:
        size_of(message)
    except UnicodeEncodeError as error:
        raise InvalidMessageError(
            f"a Kafka key, id or header must be valid Unicode, but one has the lone surrogate "
            f"{error.object[error.start]!r}; remove it"
        ) from None
