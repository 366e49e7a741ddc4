"""Avro, through fastavro."""

import copy
from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any, Self

import msgspec

from headrace import ConfigurationError, Converter, DecodeError, InvalidMessageError
from headrace.ports import NO_HEADERS, Headers
from headrace_kafka.registry._avro_bounds import Walk, is_unbounded
from headrace_kafka.registry._cache import Cache
from headrace_kafka.registry._client import Schema, SchemaRegistry, Schemas, name_of
from headrace_kafka.registry._framing import SchemaId, frame, tombstone, unframe
from headrace_kafka.registry._settings import library, schema_text

_OUTER = "__Kafka"
_MORE_FIELDS = "record contains more fields than the schema specifies: "


class _Parsed(msgspec.Struct, frozen=True):
    schema: Any
    named: Mapping[str, Any]
    is_unbounded: bool

    def check_bounds(self, data: bytes) -> None:
        if self.is_unbounded:
            Walk(data, self.named).over(self.schema)


class Avro:
    """Avro records, as items of the channel's type. It needs the extra `avro`.

    Args:
        registry: Where the schemas are.
        schema: The schema to write with, and to resolve other versions to when reading. Without
            it, a record is read as it was written, and written with the subject's latest schema.
        subject: Such as `"orders-value"`. Needed to write.
        register: Whether to add `schema` to the subject, or only to look it up there.
    """

    def __init__(
        self,
        registry: SchemaRegistry,
        schema: str | Mapping[str, Any] | None = None,
        *,
        subject: str | None = None,
        register: bool = True,
    ) -> None:
        self._fastavro = library("fastavro", "Avro", "[avro]")
        self._schemas = Schemas(registry, "AVRO", subject, register)
        self._text = None if schema is None else schema_text(schema, "Avro")
        try:
            self._own = None if self._text is None else self._parse(self._text, {})
        except DecodeError as error:
            raise ConfigurationError("HR006", f"Avro: {error}") from None
        self._converter: Converter[Any] = Converter(Any)
        self._for_reading = Cache(self._fetch)
        self._for_writing = Cache(self._prepare_to_write)

    def for_type(self, item_type: Any) -> Self:
        bound = copy.copy(self)
        bound._converter = Converter(item_type)
        return bound

    async def decode(self, body: bytes | None, headers: Headers) -> Sequence[Any]:
        while (items := self.try_decode(body, headers)) is None:
            await self._for_reading.get(unframe(body or b"", headers)[0])
        return items

    def try_decode(self, body: bytes | None, headers: Headers) -> Sequence[Any] | None:
        if body is None:
            return tombstone(self._converter.takes_none)
        schema_id, data = unframe(body, headers)
        if (schemas := self._for_reading.known.get(schema_id)) is None:
            return None
        stream, (written, own) = BytesIO(data), schemas
        try:
            written.check_bounds(data)
            record = self._fastavro.schemaless_reader(stream, written.schema, own)
        except DecodeError as error:
            reason = f"has a record that is refused: {error}"
        except self._fastavro.read.SchemaResolutionError as error:
            reason = f"cannot be resolved to the codec's schema: {str(error)[:300]}"
        except Exception as error:  # its text may quote the data
            reason = f"does not match the record's bytes ({type(error).__name__})"
        else:
            if stream.tell() == len(data):
                return (self._converter.to_item(record["value"]),)
            reason = f"leaves {len(data) - stream.tell()} of the record's bytes unread"
        raise DecodeError(f"schema {name_of(schema_id)} {reason}")

    async def encode(self, item: Any) -> tuple[bytes | None, Headers]:
        if item is None and self._converter.takes_none:
            return None, NO_HEADERS
        record = {"value": self._converter.to_data(item)}
        schema_id, parsed = await self._for_writing.get(None)
        stream, schema = BytesIO(), parsed.schema
        try:
            # The writer alone would take an `int` of any size, or anything for a `boolean`.
            self._fastavro.validate(record, schema, disable_tuple_notation=True)
            self._fastavro.schemaless_writer(
                stream, schema, record, strict_allow_default=True, disable_tuple_notation=True
            )
            parsed.check_bounds(stream.getvalue())
        except self._fastavro.validation.ValidationError as error:
            first = error.errors[0]
            field = first.field.removeprefix(f"{_OUTER}.value.")
            reason = f"`{field}` is {type(first.datum).__name__}, or is out of range"
        except Exception as error:
            reason = _why_refused(error)
        else:
            return frame(schema_id) + stream.getvalue(), NO_HEADERS
        raise InvalidMessageError(
            f"{type(item).__name__} does not fit schema {schema_id}: {reason}"
        )

    async def _fetch(self, schema_id: SchemaId) -> tuple[_Parsed, Any]:
        """The writer's schema, and the reader's if it differs: fastavro is slow to compare them."""
        written = await self._resolve(await self._schemas.by_id(schema_id))
        return written, None if written.schema == self._own else self._own

    async def _prepare_to_write(self, _: None) -> tuple[int, _Parsed]:
        schema_id, schema = await self._schemas.for_writing(self._text)
        return schema_id, await self._resolve(schema)

    async def _resolve(self, schema: Schema) -> _Parsed:
        named: dict[str, Any] = {}
        for _, imported in await self._schemas.imported_by(schema):
            self._parse(imported.text, named)
        parsed = self._parse(schema.text, named)
        return _Parsed(parsed, named, is_unbounded(parsed, named))

    def _parse(self, text: str, named: dict[str, Any]) -> Any:
        """fastavro keeps imported types only with a record, so one is put around any schema.

        That changes no byte of the data.
        """
        try:
            fields = [{"name": "value", "type": msgspec.json.decode(text)}]
            outer = {"type": "record", "name": _OUTER, "fields": fields}
            return self._fastavro.parse_schema(outer, named)
        except Exception as error:
            reason = f"{type(error).__name__}: {str(error)[:300]}"
            raise DecodeError(f"fastavro cannot read the schema ({reason})") from None


def _why_refused(error: Exception) -> str:
    """Without any value. A dict's key may be one, unless it looks like a field's name."""
    text = str(error)
    if text.startswith(_MORE_FIELDS):
        keys = text.removeprefix(_MORE_FIELDS).split(", ")
        return _MORE_FIELDS + ", ".join(key if key.isidentifier() else "[...]" for key in keys)
    is_safe = isinstance(error, DecodeError) or text.startswith("Field ")
    return text if is_safe else f"a value was refused ({type(error).__name__})"
