"""A quick test for the items that are sure to be read as they were written.

It never refuses an item: one that it is not sure of is read back, which only costs time.
"""

import dataclasses
from collections.abc import Callable
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum, Flag
from inspect import getattr_static
from math import isfinite
from types import MemberDescriptorType, NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin
from uuid import UUID

from headrace._codecs.fields import fields_of

_SCALARS = {
    NoneType: "{0} is None",
    str: "type({0}) is str",
    bool: "type({0}) is bool",
    int: "type({0}) is int and {0}.bit_length() < 64",
    float: "type({0}) is float and isfinite({0})",
    UUID: "type({0}) is UUID",
    Decimal: "type({0}) is Decimal and {0}.is_finite()",
    date: "type({0}) is date",
    datetime: "type({0}) is datetime and ({0}.tzinfo is None or {0}.tzinfo is UTC)",
    Any: "is_json({0})",
}
_HOOKS = ("__post_init__", "__attrs_pre_init__", "__attrs_post_init__", "__pydantic_post_init__")
_OPTIONS = ("converter", "validator", "exclude_if")
_HARMLESS_CONFIG = {"frozen", "title", "alias_generator", "populate_by_name", "validate_by_name"}
_DEEPEST = 16


def sure_test(kind: Any, form: str) -> Callable[[Any], bool]:
    """A test that is false, or raises, for whatever it does not know to be safe.

    It is compiled to one expression, as a call for each field would cost as much as decoding.
    """
    if kind is bytes:
        return lambda item: type(item) is bytes
    names: dict[str, Any] = {cls.__name__: cls for cls in (UUID, Decimal, date, datetime)}
    names |= {"UTC": UTC, "isfinite": isfinite, "is_json": _is_json, "is_key": _is_key}

    def constant(value: Any) -> str:
        names[name := f"constant{len(names)}"] = value
        return name

    def test(hint: Any, value: str, above: tuple[Any, ...]) -> str:
        if hint in above or len(above) > _DEEPEST:
            return "False"
        origin, arguments, above = get_origin(hint), get_args(hint), (*above, hint)
        each = f"each{len(above)}"
        if origin in (Union, UnionType) and len(arguments) == 2 and NoneType in arguments:
            return "(" + " or ".join(test(member, value, above) for member in arguments) + ")"
        if origin is Literal and all(type(member) is str for member in arguments):
            return f"type({value}) is str and {value} in {constant(set(arguments))}"
        if list in (hint, origin):
            part = test((arguments or [Any])[0], each, above)
            return f"type({value}) is list and not [0 for {each} in {value} if not ({part})]"
        if dict in (hint, origin) and arguments[:1] in ((), (str,)):
            part = test((arguments or [Any])[-1], each, above)
            parts = f"is_key(key) and {part} for key, {each} in {value}.items()"
            return f"type({value}) is dict and all({parts})"
        if not isinstance(hint, type):
            return "False"
        if hint in _SCALARS:
            return _SCALARS[hint].format(value)
        if _is_bare_enum(hint):
            return f"type({value}) is {constant(hint)}"
        if (fields := fields_of(hint)) is None or not _is_bare_record(hint, form):
            return "False"
        if issubclass(hint, dict):
            outer, step = f"type({value}) is dict and len({value}) == {len(fields)}", "[{!r}]"
        else:
            outer, step = f"type({value}) is {constant(hint)}", ".{}"
        inner = (test(f.hint, value + step.format(name), above) for name, f in fields.items())
        return " and ".join((outer, *inner))

    compiled: Callable[[Any], bool] = eval(f"lambda item: {test(kind, 'item', ())}", names)
    return compiled


def _is_bare_enum(cls: Any) -> bool:
    if not issubclass(cls, Enum) or issubclass(cls, Flag):
        return False
    kinds = {type(member.value) for member in cls}
    return kinds in ({str}, {int}) and not hasattr(cls, "__get_pydantic_core_schema__")


def _is_bare_record(cls: Any, form: str) -> bool:
    """Whether the class is a list of fields, with no code or option that acts on their values."""
    if any(getattr(cls, hook, None) for hook in _HOOKS):
        return False
    for name, field in (fields_of(cls) or {}).items():
        on_class = None if issubclass(cls, dict) else getattr_static(cls, name, None)
        if hasattr(on_class, "__get__") and not isinstance(on_class, MemberDescriptorType):
            return False
        if name.startswith("_") or field.option("exclude") or any(map(field.option, _OPTIONS)):
            return False
    if form != "pydantic":
        return True
    from pydantic import BaseModel, RootModel

    if not issubclass(cls, BaseModel) or issubclass(cls, RootModel):
        return False
    decorators = cls.__pydantic_decorators__
    own_bases = set(cls.__mro__) - {BaseModel}
    return (
        cls.model_config.keys() - {"validate_by_alias"} <= _HARMLESS_CONFIG
        and _reads_the_names_that_it_writes(cls)
        and not any(info.metadata for info in cls.model_fields.values())
        and not cls.__pydantic_custom_init__
        and not any(getattr(decorators, each.name) for each in dataclasses.fields(decorators))
        and not any("__get_pydantic_core_schema__" in vars(base) for base in own_bases)
    )


def _reads_the_names_that_it_writes(model: Any) -> bool:
    def key(name: str, alias: Any) -> Any:
        return name if alias is None else alias

    fields = model.model_fields.items()
    written = [key(name, info.serialization_alias) for name, info in fields]
    read = [key(name, info.validation_alias) for name, info in fields]
    by_alias = model.model_config.get("validate_by_alias", True)
    return bool(by_alias) and written == read and len(set(written)) == len(written)


def _is_key(key: Any) -> bool:
    return type(key) is str and key.isprintable()  # pydantic replaces a lone surrogate in a key


def _is_json(value: Any, depth: int = 0) -> bool:
    kind = type(value)
    if kind is dict and depth < _DEEPEST:
        return all(_is_key(key) and _is_json(part, depth + 1) for key, part in value.items())
    if kind is list and depth < _DEEPEST:
        return all(_is_json(part, depth + 1) for part in value)
    if kind is int:
        return bool(value.bit_length() < 64)
    return kind is str or kind is bool or value is None or (kind is float and isfinite(value))
