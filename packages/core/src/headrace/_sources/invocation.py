"""A fixed set of items and a deadline: the records of a Lambda event, or an invocation's writes."""

import math
from collections.abc import Callable

from headrace._engine.batch import Batch
from headrace._engine.buffer import Buffer, PlainBuffer
from headrace._engine.dispatcher import StartDispatcher
from headrace._engine.entry import Entry, unsettled
from headrace._engine.holds import Hold
from headrace._engine.key_order import Stops, hold_back

# A closed host waits for the garbage collector, and must not keep a whole event alive until then.
_EMPTY = PlainBuffer(1, 0)


class InvocationSource:
    after_failure = "they are reported as un-acked"

    def __init__(self, buffer: Buffer, start: StartDispatcher, on_end: Callable[[], None]) -> None:
        """`buffer` holds all the items. `on_end` is called once no more of them will run."""
        buffer.flush_before = math.inf
        self._on_end = on_end
        self._stops = Stops()
        self._unsettled: list[Entry] = []
        self._batches = self._items = 0
        self._seconds = 0.0
        self.started = self.ended = False
        self.dispatcher = start(self, buffer)

    def start(self, deadline: float) -> None:
        self.started = True
        self.dispatcher.holds.deadline = deadline
        self.dispatcher.changed()

    def admit(self, batch: Batch) -> None:
        if self._stops:
            self._keep_only(batch, hold_back(batch.entries, self._stops))
        holds = self.dispatcher.holds
        if self._batches and holds.now() + self._expected(len(batch.items)) > holds.deadline:
            holds.place(Hold.STOPPED)
            self._keep_only(batch, [])

    def _keep_only(self, batch: Batch, entries: list[Entry]) -> None:
        self._unsettled += set(batch.entries).difference(entries)
        batch.keep_only(entries)

    def _expected(self, size: int) -> float:
        """The mean so far, less for a smaller batch. A larger one is not known to be slower."""
        return self._seconds / self._batches * min(1.0, size * self._batches / self._items)

    def settle(self, batch: Batch, seconds: float) -> None:
        if batch.items:
            self._batches += 1
            self._items += len(batch.items)
            self._seconds += seconds
        if not batch.passed:
            for entry in unsettled(batch.entries):
                self._unsettled.append(entry)
                self._stops.add(entry)

    def poke(self) -> None:
        if not self.started or self.ended or self.dispatcher.slots:
            return
        # With no slot, either nothing is left or something holds the rest back, such as an open
        # breaker. That rest is handed back and not waited for.
        self.ended = True
        if len(self.dispatcher.buffer):
            self.dispatcher.holds.place(Hold.STOPPED)
        self._on_end()

    def take_unsettled(self) -> list[Entry]:
        """Call it once the dispatcher is closed. The entries are in the order of arrival."""
        buffer, self.dispatcher.buffer = self.dispatcher.buffer, _EMPTY
        left = self._unsettled + buffer.clear() if len(buffer) else self._unsettled
        return left and sorted(left, key=lambda entry: entry.number)
