"""Membership of a consumer group."""

import asyncio
import sys
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from itertools import chain
from typing import Any

from aiokafka import ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import CommitFailedError, KafkaError

from headrace import ConfigurationError, TransportError, UnsupportedError
from headrace.ports import (
    CommitTracker,
    Delivery,
    LogReceipt,
    Ordering,
    Outcome,
    ReceiveLimits,
    Release,
    Run,
    Subscription,
    SubscriptionContext,
    capacity_bytes_of,
)
from headrace_kafka._clients import classify, count_partitions, disconnect, start_consumer
from headrace_kafka._committer import Committer
from headrace_kafka._fetch_sizes import FetchSizes
from headrace_kafka._looking import open_onlooker
from headrace_kafka._reader import Reader
from headrace_kafka._records import partition_name
from headrace_kafka._session import Session
from headrace_kafka._settings import Settings
from headrace_kafka._stalls import Stalls

_LIMITS = ReceiveLimits(max_messages=10_000, max_receipts=100_000, ordering=Ordering.LOG)

# Shares of the rebalance timeout. The rest is for hearing of the rebalance and rejoining.
_TO_FINISH = 0.6
_TO_COMMIT = 0.2

# aiokafka would keep trying. This ends before core gives up, so the error can name the cause.
_PING_TIMEOUT = 6.0
_PING_RECHECK = 0.1


def _refuse_eager_tasks(settings: Settings) -> None:
    """aiokafka's group coordinator starts its task before it has set itself up."""
    factory = asyncio.get_running_loop().get_task_factory()
    if factory is not None and factory is getattr(asyncio, "eager_task_factory", None):
        raise ConfigurationError(
            "HR006",
            f"Kafka topic {settings.topic!r} cannot be read on a loop with "
            "asyncio.eager_task_factory, under which aiokafka fails; remove the factory, or give "
            "the app a loop of its own with app.in_thread()",
        )


@asynccontextmanager
async def subscribe(
    settings: Settings, sizes: FetchSizes, context: SubscriptionContext
) -> AsyncIterator[Subscription]:
    settings.require("consumer")
    _refuse_eager_tasks(settings)
    options = settings.for_consumer()
    options |= sizes.choose(capacity_bytes_of(context), await count_partitions(options, settings))
    consumer = await start_consumer(options, settings)
    member = _Member(consumer, settings, sizes, context)
    cancelled = False
    try:
        await member.join()
        yield member
    except asyncio.CancelledError:
        cancelled = True
        raise
    finally:
        await member.leave(wait=not cancelled)


class _Member(ConsumerRebalanceListener):  # type: ignore[misc]
    """A subscription. aiokafka rebalances eagerly: each time, every partition is revoked."""

    limits = _LIMITS

    def __init__(
        self, consumer: Any, settings: Settings, sizes: FetchSizes, context: SubscriptionContext
    ) -> None:
        options = settings.for_consumer()
        self._consumer = consumer
        self._settings = settings
        self._context = context
        self._tracker = tracker = CommitTracker(
            capacity=context.capacity,
            batch_size=context.batch_size,
            capacity_bytes=capacity_bytes_of(context),
        )
        self._session = session = Session(options)
        stalls = Stalls(consumer, options["request_timeout_ms"] / 1000, sizes)
        self._committer = committer = Committer(
            consumer, settings, tracker, session, context, lambda: self._reader.wake()
        )
        self._reader: Reader = Reader(
            consumer, settings.topic, tracker, session, stalls, context, committer.wake
        )
        self._owned: dict[str, TopicPartition] = {}
        self._joined = asyncio.Event()
        self._leaving = False

    async def join(self) -> None:
        self._consumer.subscribe([self._settings.topic], listener=self)
        if self._settings.start == "latest":  # so that what is written from now on is read
            with suppress(TimeoutError):
                await asyncio.wait_for(self._joined.wait(), self._settings.timeout)

    async def leave(self, *, wait: bool) -> None:
        self._leaving = True
        try:
            await self._committer.stop()
            await self._committer.flush(self._settings.timeout if wait else 0)
        except asyncio.CancelledError:
            wait = False
            if self._tracker.unsaved():
                raise self._committer.failure(TimeoutError()) from None
            raise
        finally:
            self._reader.assign(())
            self._disown()
            try:
                await self._reader.close()
            finally:
                await disconnect(self._consumer, wait=wait)

    async def receive(self, max_messages: int) -> Sequence[Delivery]:
        return await self.receive_within(max_messages, sys.maxsize)

    async def receive_within(self, max_messages: int, max_bytes: int) -> Sequence[Delivery]:
        runs = await self.receive_runs(max_messages, max_bytes)
        return list(chain.from_iterable(map(Run.deliveries, runs))) or ()

    async def receive_runs(self, max_messages: int, max_bytes: int) -> Sequence[Run]:
        return await self._reader.receive(max_messages, max_bytes)

    def owns(self, partition: str) -> bool:
        return partition in self._owned and self._session.is_certain

    async def ping(self) -> None:
        """Ask the partitions' leaders. The session shows whether the coordinator answers."""
        topic = self._settings.topic
        action = f"reach the brokers of Kafka topic {topic!r}"
        try:
            async with asyncio.timeout(min(_PING_TIMEOUT, self._settings.timeout)):
                partitions = list(self._owned.values()) or [TopicPartition(topic, 0)]
                await self._consumer.end_offsets(partitions)
                action = f"confirm membership of Kafka group {self._settings.group!r}"
                while self._committer.is_running and not self._session.is_certain:  # noqa: ASYNC110
                    await asyncio.sleep(_PING_RECHECK)
        except (KafkaError, TimeoutError) as error:
            raise classify(action, error) from error

    def interrupt(self) -> None:
        self._reader.interrupt()

    async def ack(self, receipts: Sequence[Any]) -> Sequence[Outcome]:
        return self._settle(receipts)

    def ack_run(self, receipt: LogReceipt) -> Outcome:
        return self._settle([receipt])[0]

    def _settle(self, receipts: Sequence[LogReceipt]) -> Sequence[Outcome]:
        outcomes = self._tracker.settle(receipts)
        self._committer.wake()
        self._reader.wake()  # a partition may have room again
        return outcomes

    async def release(self, releases: Sequence[Release]) -> Sequence[Outcome]:
        raise UnsupportedError("a Kafka record cannot be given back; leave it unacknowledged")

    async def extend(self, receipts: Sequence[Any]) -> Sequence[Outcome]:
        raise UnsupportedError("a Kafka record has no lease to extend")

    async def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        try:
            if self._settings.start != "earliest":
                await self._skip_history(assigned)
        except CommitFailedError:
            return  # The group has changed again, and another assignment follows.
        except (KafkaError, TimeoutError, TransportError) as error:
            self._reader.fail(error)
        if assigned and not self._leaving:
            self._owned = {partition_name(*tp): tp for tp in assigned}
            for name in self._owned:
                self._tracker.assign(name)
            self._reader.assign(assigned)
            self._committer.start(assigned)
        self._joined.set()

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        self._reader.assign(())
        if self._leaving or not self._owned:
            return
        allowed = self._settings.for_consumer()["rebalance_timeout_ms"] / 1000
        try:
            await asyncio.gather(
                self._committer.stop(),
                self._context.revoke(list(self._owned), allowed * _TO_FINISH),
            )
            await self._committer.flush(allowed * _TO_COMMIT)
        except TransportError as error:
            self._context.report_error(error)
        finally:
            self._disown()

    def _disown(self) -> None:
        self._session.end()
        owned, self._owned = self._owned, {}
        for name in owned:
            self._tracker.unassign(name)

    async def _skip_history(self, assigned: Collection[TopicPartition]) -> None:
        """Skip ahead in each partition that is new to the group, and commit that.

        Otherwise the next owner would look up a later end, and skip what came between.
        """
        consumer = self._consumer
        consumer.pause(*assigned)
        async with asyncio.timeout(self._settings.timeout):
            offsets = await asyncio.gather(*map(consumer.committed, assigned))
            if new := [tp for tp, offset in zip(assigned, offsets, strict=True) if offset is None]:
                starts = await self._starts_of(new)
                await consumer.commit(starts)
                for tp, start in starts.items():
                    consumer.seek(tp, start)
        consumer.resume(*assigned)

    async def _starts_of(self, partitions: list[TopicPartition]) -> dict[TopicPartition, int]:
        if not isinstance(start := self._settings.start, datetime):
            return dict(await self._consumer.end_offsets(partitions))
        async with open_onlooker(self._settings) as onlooker:
            offsets = await onlooker.offsets_at(start.timestamp())
        return {tp: offsets[tp] for tp in partitions}
