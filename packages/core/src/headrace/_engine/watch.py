"""Waiting for a condition, without polling."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager


class Watch:
    """Its owner calls `check` after each change that a waiter may care about."""

    def __init__(self) -> None:
        self.waiters: dict[asyncio.Future[None], Callable[[], object]] = {}

    async def until(self, condition: Callable[[], object]) -> None:
        """Return once the condition has held. It may not hold any more by then."""
        if condition():
            return
        waiter = asyncio.get_running_loop().create_future()
        self.waiters[waiter] = condition
        try:
            await waiter
        finally:
            del self.waiters[waiter]

    def check(self) -> None:
        for waiter, condition in self.waiters.items():
            if not waiter.done() and condition():
                waiter.set_result(None)


@asynccontextmanager
async def until(when: float) -> AsyncIterator[asyncio.Timeout]:
    """Leave the block, without an error, at that time."""
    timer = asyncio.timeout_at(when if when < math.inf else None)
    try:
        async with timer:
            yield timer
    except TimeoutError:
        if not timer.expired():
            raise
