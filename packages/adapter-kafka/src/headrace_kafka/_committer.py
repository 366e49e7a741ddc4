"""Committing each partition up to its first unsettled record."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import CommitFailedError, KafkaError

from headrace import TransportError
from headrace.ports import CommitTracker, LogReceipt, SubscriptionContext
from headrace_kafka._clients import cancel, classify
from headrace_kafka._session import Session
from headrace_kafka._settings import Settings

# Under load, this much work shares one commit, and is what a killed worker repeats.
_INTERVAL = 0.1
_RETRY_INTERVAL = 1.0


class Committer:
    """Commits in the background, one call at a time, so that no commit overtakes another.

    Each commit also confirms the session. With nothing new to commit, it repeats an old offset.
    """

    def __init__(
        self,
        consumer: Any,
        settings: Settings,
        tracker: CommitTracker,
        session: Session,
        context: SubscriptionContext,
        on_confirmed: Callable[[], None],
    ) -> None:
        self._consumer = consumer
        self._settings = settings
        self._tracker = tracker
        self._session = session
        self._context = context
        self._on_confirmed = on_confirmed
        self._assigned: deque[TopicPartition] = deque()
        self._due = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def start(self, assigned: Collection[TopicPartition]) -> None:
        self._assigned = deque(sorted(assigned, reverse=True))
        self._task = asyncio.create_task(self._run(), name="headrace-kafka commit")

    @property
    def is_running(self) -> bool:
        return self._task is not None and not self._task.done()

    def wake(self) -> None:
        self._due.set()

    async def stop(self) -> None:
        """End the background commits, so that none is retried under a later assignment."""
        if self._task is not None:
            await cancel([self._task])

    async def flush(self, timeout: float) -> None:
        """Make an assignment's last commit. Raise `TransportError`, naming what is left."""
        try:
            async with asyncio.timeout(timeout):
                # If the group went on without us and is now empty, a broker takes any offset.
                if not self._session.is_certain:
                    await asyncio.gather(*map(self._skip_if_passed, self._tracker.unsaved()))
                await self._commit(self._tracker.unsaved())
        except CommitFailedError as error:
            # The partitions are no longer ours. That is routine when workers stop together.
            self._context.report_error(self.failure(error))
        except (KafkaError, TimeoutError) as error:
            raise self.failure(error) from error

    def failure(self, error: BaseException) -> TransportError:
        """The error that names what is handled but not committed."""
        left = ", ".join(
            f"{receipt.partition} through offset {receipt.position}"
            for receipt in self._tracker.unsaved()
        )
        return classify(
            f"commit {left} for Kafka group {self._settings.group!r} (records that are handled "
            "but uncommitted may be delivered again)",
            error,
        )

    async def _run(self) -> None:
        with suppress(CommitFailedError):  # The group has changed, and a revoke follows.
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._session.until_renewal):
                        await self._due.wait()
                self._due.clear()
                saved = await self._attempt(self._save, self.failure)
                renewed = await self._attempt(self._renew, self._renewal_failure)
                if not saved:
                    self._due.set()
                await asyncio.sleep(_INTERVAL if saved and renewed else _RETRY_INTERVAL)

    async def _attempt(
        self, call: Callable[[], Awaitable[None]], explain: Callable[[Exception], TransportError]
    ) -> bool:
        try:
            async with asyncio.timeout(self._settings.timeout):
                await call()
        except CommitFailedError:
            raise
        except Exception as error:  # whatever it is: without this task, no batch would start
            self._context.report_error(explain(error))
            return False
        return True

    async def _save(self) -> None:
        await self._commit(self._tracker.unsaved())

    async def _renew(self) -> None:
        """Confirm the session if that is due, by committing an offset where it already stands."""
        if self._session.until_renewal:
            return
        # A commit that timed out may yet land, and must not be undone.
        unsaved = {self._partition(receipt) for receipt in self._tracker.unsaved()}
        tp = next((tp for tp in self._assigned if tp not in unsaved), None)
        if tp is None:
            return
        self._assigned.rotate(-1)  # If this fails, the trouble may be the partition's alone.
        offset = await self._consumer.committed(tp)
        if offset is None:
            offset = (await self._consumer.beginning_offsets([tp]))[tp]
        await self._send({tp: offset})
        self._assigned.rotate(1)

    def _renewal_failure(self, error: Exception) -> TransportError:
        return classify(f"confirm membership of Kafka group {self._settings.group!r}", error)

    async def _commit(self, receipts: Sequence[LogReceipt]) -> None:
        if not receipts:
            return
        try:
            await self._send({self._partition(r): r.position + 1 for r in receipts})
        except KafkaError as error:
            if len(receipts) == 1 or isinstance(error, CommitFailedError):
                raise
            # aiokafka does not say which partitions were refused.
            alone = [self._commit([receipt]) for receipt in receipts]
            if any(await asyncio.gather(*alone, return_exceptions=True)):
                raise
        for receipt in receipts:
            self._tracker.saved(receipt)

    async def _send(self, offsets: Mapping[TopicPartition, int]) -> None:
        sent_at = asyncio.get_running_loop().time()
        try:
            await self._consumer.commit(offsets)
        except CommitFailedError:
            self._session.end()
            raise
        was_certain = self._session.is_certain
        self._session.confirm(sent_at)
        if not was_certain:
            self._on_confirmed()

    async def _skip_if_passed(self, receipt: LogReceipt) -> None:
        if (await self._consumer.committed(self._partition(receipt)) or 0) > receipt.position:
            self._tracker.saved(receipt)

    def _partition(self, receipt: LogReceipt) -> TopicPartition:
        return TopicPartition(self._settings.topic, int(receipt.partition.rpartition("-")[2]))
