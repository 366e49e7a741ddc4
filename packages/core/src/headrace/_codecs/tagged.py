"""A union of item types, told apart by a header."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, get_args, get_origin

from headrace._checks import require, type_name
from headrace._codecs.json import Json, union_members
from headrace._errors import DecodeError, InvalidMessageError
from headrace.ports import Headers


class Tagged:
    """Carries a union by a header, both ways: `Tagged({"OrderPlaced": OrderPlaced, ...})`.

    `strict` is as for `Json`.
    """

    def __init__(
        self, types: Mapping[str, Any], header: str = "detail-type", *, strict: bool = True
    ) -> None:
        require(bool(types), "Tagged types", types, "a mapping of at least one tag to its class")
        self._untyped: Json[Any] = Json(strict=strict)
        self._header = header
        self._types = dict(types)
        self._codecs: dict[str, Json[Any]] = {}
        self._tags = {_bare(kind): tag for tag, kind in reversed(self._types.items())}

    def for_type(self, item_type: Any) -> "Tagged":
        members = union_members(item_type)
        for tag, kind in self._types.items():
            self._codec(tag)
            if not any(_covers(member, kind) for member in members):
                raise TypeError(f"tag {tag!r} gives {type_name(kind)}, which is not of that type")
        return self

    def _codec(self, tag: str) -> Json[Any]:
        if tag not in self._codecs:
            self._codecs[tag] = self._untyped.for_type(self._types[tag])
        return self._codecs[tag]

    def encode(self, item: Any) -> tuple[bytes | None, Headers]:
        for kind in type(item).__mro__:
            if (tag := self._tags.get(kind)) is not None:
                return self._codec(tag).encode(item)[0], {self._header: tag}
        raise InvalidMessageError(f"{type(item).__qualname__} has no tag; add it to Tagged")

    def decode(self, body: bytes | None, headers: Headers) -> Sequence[Any]:
        tag = headers.get(self._header)
        if isinstance(tag, bytes):
            tag = tag.decode(errors="replace")
        if tag is None or tag not in self._types:
            found = "is missing" if tag is None else f"is {tag[:100]!r}"
            raise DecodeError(f"header {self._header!r} {found}; Tagged knows {list(self._types)}")
        return self._codec(tag).decode(body, headers)


def _bare(kind: Any) -> Any:
    return get_args(kind)[0] if get_origin(kind) is Annotated else kind


def _covers(member: Any, kind: Any) -> bool:
    try:
        return member is Any or member == kind or issubclass(kind, member)
    except TypeError:  # a protocol or a generic, which cannot be checked
        return True
