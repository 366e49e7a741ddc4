"""The port through which an adapter reports mistakes in how it is used."""

from collections.abc import Iterable
from typing import Literal, Protocol, TypeAlias, runtime_checkable

from msgspec import Struct

Role: TypeAlias = Literal["producer", "consumer", "event_source"]
"""What a channel uses a transport for: to write, to read in a worker, or to take events."""


class Diagnostic(Struct, frozen=True):
    """One problem that Headrace or an adapter found in an app's wiring."""

    code: str
    """The code of the rule that was broken, such as `"HR019"`."""

    message: str
    """What is wrong. It gives the value at fault and says how to correct it."""

    level: Literal["error", "warning"] = "error"
    """An error stops the app from running. A warning does not."""

    location: str | None = None
    """The `file:line` of the user's code. An adapter leaves it out, and core fills it in."""


@runtime_checkable
class Diagnosable(Protocol):
    """A transport that has checks of its own for the way in which it is wired."""

    def diagnose(self, role: Role) -> Iterable[Diagnostic]:
        """Return the problems with using this transport in the given role. Does no I/O.

        Core may ask about a role that the transport does not implement.
        """
