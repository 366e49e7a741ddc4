"""One partition's records that are fetched and not yet delivered."""

from collections.abc import Callable
from typing import Any

from aiokafka import TopicPartition

from headrace.ports import CommitTracker, Delivery, LogReceipt, Run
from headrace_kafka._records import decode_key, partition_name, to_delivery

# aiokafka decompresses what it is asked for, by count. So this many can be larger than expected.
_MOST_UNPACKED = 100


class Backlog:
    """No method yields, unless a rebalance is under way."""

    def __init__(
        self,
        consumer: Any,
        tp: TopicPartition,
        tracker: CommitTracker,
        on_settled: Callable[[], None],
    ) -> None:
        self._consumer = consumer
        self._tp = tp
        self._tracker = tracker
        self._on_settled = on_settled
        self._tracked_to = 0  # the offset after the last that the tracker knows of
        self._largest: int | None = None  # of the records that were last unpacked together
        self.name = partition_name(*tp)
        self.unpacked: list[Any] = []
        """Records that aiokafka has handed over."""

        self.is_seeking = False
        """aiokafka has no position in the partition, so there is nothing to ask it for."""

    async def take(self, count: int, max_bytes: int, *, is_first: bool) -> Run | None:
        """The next records that fit these limits and the partition's shares, if any do."""
        name, tracker = self.name, self._tracker
        if not (room_in_bytes := tracker.room_in_bytes(name)):
            return None
        if is_fresh := not self.unpacked:
            await self._unpack(count, min(room_in_bytes, max_bytes))
        if not (records := self.unpacked[:count]):
            return None
        bodies, timestamps = [r.value for r in records], [r.timestamp for r in records]
        sizes = [len(body or b"") for body in bodies]
        if is_fresh:  # a poll's single record, or a few that are left over, would say too little
            self._largest = max(sizes)
        limit = max(max_bytes, sizes[0]) if is_first else max_bytes
        receipt = tracker.track_fitting(name, [r.offset for r in records], sizes, timestamps, limit)
        if receipt is None:
            return None
        self._tracked_to, count = receipt.position + 1, receipt.count
        del self.unpacked[:count], records[count:], bodies[count:], timestamps[count:]
        extras = timestamps, [r.headers for r in records]
        return Run(receipt, bodies, [decode_key(r.key) for r in records], _to_delivery, extras)

    async def peek(self) -> None:
        """Make the next record's time known, if no earlier record is unsettled."""
        if not self.unpacked and self._tracker.is_settled(self.name):
            await self._unpack(1, 0)

    def unsettled_since(self) -> float | None:
        timestamp = self._tracker.unsettled_since(self.name)  # in milliseconds, as it was given
        if self._tracker.is_settled(self.name) and self.unpacked:
            timestamp = self.unpacked[0].timestamp
        return timestamp / 1000 if timestamp and timestamp > 0 else None

    async def _unpack(self, count: int, max_bytes: int) -> None:
        if self.is_seeking:
            return
        fitting = 1 if self._largest is None else max(1, max_bytes // max(1, self._largest))
        wanted = min(count, fitting, _MOST_UNPACKED)
        if records := (await self._consumer.getmany(self._tp, max_records=wanted)).get(self._tp):
            self.unpacked += records
        elif self._consumer.last_poll_timestamp(self._tp) is not None:  # so it has a position
            # Past what holds no record, such as a transaction's marker. Only after an empty
            # `getmany`: otherwise it may be past a record whose error is yet to be raised.
            position = await self._consumer.position(self._tp)
            if position != self._tracked_to:
                self.move_to(position)

    def move_to(self, position: int) -> None:
        """Have this offset committed, once all that was delivered is settled."""
        self._tracked_to = position
        self._tracker.settle([self._tracker.track(self.name, position - 1)])
        self._on_settled()


def _to_delivery(
    receipt: LogReceipt, body: bytes | None, key: str | None, timestamp: Any, headers: Any
) -> Delivery:
    return to_delivery(receipt.partition, receipt.position, timestamp, key, body, headers, receipt)
