"""The part of a channel that changes, and outlives each start of the app."""

from typing import TYPE_CHECKING

from headrace._declare.options import Options
from headrace._engine.counters import Counters
from headrace._send.writer import ChannelWriter

if TYPE_CHECKING:
    from headrace._steps.breaker import Breaker


class ChannelRuntime:
    def __init__(self, options: Options, writer: ChannelWriter) -> None:
        self._options = options
        self.writer = writer
        self.counters = Counters(options.name)
        self.breaker: Breaker | None = None
        self.reset_breaker()

    def reset_breaker(self) -> None:
        """A worker starts afresh, while invocations carry the state on."""
        if self._options.breaker is not None:
            from headrace._steps.breaker import Breaker

            self.breaker = Breaker(self._options.name, self._options.breaker)
