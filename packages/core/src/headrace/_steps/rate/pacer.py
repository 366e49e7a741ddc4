"""Giving each call of a handler its turn, and holding the channel back between turns."""

import math
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

from headrace._declare.steering import RetryAfter
from headrace._engine.batch import Batch, Slot
from headrace._engine.buffer import EARLY
from headrace._engine.dispatcher import Dispatcher, Step
from headrace._engine.holds import Hold
from headrace._engine.isolation import Call
from headrace._engine.key_order import Stops, hold_back
from headrace._engine.watch import until
from headrace._steps.attempt import Halted, attempt, conclude_raised
from headrace._steps.bisect import narrow_rejection
from headrace._steps.rate.limit import NO_LIMIT, Limit, Permit

# New batches are held this much longer than a call that waits, so that they cannot starve it.
_HEAD_START = 0.001


class Pacer:
    def __init__(self, limit: Limit) -> None:
        self._limit = limit
        self._largest_part = sys.maxsize

    def attach(self, dispatcher: Dispatcher) -> None:
        def allowance() -> int:
            waiting = (max(0, len(each.items) - each.permitted) for each in dispatcher.running())
            return max(0, self._limit.allowance() - sum(waiting))

        dispatcher.holds.allowance = None if self._limit is NO_LIMIT else allowance

    def change_limit(self, limit: Limit, dispatcher: Dispatcher) -> None:
        self._limit = limit
        self.attach(dispatcher)
        dispatcher.holds.lift(Hold.RATE)
        dispatcher.changed()

    def attempt(self, call: Call) -> Step:
        """A batch for which there is too little room runs in parts."""
        once, unpaced = attempt(call, narrows=False), attempt(call)

        async def step(batch: Batch) -> None:
            if self._limit is NO_LIMIT:
                await unpaced(batch)
                return
            stops, left = Stops(), batch
            try:
                while True:
                    wanted = min(len(left.items), self._largest_part)
                    async with self.turn(batch.slot, wanted) as permit:
                        is_all = permit.count == len(left.items)
                        part = left if is_all else batch.part(left.entries[: permit.count])
                        part.on_start = permit.start
                        await once(part)
                    self._adapt_to(part)
                    await narrow_rejection(part, step)  # out here, or it could wait for that turn
                    if is_all or not (rest := hold_back(left.entries, stops)):
                        return
                    left = batch.part(rest)
                    if batch.slot.must_halt():
                        raise Halted
            except (Halted, RetryAfter) as reason:
                conclude_raised(left, reason)

        return step

    def _adapt_to(self, part: Batch) -> None:
        """A call that fails may leave no room to split it before the deadline.

        Each later invocation would then repeat that very call, so it is made smaller.
        """
        size = len(part.items)
        if not part.passed and part.entries[0].verdict.shared:
            if part.slot.holds.deadline < math.inf:
                self._largest_part = size // 2
        elif size == self._largest_part:
            self._largest_part *= 2

    @asynccontextmanager
    async def turn(self, slot: Slot, count: int) -> AsyncIterator[Permit]:
        """Wait for a permit for up to `count` items. Raises `Halted` or `RetryAfter` instead."""
        permit = await self._wait_for_permit(slot, count)
        try:
            if slot.batch is not None:
                slot.batch.permitted += permit.count
            if (full_until := self._limit.full_until()) > slot.holds.now():
                slot.holds.until(full_until, Hold.RATE)
            if slot.must_halt():  # a lease may have run out while it waited
                raise Halted
            yield permit
        finally:
            permit.start()

    async def _wait_for_permit(self, slot: Slot, count: int) -> Permit:
        holds = slot.holds
        if holds.resumes_at >= holds.deadline:  # asking a store again would only waste its room
            raise RetryAfter(holds.resumes_at - holds.now())
        slot.began = math.inf  # waiting is not hanging, and says nothing of how long a batch takes
        try:
            while True:
                limit = self._limit
                permit = await limit.ask(count, holds.deadline)
                if permit.valid_from > holds.now():
                    is_outdated = partial(self._has_replaced, limit)
                    was_paused = await _wait(slot, permit.valid_from, is_outdated)
                    if was_paused:  # which the limit must not take for a slow store or timer
                        continue
                if permit.count and permit.is_still_good() and limit is self._limit:
                    return permit
        finally:
            slot.began = holds.now()

    def _has_replaced(self, limit: Limit) -> bool:
        return self._limit is not limit


async def _wait(slot: Slot, when: float, is_outdated: Callable[[], bool]) -> bool:
    """Gives whether a pause kept it waiting past `when`."""
    holds = slot.holds
    if is_outdated():
        return False

    def is_in_vain() -> bool:
        return slot.halted or when >= holds.deadline or Hold.UNSUBSCRIBED in holds.placed

    holds.until(when + _HEAD_START, Hold.RATE)
    async with until(when):
        await holds.watch.until(lambda: is_in_vain() or is_outdated())
    was_paused = Hold.PAUSED in holds.placed
    await holds.watch.until(lambda: Hold.PAUSED not in holds.placed or is_in_vain())
    if slot.halted:
        raise Halted
    if (left := 0 if is_outdated() else when - holds.now()) > EARLY or Hold.PAUSED in holds.placed:
        raise RetryAfter(left)
    return was_paused
