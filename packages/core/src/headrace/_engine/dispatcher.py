"""Runs the batches that are due. It knows no host, transport or step."""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import Protocol, TypeAlias

from headrace._declare.options import Options
from headrace._engine.batch import Batch, Slot
from headrace._engine.buffer import EARLY, Buffer
from headrace._engine.counters import Counters
from headrace._engine.entry import Entry, failed, judge
from headrace._engine.holds import Hold, Holds
from headrace._engine.key_order import Stops, hold_back
from headrace._engine.tasks import spawn
from headrace._engine.verdict import DONE, SKIPPED, UNTRIED
from headrace._engine.watch import Watch

Step: TypeAlias = Callable[[Batch], Awaitable[None]]
"""Runs a batch and gives its entries verdicts. It raises only when the host's time has run out."""

# Handlers that never wait would otherwise keep heartbeats and writers off the loop.
LONGEST_TURN = 0.01


class Source(Protocol):
    """Where a dispatcher's items come from, and where their verdicts go."""

    after_failure: str
    """What happens to an item that failed, for the log."""

    def admit(self, batch: Batch) -> None:
        """A batch has left the buffer. Take out of it whatever must not start."""

    def settle(self, batch: Batch, seconds: float) -> None:
        """Act on the verdicts of a batch that ran for this long."""

    def poke(self) -> None:
        """A slot came free, or the holds changed."""


class DispatcherHost(Protocol):
    loop: asyncio.AbstractEventLoop
    context: Context

    def give_up(self, channel: str, cause: BaseException) -> None:
        """The channel has had more faults in a row than its options allow."""


class Dispatcher:
    """A slot's task lives while batches are due, so an idle channel has no task and no timer."""

    def __init__(
        self,
        host: DispatcherHost,
        options: Options,
        counters: Counters,
        step: Step,
        source: Source,
        buffer: Buffer,
    ) -> None:
        self.host = host
        self.options = options
        self.counters = counters
        self.buffer = buffer
        self.holds = Holds(host.loop, options.concurrency, self.changed)
        self.now = self.holds.now
        self.watch = Watch()
        self.slots: dict[Slot, None] = {}
        self.closed = False
        self.step = step
        self._source = source
        self._faults = 0
        self._starting: Slot | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._deferred: dict[Batch, asyncio.TimerHandle] = {}
        self._again: deque[Batch] = deque()
        self._fresh_next = False

    def wake(self) -> None:
        """Start a slot if a batch is due, or set the timer for when one will be."""
        if self._starting is not None or len(self.slots) >= self.holds.limit:
            return
        due = -math.inf if self._again else self.buffer.due_at()
        if due <= self.now() + EARLY:
            self._starting = slot = Slot(self.holds, self.counters)
            self.slots[slot] = None
            name = f"headrace:{self.options.name}"
            slot.task = spawn(self.host.loop, self._work(slot), name, self.host.context.copy())
        elif due < math.inf and (self._timer is None or due < self._timer.when()):
            self._cancel_timer()
            self._timer = self.host.loop.call_at(due, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self.wake()

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    async def _work(self, slot: Slot) -> None:
        self._starting = None
        slots, holds, clock = self.slots, self.holds, self.now
        now = clock()
        turn_ends = now + LONGEST_TURN
        try:
            while len(slots) <= holds.limit and now < holds.deadline and not slot.cancelled:
                batch = self._take_either(slot, now) if self._again else self.buffer.take(slot, now)
                if batch is None:
                    break
                slot.batch, slot.began = batch, now
                try:
                    self._source.admit(batch)
                    if len(slots) < holds.limit:
                        self.wake()
                    if batch.items:
                        await self.step(batch)
                finally:
                    now = clock()
                    if slot.batch is not batch:  # a streak of batches passed
                        self._faults = 0
                    if slot.batch is not None:  # or else it was left behind, and accounted for
                        self._finish(slot, slot.batch, now - slot.began)
                if now > turn_ends:
                    await asyncio.sleep(0)
                    now = clock()
                    turn_ends = now + LONGEST_TURN
        except (KeyboardInterrupt, SystemExit):
            # The loop raises these itself, so asyncio need not report them a second time.
            slot.task.add_done_callback(asyncio.Task.exception)
            raise
        finally:
            slots.pop(slot, None)
            if now >= holds.deadline:
                holds.place(Hold.STOPPED)
            self.changed()

    def _finish(self, slot: Slot, batch: Batch, seconds: float) -> None:
        slot.batch, slot.halted = None, False
        if batch.passed:
            self.counters.processed += len(batch.items)
            self._faults = 0
        else:
            self._conclude(batch)
        self._source.settle(batch, seconds)
        if batch.keys:
            self.buffer.release(batch.keys)
        if self.watch.waiters:
            self.watch.check()

    def _conclude(self, batch: Batch) -> None:
        """Make the verdicts of a batch that did not simply pass final, and count them."""
        entries = batch.entries
        if batch.slot.out_of_time():  # its steps were cut short, which is not the items' fault
            judge(failed(entries), SKIPPED)
        judge((entry for entry in entries if entry.verdict is UNTRIED), SKIPPED)
        hold_back(entries, Stops())
        self.counters.record(entries, self._source.after_failure)
        if any(entry.verdict.fate is DONE for entry in entries):
            self._faults = 0
        errors = (entry.verdict.error for entry in reversed(entries) if entry.undecodable is None)
        if (cause := next((error for error in errors if error is not None), None)) is not None:
            self._faults += 1
            if self._faults > self.options.restarts:
                self.host.give_up(self.options.name, cause)

    def changed(self) -> None:
        """Start and fetch whatever has become possible, and tell those who wait."""
        if not self.closed:
            self.wake()
            self._source.poke()
        self.watch.check()

    def defer(self, batch: Batch, entries: list[Entry], delay: float) -> None:
        """Run entries of a batch that is being settled again later, keeping their keys busy."""
        later = batch.part(entries)
        later.first_number = batch.first_number
        if batch.keys:
            kept = dict.fromkeys(entry.exclusive_key for entry in entries)
            later.keys = list(kept)
            batch.keys = [key for key in batch.keys if key not in kept]
        self._deferred[later] = self.host.loop.call_later(delay, self._resume, later)

    def _resume(self, batch: Batch) -> None:
        del self._deferred[batch]
        self._again.append(batch)
        self.wake()

    def _take_either(self, slot: Slot, now: float) -> Batch:
        """What was put off goes first, but known failures take turns with fresh items."""
        if self._fresh_next and (fresh := self.buffer.take(slot, now)):
            self._fresh_next = False
            return fresh
        batch = self._again.popleft()
        self._fresh_next = batch.entries[0].alone
        batch.slot = slot
        judge(batch.entries, UNTRIED)
        return batch

    def remove_deferred(self, unwanted: Callable[[Entry], bool]) -> list[Entry]:
        removed: list[Entry] = []
        for batch in self.deferred():
            removed += filter(unwanted, batch.entries)
            batch.keep_only([entry for entry in batch.entries if not unwanted(entry)])
            if not batch.items:
                self.buffer.release(batch.keys or ())
                if timer := self._deferred.pop(batch, None):
                    timer.cancel()
        self._again = deque(batch for batch in self._again if batch.items)
        return removed

    def deferred(self) -> list[Batch]:
        return [*self._again, *self._deferred]

    def running(self) -> list[Batch]:
        return [batch for slot in tuple(self.slots) if (batch := slot.batch) is not None]

    def flush(self, before: float) -> None:
        """Wait no longer for more items, in any batch that holds a number below this."""
        self.buffer.flush_before = max(self.buffer.flush_before, before)
        self.wake()

    def oldest_number(self) -> float:
        """The number of the oldest item that is not yet settled."""
        batches = (*self.running(), *self.deferred())
        return min([self.buffer.oldest_number(), *(batch.first_number for batch in batches)])

    def is_idle(self) -> bool:
        """Nothing runs, and nothing will."""
        if self.slots:
            return False
        waiting = len(self.buffer) or self._again or self._deferred
        return not waiting or self.closed or Hold.STOPPED in self.holds.placed

    def interrupt(self) -> None:
        """The host's time has run out: start nothing more, and cancel what runs."""
        self.holds.place(Hold.STOPPED)
        for slot in self.slots:
            if slot.batch is not None and not slot.cancelled:
                slot.task.cancel()
            slot.cancelled = True

    def close(self) -> None:
        """Stop for good. A handler that is still running is left behind, unacknowledged."""
        self.closed = True
        self._cancel_timer()
        if self.slots:
            self.interrupt()
            for batch in self.running():
                self._finish(batch.slot, batch, 0)
            self.slots.clear()
        self.holds.close()
        self.watch.check()


StartDispatcher: TypeAlias = Callable[[Source, Buffer], Dispatcher]
"""How a source gets its dispatcher from the host."""
