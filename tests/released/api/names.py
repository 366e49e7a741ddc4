"""The facts about exported functions, classes and constants. None names a private module."""

import ast
import dataclasses
import enum
import functools
import inspect
import textwrap
from typing import Literal, Protocol, get_args, get_origin

import msgspec

from .signatures import UNKNOWN, as_source, parameters_of

# Users are handed these, and never construct them.
_MADE_BY_CORE = {"Channel", "Control", "HandlerChannel", "Invocation", "Local", "LogReceipt"}

# Users only call these protocols, so they may grow. Users implement all the others.
_IMPLEMENTED_BY_CORE = {
    "BatchContext",
    "BlockingWriter",
    "Message",
    "SubscriptionContext",
    "Writer",
}

_OPERATORS = {
    f"__{name}__"
    for names in (
        ("enter", "exit", "aenter", "aexit", "await", "call", "get"),
        ("iter", "next", "aiter", "anext", "len", "contains", "getitem"),
    )
    for name in names
}


def describe_modules(modules):
    exports = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in modules
        for name in getattr(module, "__all__", ())
    }
    classes = {value for value in exports.values() if inspect.isclass(value)}
    surface = {module.__name__: {"kind": "module"} for module in modules}
    for name, value in exports.items():
        if inspect.isclass(value):
            members = _members(value)
            surface[name] = _class(value, members, classes)
            surface |= {f"{name}.{member}": facts for member, facts in members.items()}
        elif get_origin(value) is Literal:
            surface[name] = {"kind": "type alias", "choices": sorted(get_args(value))}
        elif get_origin(value):
            surface[name] = {"kind": "type alias"}
        elif callable(value):
            surface[name] = _function(value)
        else:
            surface[name] = {"kind": "constant", **_value(value)}
    return surface


def _is_ours(cls):
    return cls.__module__.startswith("headrace")


def _is_public(name):
    return not name.startswith("_") or name in _OPERATORS


def _class(cls, members, exported):
    is_protocol = Protocol in cls.__bases__
    facts = {"kind": "protocol" if is_protocol else "class"}
    if not (is_protocol or issubclass(cls, enum.Enum) or cls.__name__ in _MADE_BY_CORE):
        facts["parameters"] = _constructor(cls)
    if is_protocol and cls.__name__ not in _IMPLEMENTED_BY_CORE:
        facts["port"] = sorted(members)
    if inspect.isabstract(cls) and cls.__name__ not in _MADE_BY_CORE | _IMPLEMENTED_BY_CORE:
        facts["requires"] = sorted(cls.__abstractmethods__)
    if is_protocol and _is_checkable(cls):
        facts["allows"] = ["isinstance"]
    if type_parameters := getattr(cls, "__parameters__", ()):
        facts["type parameters"] = len(type_parameters)
    if bases := [base.__name__ for base in cls.__mro__[1:] if _is_promised(base, exported)]:
        facts["bases"] = bases
    return facts


def _is_promised(base, exported):
    if _is_ours(base):
        return base in exported
    is_plumbing = base is object or base.__module__ in ("abc", "typing")
    return not is_plumbing and _is_public(base.__name__)


def _is_checkable(protocol):
    try:
        isinstance(None, protocol)
    except TypeError:
        return False
    return True


def _constructor(cls):
    if issubclass(cls, BaseException) and not inspect.isfunction(cls.__init__):
        return "(message='', /)"  # built in, so it has no signature
    return parameters_of(cls)


def _members(cls):
    members = {}
    for owner in filter(_is_ours, reversed(cls.__mro__)):
        for name in [*inspect.get_annotations(owner), *_assigned_to_self(owner)]:
            members.setdefault(name, _attribute(writable=not _is_frozen(cls)))
        for name, value in vars(owner).items():
            if _is_public(name):
                members[name] = _member(cls, name, value)
    if issubclass(cls, enum.Enum):
        for name, member in cls.__members__.items():
            # A flag's number depends on its place in the class, and means nothing to users.
            value = {} if issubclass(cls, enum.Flag) else _value(member.value)
            members[name] = {"kind": "enum member", **value}
    return {name: facts for name, facts in members.items() if _is_public(name)}


def _member(cls, name, value):
    if name.startswith("test_"):  # a harness waives a conformance case by its name
        return {"kind": "conformance case"}
    if isinstance(value, property):
        return _attribute(writable=value.fset is not None)
    if isinstance(value, classmethod | staticmethod):
        return _function(getattr(cls, name)) | {"allows": ["calling on the class"]}
    if inspect.isfunction(value):
        facts = _function(value, is_method=True)
        if name in _OPERATORS - {"__call__"}:  # only Python calls them
            del facts["parameters"]
        return facts
    is_field = name in getattr(cls, "__dataclass_fields__", ())  # its default is the constructor's
    return _attribute(writable=not _is_frozen(cls)) | ({} if is_field else _value(value))


def _attribute(*, writable):
    """A field, a slot, a property and a plain attribute are all alike to their reader."""
    return {"kind": "attribute", "allows": ["assignment"]} if writable else {"kind": "attribute"}


def _value(value):
    source = as_source(value)
    return {} if source == UNKNOWN else {"value": source}


def _is_frozen(cls):
    if issubclass(cls, msgspec.Struct):
        return cls.__struct_config__.frozen
    return dataclasses.is_dataclass(cls) and cls.__dataclass_params__.frozen


@functools.cache
def _assigned_to_self(cls):
    methods = [inspect.unwrap(each) for each in vars(cls).values() if inspect.isfunction(each)]
    # What `dataclass` and `Protocol` generate is not ours, or has no source.
    written = [each for each in methods if _is_ours(each) and each.__code__.co_filename[0] != "<"]
    return [
        node.attr
        for method in written
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(method))))
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value) == "self"
    ]


def _function(function, *, is_method=False):
    facts = {
        "kind": "async def" if inspect.iscoroutinefunction(function) else "def",
        "parameters": parameters_of(function, is_method=is_method),
    }
    # A generator, or a context manager that is made from one.
    if inspect.isasyncgenfunction(inspect.unwrap(function)):
        facts["yields"] = "async"
    elif inspect.isgeneratorfunction(inspect.unwrap(function)):
        facts["yields"] = "sync"
    return facts
