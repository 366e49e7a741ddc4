"""How much to ask a broker for. No I/O."""

import math
from typing import Any

from headrace._engine.batch import Batch
from headrace._engine.dispatcher import Dispatcher
from headrace._sources.broker.polls import OpenPolls
from headrace._sources.feed import Feed
from headrace.ports import Ordering, ReceiveLimits

# Seconds of work to hold ready: many round trips, yet little to hide from other workers.
_HORIZON = 1.0


class Prefetch:
    """Follows what the handlers can take soon, and polls in parallel while replies come full.

    A poll cannot choose its route, so a router fetches while any route wants more and has room.
    """

    def __init__(self, limits: ReceiveLimits, feed: Feed, polls: OpenPolls) -> None:
        self._limits = limits
        self._is_log = limits.ordering is Ordering.LOG
        self._feed = feed
        self._capacity = feed.options.capacity
        self._seconds_per_item: dict[Dispatcher, float] = {}
        self._polls_allowed = 1
        self._polls = polls

    def handled(self, batch: Batch, seconds: float) -> None:
        dispatcher, sample = self._feed.dispatcher_of(batch), seconds / len(batch.items)
        known = self._seconds_per_item.get(dispatcher, sample)
        self._seconds_per_item[dispatcher] = known + (sample - known) / 4

    def wanted(self, undecoded: int) -> int:
        """How many to ask for now, or 0."""
        if len(self._polls) >= self._polls_allowed:
            return 0
        coming, most = undecoded, 0
        for poll in self._polls:
            coming += poll.messages
        for dispatcher in self._feed.handlers:
            if dispatcher.holds.limit:
                most = max(most, self._wanted_by(dispatcher, coming))
        return most

    def _wanted_by(self, dispatcher: Dispatcher, coming: int) -> int:
        slots = dispatcher.holds.limit
        buffer: Any = dispatcher.buffer
        idle, parked = max(0, slots - len(dispatcher.running())), buffer.parked_count
        window = self._window(dispatcher, idle)
        # An idle slot may look past the keys that are busy, but not through the whole queue.
        overlooked = min(parked, slots * max(buffer.batch_size, 10)) if idle else 0
        if idle and dispatcher.options.batch_by and buffer.due_at() > dispatcher.now():
            overlooked += len(buffer) - parked  # however many groups there are, none is full
        wanted = window + overlooked - len(buffer) + (parked if idle and self._is_log else 0)
        worth_a_request = min(self._limits.max_messages, max(1, window // 2))
        least = coming + (1 if idle and not self._polls else worth_a_request)
        if wanted < least or (wanted := min(wanted, self._room(dispatcher, idle))) < least:
            return 0
        return min(wanted - coming, self._limits.max_messages)

    def _room(self, dispatcher: Dispatcher, idle: int) -> int:
        feed = self._feed
        room = self._capacity - feed.buffered()
        if not self._is_log:
            room -= sum(each.deferred.count for each in feed.dispatchers)
        elif idle:  # each partition's share bounds what is parked, and only that one must wait
            room += sum(each.parked_count for each in feed.buffers)
        if dispatcher.holds.allowance is None:
            return room
        buffer: Any = dispatcher.buffer
        return min(room, dispatcher.holds.allowance() - (len(buffer) - int(buffer.parked_count)))

    def _window(self, dispatcher: Dispatcher, idle: int) -> int:
        if self._is_log:  # reading ahead there costs nobody anything
            return self._capacity
        ahead, batch_size = 0, dispatcher.options.batch_size
        if (seconds := self._seconds_per_item.get(dispatcher)) is not None:
            batches = dispatcher.holds.limit * _HORIZON / max(seconds * batch_size, 1e-9)
            ahead = math.ceil(batches) if batches >= 0.1 else 0
        return min(self._capacity, (idle + ahead) * batch_size)

    def polled(self, asked: int, got: int) -> None:
        if got >= asked:
            self._polls_allowed = min(self._polls_allowed + 1, self._limits.max_receives)
        elif got * 2 < asked:
            self._polls_allowed = max(self._polls_allowed - 1, 1)

    def poll_singly(self) -> None:
        self._polls_allowed = 1
