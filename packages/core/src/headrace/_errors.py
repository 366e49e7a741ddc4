"""Every error and warning that Headrace raises."""

import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

from msgspec import Struct


class HeadraceError(Exception):
    """The base of every error that Headrace raises."""


class HeadraceWarning(UserWarning):
    """The app's wiring can run, but probably does not do what you meant.

    The warning's text starts with its diagnostic code.
    """


class ConfigurationError(HeadraceError):
    """The app's wiring or options are wrong, so it cannot run.

    `code` is the diagnostic code, such as `"HR019"`. `message` says what to correct, and `location`
    is the `file:line` of your code, if it is known.
    """

    def __init__(self, code: str, message: str, location: str | None = None) -> None:
        super().__init__(code, message, location)
        self.code = code
        self.message = message
        self.location = location or _caller_of_adapter()

    def __str__(self) -> str:
        where = f" ({self.location})" if self.location else ""
        return f"{self.code}: {self.message}{where}"


def _caller_of_adapter() -> str | None:
    """The user's line, if that called the adapter which is raising. Core places the others."""
    frame = raiser = sys._getframe(2)
    while frame.f_back and _module(frame).startswith(("headrace_", "headrace.ports")):
        frame = frame.f_back
    package = _module(frame).partition(".")[0]
    if frame is raiser or package == "headrace" or package in sys.stdlib_module_names:
        return None
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


class ChannelClosedError(HeadraceError):
    """A write was refused: the app is not running or is stopping, or the channel is complete."""

    written: int = 0
    """How many items a `write_many` had written before the channel closed.

    These are the first items that you passed. The others were not written.
    """

    def __str__(self) -> str:
        note = f"; write_many wrote its first {self.written} item(s)" if self.written else ""
        return super().__str__() + note


class DeadlockError(HeadraceError):
    """The call would wait for ever, because only its own caller could let it finish.

    For example, the handler of an in-process channel tried to flush that same channel.
    """


class UnsupportedError(HeadraceError):
    """A write used an option, such as `delay=`, that the channel's transport does not support."""


class InvalidMessageError(HeadraceError):
    """An item cannot be sent: it is too large, cannot be encoded, or breaks a broker's rule."""


class DecodeError(HeadraceError):
    """A message cannot be decoded into the channel's item type."""


class TransportError(HeadraceError):
    """A call to a broker or store failed.

    `retryable` is true if the error is temporary, so that the same call may succeed later.
    """

    def __init__(self, message: str, *, retryable: bool = True) -> None:
        super().__init__(message)
        self.retryable = retryable


class HandlerTimeoutError(HeadraceError, TimeoutError):
    """A call of a handler ran for longer than its channel's `timeout`."""


class InvocationError(HeadraceError):
    """An invocation failed as a whole. Raising this makes the source deliver the event again."""


class SendFailure(Struct, frozen=True):
    """One item that was not sent, with the `error` that stopped it.

    `index` is the item's position among the items of the call that wrote it.
    """

    index: int
    item: Any
    error: Exception

    def __repr__(self) -> str:
        return f"SendFailure(index={self.index}, error={type(self.error).__name__})"

    def __rich_repr__(self) -> list[Any]:  # a Struct's own would show the item
        return [("index", self.index), ("error", type(self.error))]


class SendError(HeadraceError):
    """Some items were not sent. `failures` lists them, and the broker accepted all the others."""

    def __init__(self, channel: str, failures: Sequence[SendFailure]) -> None:
        super().__init__(channel, failures)
        self.channel = channel
        self.failures = tuple(failures)

    def __str__(self) -> str:
        reasons = [f"item {failure.index}: {failure.error}" for failure in self.failures[:3]]
        if len(self.failures) > len(reasons):
            reasons.append("see .failures for the rest")
        return f"channel {self.channel!r} did not send {len(self.failures)} item(s); " + "; ".join(
            reasons
        )

    def __repr__(self) -> str:
        return f"SendError({str(self)!r})"


class ShutdownTimeoutError(HeadraceError, TimeoutError):
    """The app's shutdown did not finish within `shutdown_timeout`.

    `items` holds the items that were written, but were neither handled nor confirmed by a broker.
    """

    def __init__(self, message: str, items: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.items = list(items)
