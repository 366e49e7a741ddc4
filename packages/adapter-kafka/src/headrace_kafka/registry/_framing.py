"""Confluent's wire format: which schema wrote a record, and where its data begins."""

import struct
from typing import TypeAlias

from headrace import DecodeError
from headrace.ports import Headers

SchemaId: TypeAlias = int | bytes
"""The schema's number in one registry, or the 16 bytes of its GUID."""

_HEADER = "__value_schema_id"
_NUMBERED = struct.Struct(">bi")
_GUID_END = 17


def frame(schema_id: int) -> bytes:
    return _NUMBERED.pack(0, schema_id)


def unframe(body: bytes, headers: Headers) -> tuple[SchemaId, bytes]:
    """The id, and all that follows it. A producer may put the first part in a header."""
    if headers and isinstance(start := headers.get(_HEADER), bytes):
        body = start + body
    if len(body) >= _NUMBERED.size:
        magic, number = _NUMBERED.unpack_from(body)
        if magic == 0 and number >= 0:
            return number, body[_NUMBERED.size :]
        if magic == 1 and len(body) >= _GUID_END:
            return body[1:_GUID_END], body[_GUID_END:]
    hint = ". It looks like plain JSON; if the whole topic is, leave out codec="
    raise DecodeError(
        "the record does not start with a schema id, which a schema registry's serializer adds"
        + (hint if body[:1] == b"{" else "")
    )


def tombstone(is_allowed: bool) -> tuple[None]:
    if not is_allowed:
        raise DecodeError("the record is a tombstone; use an item type `T | None` to take it")
    return (None,)
