"""Refusing the Avro data that would crash fastavro, or fill the memory from a few bytes.

Its compiled reader has no limit on nesting, nor on items that take no bytes. Few schemas allow
either, and only their records are walked here first.
"""

from collections.abc import Mapping
from typing import Any

from headrace import DecodeError

_DEEPEST = 100
_MOST_EMPTY_ITEMS = 10_000
_SIZES = {"null": 0, "boolean": 1, "float": 4, "double": 8}


def _kind_of(schema: Any, named: Mapping[str, Any]) -> tuple[str, Any]:
    if isinstance(schema, list):
        return "union", schema
    if isinstance(schema, str):
        return _kind_of(named[schema], named) if schema in named else (schema, schema)
    return ("record" if schema["type"] == "error" else schema["type"]), schema


def is_unbounded(root: Any, named: Mapping[str, Any]) -> bool:
    """Whether a record of the schema can hold itself, or an array's items may take no bytes."""
    open_records: set[str] = set()
    empty: dict[str, bool] = {}
    found = False

    def takes_no_bytes(schema: Any) -> bool:
        nonlocal found
        kind, schema = _kind_of(schema, named)
        if kind == "record":
            if (name := schema["name"]) in open_records:
                found = True
            elif name not in empty:
                open_records.add(name)
                fields = [takes_no_bytes(each["type"]) for each in schema["fields"]]
                empty[name] = all(fields)
                open_records.remove(name)
            return empty.get(name, False)
        if kind == "array" and takes_no_bytes(schema["items"]):
            found = True
        for part in schema if kind == "union" else [schema["values"]] if kind == "map" else ():
            takes_no_bytes(part)
        return kind == "null" or (kind == "fixed" and not schema["size"])

    takes_no_bytes(root)
    return found


class Walk:
    """Steps over one record's data. Damaged data may raise anything, as it does in fastavro."""

    def __init__(self, data: bytes, named: Mapping[str, Any]) -> None:
        self._data, self._named = data, named
        self._at = self._empty_items = 0

    def over(self, schema: Any, depth: int = 0) -> None:
        kind, schema = _kind_of(schema, self._named)
        if kind == "record":
            if depth > _DEEPEST:
                raise DecodeError(f"its records nest more than {_DEEPEST} deep; flatten them")
            for field in schema["fields"]:
                self.over(field["type"], depth + 1)
        elif kind == "union":
            self.over(schema[self._number()], depth)
        elif kind in ("array", "map"):
            self._over_blocks(schema, depth)
        elif kind in ("bytes", "string"):
            self._skip(self._number())
        elif kind in ("int", "long", "enum"):
            self._number()
        else:
            self._skip(schema["size"] if kind == "fixed" else _SIZES[kind])

    def _over_blocks(self, schema: Any, depth: int) -> None:
        while count := self._number():
            if count < 0:
                self._number()  # the block's size
            for _ in range(abs(count)):
                began = self._at
                if schema["type"] == "map":
                    self._skip(self._number())
                self.over(schema["values" if schema["type"] == "map" else "items"], depth)
                self._empty_items += self._at == began
                if self._empty_items > _MOST_EMPTY_ITEMS:
                    raise DecodeError(f"its arrays hold over {_MOST_EMPTY_ITEMS:,} empty items")

    def _number(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self._data[self._at]
            self._at += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return (value >> 1) ^ -(value & 1)
        raise OverflowError

    def _skip(self, size: int) -> None:
        if not 0 <= size <= len(self._data) - self._at:
            raise EOFError
        self._at += size
