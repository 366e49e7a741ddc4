"""The subscription that core calls. It draws on the pages of the shards being read."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Final, Protocol

from headrace import TransportError, UnsupportedError
from headrace.ports import (
    CommitTracker,
    Delivery,
    Ordering,
    Outcome,
    ReceiveLimits,
    Release,
    SubscriptionContext,
    capacity_bytes_of,
)

_MAX_PAGE: Final = 10_000  # the limit of GetRecords
_MIN_PAGE: Final = 1_000  # a second of a shard's writes, so that a reader can always catch up
_CAPACITIES_AHEAD: Final = 10


class Reader(Protocol):
    error: TransportError | None

    def deliver(self, deliveries: list[Delivery], max_messages: int, max_bytes: int) -> int: ...


class Source(Protocol):
    """A shard that this worker has taken."""

    @property
    def reader(self) -> Reader: ...

    @property
    def is_certain(self) -> bool: ...


class Intake:
    limits: Final = ReceiveLimits(
        max_messages=_MAX_PAGE, max_receipts=_MAX_PAGE, ordering=Ordering.LOG
    )

    def __init__(
        self, context: SubscriptionContext, probes: Sequence[Callable[[], Awaitable[object]]]
    ) -> None:
        self.context = context
        self._probes = probes
        self._capacity_bytes = capacity_bytes_of(context)
        self.commits = CommitTracker(
            capacity=context.capacity,
            batch_size=context.batch_size,
            capacity_bytes=self._capacity_bytes,
        )
        self._sources: dict[str, Source] = {}
        self._changed = asyncio.Event()
        self._interrupted = False
        self._fault: Exception | None = None

    async def receive(self, max_messages: int) -> Sequence[Delivery]:
        return await self.receive_within(max_messages, sys.maxsize)

    async def receive_within(self, max_messages: int, max_bytes: int) -> Sequence[Delivery]:
        self._interrupted = False
        while not self._interrupted:
            if self._fault is not None:
                raise self._fault
            if deliveries := self._take(max_messages, max_bytes):
                return deliveries
            self._changed.clear()
            await self._changed.wait()
        return ()

    def owns(self, partition: str) -> bool:
        source = self._sources.get(partition)
        return source is not None and source.is_certain

    async def ping(self) -> None:
        for probe in self._probes:
            await probe()
        # Reads may go to another host than the probe, and must not be spent on a ping.
        for shard, source in self._sources.items():
            if (error := source.reader.error) is not None:
                raise TransportError(f"cannot read {shard}: {error}") from error

    def interrupt(self) -> None:
        self._interrupted = True
        self.wake()

    async def ack(self, receipts: Sequence[Any]) -> Sequence[Outcome]:
        self.wake()  # a shard that had used its share may have room again
        return self.commits.settle(receipts)

    async def release(self, releases: Sequence[Release]) -> Sequence[Outcome]:
        raise UnsupportedError("a Kinesis record cannot be given back; leave it unacknowledged")

    async def extend(self, receipts: Sequence[Any]) -> Sequence[Outcome]:
        raise UnsupportedError("a Kinesis record has no lease of its own to extend")

    @property
    def page_size(self) -> int:
        """Reads are rationed, so a page has to be larger than the channel's buffer."""
        share = _CAPACITIES_AHEAD * self.context.capacity // max(1, len(self._sources))
        return min(max(share, _MIN_PAGE), _MAX_PAGE)

    @property
    def page_bytes(self) -> int:
        return self._capacity_bytes // max(1, len(self._sources))

    def add(self, shard: str, source: Source) -> None:
        self.commits.assign(shard)
        self._sources[shard] = source

    def stop_delivering(self, shard: str) -> None:
        """What the shard has delivered can still be settled."""
        self._sources.pop(shard, None)

    def remove(self, shard: str) -> None:
        self.stop_delivering(shard)
        self.commits.unassign(shard)
        self.wake()  # the other shards' shares have grown

    def wake(self) -> None:
        self._changed.set()

    def report(self, error: Exception) -> None:
        """Show an error of background work. One that cannot pass ends the subscription."""
        if isinstance(error, TransportError) and error.retryable:
            self.context.report_error(error)
        elif self._fault is None:
            self._fault = error
            self.wake()

    def _take(self, max_messages: int, max_bytes: int) -> list[Delivery]:
        deliveries: list[Delivery] = []
        for shard, source in list(self._sources.items()):
            before = len(deliveries)
            max_bytes -= source.reader.deliver(deliveries, max_messages, max_bytes)
            # One whose record did not fit stays in front, where any size is allowed.
            if len(deliveries) > before:
                self._sources[shard] = self._sources.pop(shard)
                if len(deliveries) == max_messages or max_bytes <= 0:
                    break
        return deliveries
