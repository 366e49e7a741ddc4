"""`capacity_bytes`, for the messages that wait to be sent."""

import asyncio
from collections.abc import Callable

from headrace._engine.watch import Watch


class Room:
    """A writer may add one message while any room is left, so one of any size can be sent."""

    def __init__(self, capacity: int, watch: Watch) -> None:
        """Whoever lowers `used` checks `watch`."""
        self.capacity = capacity
        self.used = 0
        self._watch = watch
        self._turn = asyncio.Lock()
        self._waiting = 0

    def is_full(self) -> bool:
        """True also while others wait, so that a newcomer cannot overtake them."""
        return self.used >= self.capacity or self._waiting > 0

    async def wait(self) -> None:
        """Wait for the writers that came earlier, and then for room."""
        await self._wait(until=lambda: self.used < self.capacity)

    async def wait_for_turn(self) -> None:
        """Wait only for the writers that came earlier."""
        await self._wait(until=lambda: True)

    async def _wait(self, until: Callable[[], bool]) -> None:
        if not self.is_full():
            return
        self._waiting += 1
        try:
            async with self._turn:
                while not until():
                    await self._watch.until(until)
        finally:
            self._waiting -= 1
