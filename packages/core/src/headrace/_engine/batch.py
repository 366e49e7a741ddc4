"""Items that run together, and the slot that they run in."""

import asyncio
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

from msgspec import Struct

from headrace._engine.counters import Counters
from headrace._engine.entry import Entry, in_process_entry, judge
from headrace._engine.holds import Hold, Holds
from headrace._engine.verdict import HANDLED
from headrace._log import logger
from headrace.ports import Run

MakeEntry: TypeAlias = Callable[[Any, int, Hashable], Entry]
"""Makes the entry of an item from its number and its key."""


class Slot:
    """One unit of a channel's concurrency: a task that runs batches one after another."""

    task: asyncio.Task[None]
    began = math.inf
    """When its batch started."""

    verify: "Callable[[Batch], None] | None" = None
    """The source's check that a batch's messages are still ours. If not, it sets `halted`."""

    def __init__(self, holds: Holds, counters: Counters) -> None:
        self.holds = holds
        self.counters = counters
        self.batch: Batch | None = None
        self.cancelled = False
        """The host's time ran out."""

        self.halted = False
        """The breaker opened, or a message was lost: the batch may end its call, and no more."""

        self.overdue = 0
        """Calls that ran past `timeout` and have not ended."""

        self.blocked_on: Any = None
        """The dispatcher of the full channel that the handler waits to write to."""

    def must_halt(self) -> bool:
        """Ask this before each further call. The last may have blocked the loop past a lease."""
        if self.verify is not None and self.batch is not None and not self.halted:
            self.verify(self.batch)
        return self.halted

    def pause(self, seconds: float) -> None:
        """Let the channel start no call for that long."""
        if Hold.RETRY_AFTER not in self.holds.placed:
            logger.info("channel %r: pauses for %g s, as asked", self.counters.channel, seconds)
        until = self.holds.now() + seconds
        self.counters.paused_until = max(until, self.counters.paused_until or until)
        self.holds.until(until, Hold.RETRY_AFTER)

    def out_of_time(self) -> bool:
        """Goes by the clock as well, since a blocked loop fires no timer."""
        return self.cancelled or self.holds.now() > self.holds.deadline

    def left_behind(self) -> bool:
        """The host has stopped waiting for it."""
        return self.cancelled and self.batch is None


class Batch(Struct, eq=False):
    """The user's items. An item that came with no entry gets one only if someone asks."""

    slot: Slot
    items: list[Any]
    first_number: int = 0
    """Its oldest item's place in the order of arrival."""

    make_entry: MakeEntry = in_process_entry
    numbers: Sequence[int] | None = None
    """Each item's place, unless they simply follow the first."""

    keys: Sequence[Hashable] | None = None
    """The keys that the buffer keeps busy until this batch is settled."""

    known_entries: list[Entry] | None = None
    runs: Sequence[Run] = ()
    """The runs of a log that the items are, if they left the buffer as runs."""

    passed: bool = False
    """Every item is handled. That is final: nothing then looks at the entries' verdicts."""

    permitted: int = 0
    """How many of its items the channel's rate has let start."""

    # The rest is about one call of the handler. A further call gets a new `part`.
    ended: bool = False
    expires: float = math.inf
    """When the channel's `timeout` ends the call."""

    timed_out: bool = False
    singled_out: dict[Entry, BaseException] | None = None
    """What `message.fail` was called on."""

    sends: list[asyncio.Future[Exception | None]] | None = None
    """What the handler queued with `try_write`."""

    on_start: Callable[[], None] | None = None
    """To call, on any thread, just as the handler itself is called."""

    @property
    def entries(self) -> list[Entry]:
        if self.known_entries is None:
            made = self.make_entries(self.make_entry)
            if self.passed:
                judge(made, HANDLED)
            if self.known_entries is None:  # a handler's thread may have asked at the same time
                self.known_entries = made
        return self.known_entries

    def make_entries(self, make: MakeEntry) -> list[Entry]:
        count = len(self.items)
        numbers = self.numbers or range(self.first_number, self.first_number + count)
        return list(map(make, self.items, numbers, self.keys or [None] * count))

    def keep_only(self, entries: list[Entry]) -> None:
        self.known_entries = entries
        self.items = [entry.item for entry in entries]

    def part(self, entries: list[Entry]) -> "Batch":
        """Some of the entries, for a call of their own."""
        return Batch(self.slot, [entry.item for entry in entries], known_entries=entries)

    def cancelled(self) -> bool:
        return self.timed_out or self.slot.out_of_time() or self.slot.holds.now() > self.expires

    async def confirm_sends(self) -> None:
        """Wait until the brokers have accepted all that was queued, or raise why not."""
        # They stay listed, so that a handler that catches the error still fails its batch.
        while waiting := [send for send in self.sends or () if not send.done()]:
            await asyncio.wait(waiting)
        for send in self.sends or ():
            if error := send.result():
                raise error
        self.sends = None
