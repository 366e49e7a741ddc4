"""Noticing a batch that hangs, and giving back the work that waits behind it."""

import asyncio
from collections.abc import Callable

from headrace._engine.batch import Batch
from headrace._engine.entry import ids_of
from headrace._engine.holds import Hold
from headrace._log import list_ids, logger
from headrace._sources.broker.in_hand import InHand

_LONG = 30.0


class Watchdog:
    def __init__(self, in_hand: InHand, wants_no_more: Callable[[], bool]) -> None:
        """`wants_no_more` tells whether the fetcher has all that it may hold."""
        self._in_hand = in_hand
        self._wants_no_more = wants_no_more
        self._dispatcher = in_hand.dispatcher
        # After one lease, other workers would have had these messages if this one had died.
        self._lease = in_hand.subscription.limits.lease
        self._long = min(self._lease or _LONG, _LONG)
        self._timer: asyncio.TimerHandle | None = None
        self._logged: set[Batch] = set()
        self._stalled_by: list[Batch] = []
        self._stalled_at_concurrency = 0

    def watch(self) -> None:
        """A batch starts."""
        if self._timer is None:
            self._timer = self._dispatcher.host.loop.call_later(self._long, self._check)

    def long_batches(self) -> list[Batch]:
        began_by = self._dispatcher.now() - self._long + 1e-6
        return [batch for batch in self._dispatcher.running() if batch.slot.began <= began_by]

    def is_stalled(self) -> bool:
        """Hung batches keep all other work from starting, so the channel wants no more."""
        if self._stalled_by and (
            self._dispatcher.holds.concurrency > self._stalled_at_concurrency
            or any(batch.slot.batch is not batch for batch in self._stalled_by)
        ):
            self._stalled_by = []
        return bool(self._stalled_by)

    def _check(self) -> None:
        dispatcher, long = self._dispatcher, self.long_batches()
        self._timer = None
        if running := dispatcher.running():
            young = [batch.slot.began for batch in running if batch not in long]
            due = min(young, default=dispatcher.now()) + self._long
            self._timer = dispatcher.host.loop.call_at(due, self._check)
        # Where giving back costs a delivery, a batch that is within its timeout is only slow.
        overdue = self._past_timeout(long)
        hung = long if self._in_hand.subscription.limits.free_releases else overdue
        self._log(overdue)
        if self._lease and hung and self._blocks_all_work(hung):
            self._stalled_by, self._stalled_at_concurrency = hung, dispatcher.holds.concurrency
            self.give_back()
        dispatcher.changed()

    def _past_timeout(self, long: list[Batch]) -> list[Batch]:
        began_before = self._dispatcher.now() - (self._dispatcher.options.timeout or 0)
        return [batch for batch in long if batch.slot.began < began_before]

    def _blocks_all_work(self, hung: list[Batch]) -> bool:
        """They take every slot, or else the key of every item in hand."""
        holds, buffer = self._dispatcher.holds, self._in_hand.buffer
        if holds.placed.keys() - {Hold.SLOWED}:
            return False
        return len(hung) >= holds.concurrency or (
            len(hung) == len(self._dispatcher.running())
            and len(buffer) == buffer.parked_count > 0
            and self._wants_no_more()
        )

    def give_back(self) -> None:
        self._in_hand.give_back_unstarted(self._in_hand.polls.seconds_left(), sparing=True)

    def _log(self, overdue: list[Batch]) -> None:
        options, now = self._dispatcher.options, self._dispatcher.now()
        for batch in set(overdue) - self._logged:
            logger.warning(
                "channel %r: a batch has run for %.0f s (ids %s); %s",
                options.name,
                now - batch.slot.began,
                list_ids(ids_of(batch.entries)),
                "it is past its timeout" if options.timeout else "timeout= would limit that",
            )
        self._logged = set(overdue)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
