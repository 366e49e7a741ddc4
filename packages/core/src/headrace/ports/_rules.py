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


@runtime_checkable
class Identifiable(Protocol):
    """A transport or store that can tell whether another object stands for the same thing."""

    def identify(self, role: Role) -> object:
        """Return a value that is equal for two objects that are the same in this role. No I/O.

        As producers, two transports are the same if they write to one queue, topic or stream. As
        consumers they are the same if they would share its messages, as one Kafka group does.
        """


@runtime_checkable
class FifoCapable(Protocol):
    """A queue that can tell, without connecting, whether it delivers each key in order."""

    @property
    def is_fifo(self) -> bool:
        """True if it does. Core then warns of what a bad message can do to the rest of its key."""


def identity_of(part: object, role: Role) -> object:
    return (type(part), part.identify(role)) if isinstance(part, Identifiable) else id(part)
