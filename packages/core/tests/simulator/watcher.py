"""A call of the handler, and what a family of checks can be told of."""

from dataclasses import dataclass, field

from headrace import BatchContext


@dataclass(eq=False)
class Call:
    tag: str
    options: dict
    names: list[str]
    context: BatchContext | None = None
    singled_out: dict[str, Exception] = field(default_factory=dict)


class Watcher:
    def __init__(self, world):
        self.world = world
        self.scenario = world.scenario
        self.expect = world.expect

    def written(self, name):
        """The write of this item has returned."""

    def flushed(self):
        """A flush of the in-process channel has returned."""

    def opened(self, call):
        """The call begins: at its first middleware, or else at the handler."""

    def started(self, call):
        """The handler begins. The call is not yet among those that run."""

    def ended(self, call, error):
        """The handler returned or raised, and had not been cancelled."""

    def buried(self, names, reason):
        """A dead-letter target took an item, or a whole message."""

    def paused(self, tag):
        """The operator has paused this channel."""

    def resumed(self, tag):
        """The operator has resumed this channel."""

    def started_afresh(self):
        """A new invocation begins, which owes nothing to what the last one handed back."""

    def finished(self):
        """The run is over."""
