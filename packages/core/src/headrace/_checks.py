"""Checks on the values that users give, and the line of theirs that an error points to."""

import inspect
import math
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from headrace._errors import ConfigurationError, InvalidMessageError


def user_frame() -> FrameType:
    """The nearest caller outside Headrace."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "headrace":
        frame = frame.f_back
    return frame


def user_location() -> str:
    frame = user_frame()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def type_name(kind: object) -> str:
    return kind.__qualname__ if isinstance(kind, type) else repr(kind)


def require(ok: bool, name: str, value: object, expected: str, code: str = "HR006") -> None:
    if not ok:
        raise ConfigurationError(
            code, f"{name} must be {expected}, got {value!r}; change it to that", user_location()
        )


def require_count(name: str, value: object, least: int = 1, code: str = "HR006") -> None:
    ok = isinstance(value, int) and not isinstance(value, bool) and value >= least
    require(ok, name, value, f"a whole number of at least {least}", code)


def require_seconds(name: str, value: object, *, zero: bool = False, inf: bool = False) -> None:
    ok = (
        isinstance(value, int | float)
        and not isinstance(value, bool)
        and (value >= 0 if zero else value > 0)
        and (inf or value < math.inf)
    )
    bound = "0 or more" if zero else "above 0"
    require(ok, name, value, f"a {'' if inf else 'finite '}number of seconds, {bound}")


def require_function(name: str, value: object) -> None:
    """None, or something to call without `await`."""
    ok = value is None or (callable(value) and not inspect.iscoroutinefunction(value))
    require(ok, name, value, "a plain function (not async)")


def key_of(function: Callable[[Any], str], item: Any) -> str:
    """Call a user's key function."""
    try:
        key: object = function(item)
    except Exception as error:
        raise InvalidMessageError(f"the key function raised {type(error).__name__}") from error
    if not isinstance(key, str):
        raise InvalidMessageError(f"a key must be text, got {type(key).__name__}; wrap it in str()")
    return key
