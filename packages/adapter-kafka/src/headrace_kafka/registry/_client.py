"""A schema registry, and the calls that the codecs make of it."""

import math
import ssl
import uuid
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import quote

from msgspec import Struct, field

from headrace import DecodeError, InvalidMessageError
from headrace_kafka.registry._framing import SchemaId
from headrace_kafka.registry._http import RefusalError, Servers, Token
from headrace_kafka.registry._settings import require

_CODECS = {"AVRO": "Avro", "JSON": "JsonSchema", "PROTOBUF": "Protobuf"}


class SchemaRegistry:
    """The address and credentials of a Confluent-compatible schema registry.

    Args:
        url: Such as `"https://registry:8081"`. Several, in a list or with commas between them,
            are tried in turn.
        username: With `password`, the login for HTTP basic authentication.
        password: See `username`.
        token: A bearer token, or a function that gives one for each request. It may be async.
        headers: Further headers for each request.
        ssl_context: For a private certificate authority, or a client certificate.
        timeout: The time limit, in seconds, for one request to one server.
    """

    def __init__(
        self,
        url: str | Sequence[str],
        *,
        username: str | None = None,
        password: str | None = None,
        token: Token | None = None,
        headers: Mapping[str, str] | None = None,
        ssl_context: ssl.SSLContext | None = None,
        timeout: float = 10.0,
    ) -> None:
        urls = url.split(",") if isinstance(url, str) else url
        require(
            isinstance(urls, Sequence) and url and _all_text(urls),
            "SchemaRegistry needs a URL as a str, such as https://host:8081",
        )
        secrets = [each for each in (username, password, token) if each is not None]
        require(
            _all_text(each for each in secrets if not (each is token and callable(each))),
            "SchemaRegistry's username, password and token must each be a str",
        )
        require(
            isinstance(headers := headers or {}, Mapping)
            and _all_text([*headers, *headers.values()]),
            "SchemaRegistry's headers must be a mapping from str to str",
        )
        require(
            isinstance(ssl_context, ssl.SSLContext | None),
            "SchemaRegistry's ssl_context must be an ssl.SSLContext; "
            "make one with ssl.create_default_context(cafile=...)",
        )
        require(
            (username is None) == (password is None),
            "SchemaRegistry needs both username= and password=, or neither",
        )
        require(
            isinstance(timeout, int | float) and 0 < timeout < math.inf,
            f"SchemaRegistry's timeout must be a positive number of seconds, got {timeout!r}",
        )
        login = None if username is None or password is None else (username, password)
        self._servers = Servers(urls, login, token, headers, ssl_context, timeout)

    def __repr__(self) -> str:
        return f"SchemaRegistry({','.join(sorted(self._servers.urls))!r})"


def _all_text(values: Iterable[object]) -> bool:
    return all(isinstance(each, str) for each in values)


class Reference(Struct, frozen=True):
    name: str
    subject: str
    version: int


class Schema(Struct, frozen=True):
    text: str = field(name="schema")
    kind: str = field(name="schemaType", default="AVRO")
    references: Sequence[Reference] | None = None


class Version(Schema, frozen=True, kw_only=True):
    id: int
    version: int


class _Registered(Struct):
    id: int


class Schemas:
    """The registry as one codec sees it: schemas of one kind, and the subject that it writes."""

    def __init__(
        self, registry: SchemaRegistry, kind: str, subject: str | None, register: bool
    ) -> None:
        self._codec = _CODECS[kind]
        require(
            isinstance(registry, SchemaRegistry),
            f"{self._codec} takes a SchemaRegistry(url), got {type(registry).__name__}",
        )
        self._ask = registry._servers.ask
        self._kind = kind
        self._subject = subject
        self._register = register

    @property
    def subject(self) -> str:
        if not self._subject:
            raise InvalidMessageError(
                f"{self._codec} needs a subject to write under; pass subject='<topic>-value'"
            )
        return self._subject

    async def by_id(self, schema_id: SchemaId, query: str = "") -> Schema:
        place = "ids" if isinstance(schema_id, int) else "guids"
        try:
            schema = await self._ask(f"/schemas/{place}/{name_of(schema_id)}{query}", Schema)
        except RefusalError as refusal:
            raise DecodeError(
                f"the registry has no schema {name_of(schema_id)}: {refusal}; check that the "
                "record's producer uses the same registry"
            ) from None
        if schema.kind != self._kind:
            raise DecodeError(f"schema {name_of(schema_id)} {self._other_kind(schema)}")
        return schema

    async def imported_by(self, schema: Schema) -> list[tuple[str, Schema]]:
        """All that it refers to, by name, each after those that it refers to itself."""
        found: list[tuple[str, Schema]] = []
        seen: set[Reference] = set()

        async def follow(outer: Schema) -> None:
            for each in outer.references or ():
                if each not in seen:
                    seen.add(each)
                    path = f"{_path(each.subject)}/versions/{each.version}?deleted=true"
                    await follow(inner := await self._ask(path, Schema))
                    found.append((each.name, inner))

        try:
            await follow(schema)
        except RefusalError as refusal:
            raise DecodeError(f"a schema refers to one that is gone: {refusal}") from None
        return found

    async def for_writing(self, text: str | None) -> tuple[int, Schema]:
        """This schema with its id, or without one the subject's latest."""
        if text is not None:
            schema = Schema(text, self._kind, ())
            return await self.id_of(schema), schema
        try:
            latest = await self._ask(f"{_path(self.subject)}/versions/latest", Version)
        except RefusalError as refusal:
            raise InvalidMessageError(
                f"subject {self.subject!r} has no schema: {refusal}; register one, or pass schema="
            ) from None
        if latest.kind != self._kind:
            raise InvalidMessageError(f"subject {self.subject!r} {self._other_kind(latest)}")
        return latest.id, latest

    async def id_of(self, schema: Schema) -> int:
        if self._register:
            return await self._add(self.subject, schema)
        return (await self._find(self.subject, schema)).id

    async def reference_to(self, name: str, schema: Schema) -> Reference:
        """A file that a schema imports has its own name for a subject."""
        if self._register:
            await self._add(name, schema)
        return Reference(name, name, (await self._find(name, schema)).version)

    async def _add(self, subject: str, schema: Schema) -> int:
        try:
            return (await self._ask(f"{_path(subject)}/versions", _Registered, schema)).id
        except RefusalError as refusal:
            message = f"the registry refused the schema for subject {subject!r}: {refusal}"
            raise InvalidMessageError(message) from None

    async def _find(self, subject: str, schema: Schema) -> Version:
        try:
            return await self._ask(_path(subject), Version, schema)
        except RefusalError as refusal:
            raise InvalidMessageError(
                f"subject {subject!r} does not have this schema: {refusal}; register it, or "
                "leave out register=False"
            ) from None

    def _other_kind(self, schema: Schema) -> str:
        return f"is {schema.kind}; use the {_CODECS.get(schema.kind, 'matching')} codec"


def name_of(schema_id: SchemaId) -> str:
    return str(schema_id if isinstance(schema_id, int) else uuid.UUID(bytes=schema_id))


def _path(subject: str) -> str:
    return f"/subjects/{quote(subject, safe='')}"
