"""One view of the fields of dataclasses, Structs, attrs classes, models and their like."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from enum import Flag
from functools import lru_cache
from typing import Any, NamedTuple, NotRequired, Required, get_args, get_origin, get_type_hints

from headrace._codecs.hints import options_of

ABSENT: Any = object()


class Field(NamedTuple):
    hint: Any
    declarations: tuple[Any, ...] = ()  # the libraries' own field objects, and `Annotated` marks

    def option(self, name: str, usual: Any = None) -> Any:
        """What any declaration sets this option to."""
        values = (getattr(each, name, None) for each in self.declarations)
        return next((value for value in values if value is not None and value is not usual), usual)

    def counts(self, value: Any) -> bool:
        """False where the author left this value out of the body, or out of the item's equality."""
        exclude_if = self.option("exclude_if")
        if self.option("exclude") is True or (exclude_if and exclude_if(value)):
            return False
        return bool(self.option("compare", True) and self.option("eq", True))


class Part(NamedTuple):
    """A value inside another."""

    step: str  # of a path, which shows no mapping's key, as that is data
    value: Any
    field: Field


@lru_cache(1024)
def fields_of(cls: Any) -> dict[str, Field] | None:
    """The fields of a class that declares some, TypedDicts and NamedTuples included."""
    if (infos := getattr(cls, "__pydantic_fields__", None)) is not None:
        own = getattr(cls, "__dataclass_fields__", {})
        return {n: Field(info.annotation, (info, own.get(n))) for n, info in infos.items()}
    declared: dict[str, tuple[Any, ...]]
    if dataclasses.is_dataclass(cls):
        declared = {each.name: (each, each.default) for each in dataclasses.fields(cls)}
    elif hasattr(cls, "__attrs_attrs__"):
        declared = {each.name: (each,) for each in cls.__attrs_attrs__}
    elif hasattr(cls, "__required_keys__"):
        declared = dict.fromkeys(cls.__annotations__, ())
    elif hasattr(cls, "__struct_fields__"):
        declared = dict.fromkeys(cls.__struct_fields__, ())
    elif issubclass(cls, tuple) and hasattr(cls, "_fields"):
        declared = dict.fromkeys(cls._fields, ())
    else:
        return None
    try:
        hints = get_type_hints(cls, include_extras=True)
    except NameError:  # pydantic can resolve local names that this cannot
        hints = {}
    return {
        name: Field(hints.get(name, object), (*own, *_marks(hints.get(name))))
        for name, own in declared.items()
    }


def _marks(hint: Any) -> tuple[Any, ...]:
    if get_origin(hint) in (Required, NotRequired):
        hint = get_args(hint)[0]
    return getattr(hint, "__metadata__", ())


def classes_of(hint: Any) -> list[type]:
    origins = (get_origin(each) or each for each in options_of(hint))
    return [each for each in origins if isinstance(each, type)]


def is_collection(value: Any) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | bytes | bytearray | Flag)


def parts_of(value: Any, hint: Any) -> Iterator[tuple[Any, Part]]:
    """The fields of a record or the elements of a collection, each by its name, key or index."""
    element = Field(tuple(each for option in options_of(hint) for each in get_args(option)))
    if (fields := fields_of(value.__class__)) is not None:
        for name, field in fields.items():
            yield name, Part(f".{name}", getattr(value, name, ABSENT), field)
        for key, extra in (getattr(value, "__pydantic_extra__", None) or {}).items():
            yield key, Part("[...]", extra, Field(Any))
    elif isinstance(value, Mapping):
        typed_dicts = (fields_of(cls) for cls in classes_of(hint) if issubclass(cls, dict))
        named = {name: field for each in typed_dicts for name, field in (each or {}).items()}
        for key, part in value.items():
            yield key, Part(f".{key}" if key in named else "[...]", part, named.get(key, element))
    elif is_collection(value):
        for index, part in enumerate(value):
            yield index, Part(f"[{index}]", part, element)
