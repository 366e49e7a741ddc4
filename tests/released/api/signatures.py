"""Parameter lists as Python source without annotations, which is the same on every Python."""

import ast
import dataclasses
import enum
import inspect
from collections.abc import Mapping
from inspect import Parameter
from typing import Unpack, get_args, get_origin, is_typeddict

import msgspec

UNKNOWN = "..."
"""Stands for a default that cannot be seen or written down."""


class _Source(str):
    __repr__ = str.__str__


def as_source(value):
    match value:
        case enum.Enum():
            members = (
                [each.name for each in value] if isinstance(value, enum.Flag) else [value.name]
            )
            kind = type(value).__name__
            return " | ".join(f"{kind}.{name}" for name in sorted(members)) or f"{kind}(0)"
        case float() if value.is_integer():
            return repr(int(value))  # 30 and 30.0 are one default
        case None | int() | float() | str() | bytes():
            return repr(value)
        case type():
            return value.__name__
        case tuple() | list():
            return repr(tuple(_Source(as_source(each)) for each in value))
        case Mapping():
            return repr({key: _Source(as_source(each)) for key, each in value.items()})
    return UNKNOWN


def parameters_of(function, *, is_method=False):
    if is_typeddict(function):
        return str(inspect.Signature(list(_unpacked(function))))
    parameters = list(inspect.signature(function).parameters.values())
    if is_method and parameters[0].kind is not Parameter.VAR_POSITIONAL:
        del parameters[0]
    made = _made_defaults(function)
    plain = []
    for each in parameters:
        if get_origin(each.annotation) is Unpack and each.kind is Parameter.VAR_KEYWORD:
            plain += _unpacked(*get_args(each.annotation))
        elif each.default is Parameter.empty:
            plain.append(Parameter(each.name, each.kind))
        else:
            default = _Source(as_source(made.get(each.name, each.default)))
            plain.append(Parameter(each.name, each.kind, default=default))
    return str(inspect.Signature(plain))


def _unpacked(typed_dict):
    for name in typed_dict.__annotations__:
        default = Parameter.empty if name in typed_dict.__required_keys__ else _Source(UNKNOWN)
        yield Parameter(name, Parameter.KEYWORD_ONLY, default=default)


def _made_defaults(cls):
    """What the default factories of a class's fields make."""
    fields = ()
    if dataclasses.is_dataclass(cls):
        fields = dataclasses.fields(cls)
    elif isinstance(cls, type) and issubclass(cls, msgspec.Struct):
        fields = msgspec.structs.fields(cls)
    return {each.name: each.default_factory() for each in fields if callable(each.default_factory)}


def parse(text):
    """The parameters that `parameters_of` wrote, with each default as source."""
    arguments = ast.parse(f"def function{text}: pass").body[0].args
    positional = [(each, Parameter.POSITIONAL_ONLY) for each in arguments.posonlyargs]
    positional += [(each, Parameter.POSITIONAL_OR_KEYWORD) for each in arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    keywords = [(each, Parameter.KEYWORD_ONLY) for each in arguments.kwonlyargs]
    return [
        Parameter(node.arg, kind, default=ast.unparse(default) if default else Parameter.empty)
        for (node, kind), default in [
            *zip(positional, defaults, strict=True),
            ((arguments.vararg, Parameter.VAR_POSITIONAL), None),
            *zip(keywords, arguments.kw_defaults, strict=True),
            ((arguments.kwarg, Parameter.VAR_KEYWORD), None),
        ]
        if node
    ]
