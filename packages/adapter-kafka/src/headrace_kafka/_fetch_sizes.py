"""How much a consumer asks for in one fetch. aiokafka takes that only when it is constructed."""

from collections.abc import Mapping
from typing import Any

_LARGEST_FOR_PARTITION = 2**20  # aiokafka's default
_SMALLEST_FETCH = 2**18


class FetchSizes:
    """Outlives a subscription, so that the next one can ask for less."""

    def __init__(self, consumer_options: Mapping[str, Any]) -> None:
        self._chosen = consumer_options
        self._latest = 0
        self._ceiling: int | None = None

    def choose(self, capacity_bytes: int, partitions: int) -> dict[str, int]:
        """aiokafka holds one fetch of each partition, and this worker may be given them all."""
        share = max(1, min(capacity_bytes // partitions, _LARGEST_FOR_PARTITION))
        each = self._chosen.get("max_partition_fetch_bytes", share)
        whole = self._ceiling or self._chosen.get("fetch_max_bytes", max(1, capacity_bytes // 4))
        self._latest = min(whole, each * partitions)
        return {"max_partition_fetch_bytes": each, "fetch_max_bytes": whole}

    def shrink(self) -> bool:
        """Make the next choice smaller than the latest. False if that was small already."""
        if self._latest <= _SMALLEST_FETCH:
            return False
        self._ceiling = max(self._latest // 4, _SMALLEST_FETCH)
        return True
