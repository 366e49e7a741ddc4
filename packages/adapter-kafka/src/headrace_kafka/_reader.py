"""Taking records from aiokafka, no faster than each partition's share of capacity allows."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any

from aiokafka import TopicPartition

from headrace import TransportError
from headrace.ports import CommitTracker, Run, SubscriptionContext
from headrace_kafka._backlog import Backlog
from headrace_kafka._clients import cancel, classify
from headrace_kafka._positions import NO_POSITION, describe_move, lost_position, seek_oldest
from headrace_kafka._session import Session
from headrace_kafka._stalls import Stalls

_POLL_MS = 1000


class Reader:
    """Reads the assigned partitions in turn.

    A partition without room is held back by not asking for it: aiokafka keeps one fetch of it
    and makes no other. `pause` would drop that fetch, to be made again for each share.

    Whatever may wait in `getmany` does so in a task of its own, which is left to time out. So
    `receive` can return at any moment, and no rebalance waits for it.
    """

    def __init__(
        self,
        consumer: Any,
        topic: str,
        tracker: CommitTracker,
        session: Session,
        stalls: Stalls,
        context: SubscriptionContext,
        on_settled: Callable[[], None],
    ) -> None:
        self._consumer = consumer
        self._topic = topic
        self._tracker = tracker
        self._session = session
        self._stalls = stalls
        self._context = context
        self._on_settled = on_settled
        self._partitions: dict[TopicPartition, Backlog] = {}
        self._polled: set[TopicPartition] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._seeks: set[asyncio.Task[None]] = set()
        self._changed = asyncio.Event()
        self._interrupted = False
        self._error: TransportError | None = None
        self._spawn(self._stay_in_group())

    def assign(self, partitions: Iterable[TopicPartition]) -> None:
        while self._seeks:
            self._seeks.pop().cancel()
        self._partitions = {
            tp: Backlog(self._consumer, tp, self._tracker, self._on_settled)
            for tp in sorted(partitions)
        }
        self._stalls.forget()
        self.wake()

    def wake(self) -> None:
        self._changed.set()

    def interrupt(self) -> None:
        self._interrupted = True
        self.wake()

    def fail(self, error: BaseException) -> None:
        """Deliver no more. aiokafka may have stepped over a record, so only a restart is safe."""
        if self._error is None:
            self._error = classify(f"read Kafka topic {self._topic!r}", error)
            self._error.retryable = False
        self.wake()

    async def close(self) -> None:
        await cancel(list(self._tasks))

    async def receive(self, max_messages: int, max_bytes: int) -> Sequence[Run]:
        self._interrupted = False
        while not self._interrupted:
            self._changed.clear()
            runs, empty = await self._take(max_messages, max_bytes)
            if empty:  # even beside busy ones, or each call would ask for them again
                self._polled.update(empty)
                self._spawn(self._poll(empty))
            if runs:
                return runs
            await self._changed.wait()
        return ()

    async def _take(
        self, max_messages: int, max_bytes: int
    ) -> tuple[list[Run], list[TopicPartition]]:
        """What is already fetched, and the partitions that have nothing though they have room.

        It never yields, so the assignment cannot change.
        """
        if self._error is not None:
            raise self._error
        runs: list[Run] = []
        empty: list[TopicPartition] = []
        max_messages = self._whole_batches(max_messages)
        for tp, backlog in list(self._partitions.items()):
            if tp in self._polled or not (room := self._tracker.room(backlog.name)):
                continue
            before = len(runs)
            count = self._whole_batches(min(max_messages, room)) if self._session.is_certain else 0
            try:
                while count and (run := await backlog.take(count, max_bytes, is_first=not runs)):
                    runs.append(run)
                    count -= run.receipt.count
                    max_messages -= run.receipt.count
                    max_bytes -= run.receipt.size
                    if backlog.unpacked:
                        break
            except NO_POSITION as error:
                self._seek(error)
                continue
            except Exception as error:
                self.fail(error)
                break
            if len(runs) > before:
                # One whose record did not fit stays in front, where any size is allowed.
                self._partitions[tp] = self._partitions.pop(tp)
                if not max_messages or max_bytes <= 0:
                    break
            elif not (backlog.unpacked or backlog.is_seeking):
                empty.append(tp)
        return runs, empty

    def _whole_batches(self, count: int) -> int:
        """Then core seldom has to cut a run in two. What is left comes with the next call."""
        return count - count % self._context.batch_size or count

    async def _poll(self, partitions: Sequence[TopicPartition]) -> None:
        """Wait a while for any of these partitions to have a record."""
        began = time.monotonic()
        try:
            found = await self._consumer.getmany(*partitions, timeout_ms=_POLL_MS, max_records=1)
        except NO_POSITION as error:
            found = {}
            self._seek(error)
        for tp, records in found.items():
            self._partitions[tp].unpacked += records
        self._polled.difference_update(partitions)
        if self._session.is_certain:
            # Any longer was a rebalance or a frozen process.
            seconds = min(time.monotonic() - began, _POLL_MS / 1000)
            self._stalls.waited([tp for tp in partitions if tp in self._partitions], seconds)
        else:  # an outage, against which smaller fetches are no help
            self._stalls.forget()
        self.wake()

    def _seek(self, error: Exception) -> None:
        """Go to the oldest record. Even with start="latest", what is left must not be skipped."""
        tp, lost = lost_position(error)
        backlog = self._partitions.get(tp)
        if backlog is None or backlog.is_seeking or self._error is not None:
            return

        async def seek() -> None:
            oldest = await seek_oldest(self._consumer, tp)
            if lost is not None:
                self._context.report_error(describe_move(backlog.name, lost, oldest))
                backlog.move_to(oldest)
            backlog.is_seeking = False
            self.wake()

        backlog.is_seeking = True
        self._seeks.add(task := self._spawn(seek()))
        task.add_done_callback(self._seeks.discard)

    async def _stay_in_group(self) -> None:
        """Keep polling, for nothing: a consumer that stops is made to leave its group."""
        nothing = [TopicPartition(self._topic, -1)]
        while True:
            await self._poll(nothing)
            self._context.report_lag(await self._lag())

    async def _lag(self) -> float:
        """aiokafka fetches ahead even for a paused channel, so the next record is there to see."""
        now = oldest = time.time()
        for tp, backlog in self._partitions.items():
            if tp not in self._polled and self._error is None:
                try:
                    await backlog.peek()
                except NO_POSITION as error:
                    self._seek(error)
                except Exception as error:
                    self.fail(error)
            oldest = min(oldest, backlog.unsettled_since() or now)
        return now - oldest

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work, name=f"headrace-kafka poll {self._topic}")
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)
