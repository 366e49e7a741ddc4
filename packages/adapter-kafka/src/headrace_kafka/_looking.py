"""Reading a topic and a group's offsets, without joining the group."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from headrace.ports import Backlog, Delivery, PartitionLag
from headrace_kafka._clients import classify, count_partitions, disconnect, start_consumer
from headrace_kafka._records import decode_key, partition_name, to_delivery
from headrace_kafka._settings import Settings

_POLL_MS = 200


@contextmanager
def translating(action: str, settings: Settings) -> Iterator[None]:
    try:
        yield
    except (KafkaError, TimeoutError) as error:
        raise classify(f"{action} Kafka topic {settings.topic!r}", error) from error


@asynccontextmanager
async def open_onlooker(settings: Settings) -> AsyncIterator["Onlooker"]:
    settings.require("producer")  # which needs brokers, and no group
    options = settings.for_consumer() | {"group_id": None, "auto_offset_reset": "earliest"}
    options |= {"max_partition_fetch_bytes": 2**16}  # a broker sends a larger batch regardless
    count = await count_partitions(options, settings)
    consumer = await start_consumer(options, settings)
    try:
        yield Onlooker(consumer, settings, count)
    finally:
        await disconnect(consumer, wait=False)


class Onlooker:
    def __init__(self, consumer: Any, settings: Settings, count: int) -> None:
        self._consumer = consumer
        self._timeout = settings.timeout
        self.partitions = [TopicPartition(settings.topic, number) for number in range(count)]
        consumer.assign(self.partitions)
        consumer.pause(*self.partitions)

    async def bounds(self) -> dict[TopicPartition, range]:
        first = await self._consumer.beginning_offsets(self.partitions)
        ends = await self._consumer.end_offsets(self.partitions)
        return {tp: range(first[tp], ends[tp]) for tp in self.partitions}

    async def records(self, tp: TopicPartition, offsets: range, most: int = 500) -> list[Any]:
        """The first records among these offsets, some of which may be gaps."""
        consumer = self._consumer
        consumer.seek(tp, offsets.start)
        consumer.resume(tp)
        try:
            async with asyncio.timeout(self._timeout):
                while await consumer.position(tp) < offsets.stop:
                    if found := await consumer.getmany(tp, timeout_ms=_POLL_MS, max_records=most):
                        return [each for each in found[tp] if each.offset < offsets.stop]
            return []
        finally:
            consumer.pause(tp)

    async def time_at(self, tp: TopicPartition, offsets: range) -> float | None:
        """When the first of these records was written. None if there is none."""
        found = await self.records(tp, offsets, 1)
        return found[0].timestamp / 1000 if found else None

    async def offsets_at(self, when: float) -> dict[TopicPartition, int]:
        """Of the first records at or after this time, or else of the partitions' ends."""
        bounds, millis = await self.bounds(), max(0, int(when * 1000))
        known = await self._consumer.offsets_for_times(dict.fromkeys(bounds, millis))
        return {
            tp: known[tp].offset if known[tp] else await self._bisect(tp, offsets, millis / 1000)
            for tp, offsets in bounds.items()
        }

    async def _bisect(self, tp: TopicPartition, offsets: range, when: float) -> int:
        """A broker with no index of times answers as it would for a time past the end."""
        low, high = offsets.start, offsets.stop
        while low < high:
            middle = high - 1 if high == offsets.stop else (low + high) // 2
            found = await self.time_at(tp, range(middle, offsets.stop))
            low, high = (middle + 1, high) if found is not None and found < when else (low, middle)
        return low


@asynccontextmanager
async def open_observer(settings: Settings) -> AsyncIterator[Callable[[], Awaitable[Backlog]]]:
    async with open_onlooker(settings) as onlooker:
        # It subscribes to nothing, so it only asks the group's coordinator, and never joins.
        group: Any = settings.group and await start_consumer(settings.for_consumer(), settings)
        times: dict[TopicPartition, tuple[int, float]] = {}

        async def lag_of(tp: TopicPartition, offsets: range) -> PartitionLag:
            name, committed = partition_name(*tp), await group.committed(tp)
            if committed is None and settings.start != "earliest":
                return PartitionLag(name)  # that depends on when a worker first comes
            unread = range(max(offsets.start, committed or 0), offsets.stop)
            if unread and times.get(tp, (None,))[0] != unread.start:
                if (written := await onlooker.time_at(tp, unread)) is None:
                    return PartitionLag(name, 0, 0)
                times[tp] = unread.start, written
            age = max(0, time.time() - times[tp][1]) if unread else 0
            return PartitionLag(name, len(unread), None if unread and times[tp][1] < 0 else age)

        async def read() -> Backlog:
            with translating("look at", settings):
                bounds = await onlooker.bounds()
                retained = sum(map(len, bounds.values()))
                if not group:
                    return Backlog(retained=retained)
                lags = await asyncio.gather(*(lag_of(*each) for each in bounds.items()))
            return Backlog.of_partitions(lags, retained)

        try:
            yield read
        finally:
            if group:
                await disconnect(group, wait=False)


async def browse(
    settings: Settings, since: float | None, newest: int | None
) -> AsyncGenerator[Delivery, None]:
    with translating("read", settings):
        async with open_onlooker(settings) as onlooker:
            starts = {} if since is None else await onlooker.offsets_at(since)
            for tp, offsets in (await onlooker.bounds()).items():
                start = max(starts.get(tp, 0), offsets[-newest:].start if newest else offsets.start)
                while records := await onlooker.records(tp, range(start, offsets.stop)):
                    start = records[-1].offset + 1
                    for r in records:
                        parts = r.offset, r.timestamp, decode_key(r.key), r.value, r.headers
                        yield to_delivery(partition_name(*tp), *parts, None)
