"""Looking inside a type hint."""

from types import UnionType
from typing import Annotated, Any, Final, NotRequired, Required, Union, get_args, get_origin


def types_within(hint: Any) -> list[Any]:
    """The hint and its arguments at any depth, through aliases, but not into a class's fields."""
    found, seen = [hint], {id(hint)}
    for each in found:
        for part in (*get_args(each), _named_by(each)):
            if part is not None and id(part) not in seen:  # an alias may name itself
                seen.add(id(part))
                found.append(part)
    return found


def options_of(hint: Any) -> list[Any]:
    """What a value may be, with unions, aliases and qualifiers undone. A tuple is a union."""
    if get_origin(hint) in (Union, UnionType):
        hint = get_args(hint)
    elif get_origin(hint) in (Annotated, Final, Required, NotRequired):
        hint = get_args(hint)[:1]
    elif (named := _named_by(hint)) is not None:
        hint = (named,)
    elif not isinstance(hint, tuple):
        return [hint]
    return [option for member in hint for option in options_of(member)]


def _named_by(hint: Any) -> Any:
    """What a `type` alias or a `NewType` stands for."""
    return getattr(hint, "__value__", None) or getattr(hint, "__supertype__", None)
