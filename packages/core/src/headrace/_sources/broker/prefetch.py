"""How much to ask a broker for. No I/O."""

import math

from headrace._declare.options import Options
from headrace._engine.keyed_buffer import KeyedBuffer
from headrace._sources.broker.polls import OpenPolls
from headrace.ports import Ordering, ReceiveLimits

# Seconds of work to hold ready: many round trips, yet little to hide from other workers.
_HORIZON = 1.0


class Prefetch:
    """Follows what the handlers can take soon, and polls in parallel while replies come full."""

    def __init__(self, limits: ReceiveLimits, options: Options, polls: OpenPolls) -> None:
        self._limits = limits
        self._capacity = options.capacity
        self._batch_size = options.batch_size
        self._seconds_per_item: float | None = None
        self._polls_allowed = 1
        self._polls = polls

    def handled(self, items: int, seconds: float) -> None:
        sample = seconds / items
        known = self._seconds_per_item
        self._seconds_per_item = sample if known is None else known + (sample - known) / 4

    def wanted(self, slots: int, running: int, buffer: KeyedBuffer) -> int:
        """How many to ask for now, or 0."""
        if len(self._polls) >= self._polls_allowed:
            return 0
        idle, parked = max(0, slots - running), buffer.parked_count
        window = self._window(slots, idle)
        # An idle slot may look past the keys that are busy, but not through the whole queue.
        overlooked = min(parked, slots * max(self._batch_size, 10)) if idle else 0
        wanted = min(window + overlooked, self._capacity)
        if idle and self._limits.ordering is Ordering.LOG:
            wanted += parked  # each partition's share bounds these, and only that one must wait
        wanted -= len(buffer) + sum(poll.messages for poll in self._polls)
        worth_a_request = min(self._limits.max_messages, max(1, window // 2))
        if wanted < (1 if idle and not self._polls else worth_a_request):
            return 0
        return min(wanted, self._limits.max_messages)

    def _window(self, slots: int, idle: int) -> int:
        if self._limits.ordering is Ordering.LOG:  # reading ahead there costs nobody anything
            return self._capacity
        ahead = 0
        if self._seconds_per_item is not None:
            batches = slots * _HORIZON / max(self._seconds_per_item * self._batch_size, 1e-9)
            ahead = math.ceil(batches) if batches >= 0.1 else 0
        return min(self._capacity, (idle + ahead) * self._batch_size)

    def polled(self, asked: int, got: int) -> None:
        if got >= asked:
            self._polls_allowed = min(self._polls_allowed + 1, self._limits.max_receives)
        elif got * 2 < asked:
            self._polls_allowed = max(self._polls_allowed - 1, 1)
