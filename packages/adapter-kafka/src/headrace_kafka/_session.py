"""How long this worker can be sure that its group has not given its partitions to another."""

import asyncio
import math
from collections.abc import Mapping
from typing import Any


class Session:
    """aiokafka does not tell when its last heartbeat was answered, so commits serve as the proof:
    the broker accepts one only from a member of the group's current generation.
    """

    def __init__(self, options: Mapping[str, Any]) -> None:
        # A silent member is dropped when its session ends, or when a rebalance stops waiting.
        patience = min(options["session_timeout_ms"], options["rebalance_timeout_ms"]) / 1000
        # The broker may be counting from the heartbeat before the commit.
        self._length: float = max(patience - options["heartbeat_interval_ms"] / 1000, patience / 2)
        self._now = asyncio.get_running_loop().time
        self._confirmed_at = -math.inf

    @property
    def is_certain(self) -> bool:
        return self._now() < self._confirmed_at + self._length

    @property
    def until_renewal(self) -> float:
        """Seconds until it should be confirmed again, or 0."""
        return max(0.0, self._confirmed_at + self._length / 3 - self._now())

    def confirm(self, sent_at: float) -> None:
        """Learn that the broker accepted a commit. Its reply may have been held up for long."""
        self._confirmed_at = max(self._confirmed_at, sent_at)

    def end(self) -> None:
        self._confirmed_at = -math.inf
