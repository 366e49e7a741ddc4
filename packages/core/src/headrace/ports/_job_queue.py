"""The transport for one queue of a job store. It works with any store."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from headrace._errors import ConfigurationError, InvalidMessageError
from headrace.ports._consumer import ReceiveLimits, Release, Subscription, SubscriptionContext
from headrace.ports._messages import Delivery, Failure, Outcome, Outgoing
from headrace.ports._producer import Sender, SendFeatures, SendLimits

if TYPE_CHECKING:
    from headrace.ports._jobs import JobStore

logger = logging.getLogger("headrace.jobs")

MAX_CALL = 1000
MAX_MESSAGE_BYTES = 8 * 2**20
# A name and an id share one index entry, which PostgreSQL limits to about 2,700 bytes.
MAX_NAME_BYTES = 255
MAX_ID_BYTES = 1024
MAX_ERROR_LENGTH = 2000
MAX_INTEGER = 2**31 - 1
# A shorter timer could fire before the clock has moved, and so spin.
SHORTEST_WAIT = 0.001

_STALE = Failure("the job's lease ran out, or the job was already settled or purged")


class JobQueue:
    """One queue of a job store, as a transport. Get one from `JobStore.queue`.

    It is a `Producer` and a `Consumer`, and does not keep the messages of a key in order.
    """

    messaging_system = "headrace_jobs"

    def __init__(self, store: "JobStore", name: str, lease: float, max_deliveries: int) -> None:
        if not _is_name(name, MAX_NAME_BYTES):
            raise ConfigurationError(
                "HR006",
                f"a queue's name must be text of 1 to {MAX_NAME_BYTES} bytes with no NUL, "
                f"got {name!r:.80}",
            )
        if not (isinstance(lease, int | float) and 0 < lease < math.inf):
            raise ConfigurationError(
                "HR006", f"lease must be a finite number of seconds above 0, got {lease!r}"
            )
        if not (isinstance(max_deliveries, int) and 1 <= max_deliveries <= MAX_INTEGER):
            raise ConfigurationError(
                "HR006",
                f"max_deliveries must be an integer, 1 to {MAX_INTEGER}, got {max_deliveries!r}",
            )
        self.store = store
        self.name = name
        self.lease = lease
        self.max_deliveries = max_deliveries
        self.features = SendFeatures(
            id=True,
            headers=True,
            delay=True,
            priority=True,
            tombstones=True,
            waits_for_room=store.max_hot_jobs is not None,
        )

    def __repr__(self) -> str:
        return f"{self.store!r}.queue({self.name!r})"

    def check(self, message: Outgoing) -> None:
        """Raise `InvalidMessageError` for an id, delay, priority or header that is not allowed.

        The rules are those of the strictest store, so that all stores behave alike.
        """
        job_id, delay, priority = message.id, message.delay, message.priority
        if job_id is not None and not _is_name(job_id, MAX_ID_BYTES):
            raise InvalidMessageError(
                f"a job's id must be text of 1 to {MAX_ID_BYTES} bytes with no NUL, "
                f"got {job_id!r:.80}"
            )
        if delay is not None and not (isinstance(delay, int | float) and 0 <= delay < math.inf):
            raise InvalidMessageError(f"delay must be finite seconds, 0 or more, got {delay!r}")
        if priority is not None and not (
            isinstance(priority, int) and abs(priority) <= MAX_INTEGER
        ):
            raise InvalidMessageError(
                f"priority must be an integer within {MAX_INTEGER} of 0, got {priority!r}"
            )
        if message.headers:
            for name, value in message.headers.items():
                if not (_is_text(name) and (isinstance(value, bytes) or _is_text(value))):
                    raise InvalidMessageError(
                        f"header {name!r:.80} must have valid Unicode as its name, "
                        "and that or bytes as its value"
                    )

    @asynccontextmanager
    async def open_sender(self) -> AsyncIterator[Sender]:
        """Open the store, and yield a sender that adds jobs to this queue."""
        async with self.store:
            yield _JobSender(self)

    @asynccontextmanager
    async def subscribe(self, context: SubscriptionContext) -> AsyncIterator[Subscription]:
        """Open the store, and yield a subscription that takes jobs from this queue."""
        subscription = _JobSubscription(self)
        async with self.store, self.store.watch_jobs(self.name, subscription.wake):
            yield subscription


class _JobSender:
    def __init__(self, queue: JobQueue) -> None:
        self._queue = queue
        # A put is all or nothing, so it may pass the store's cap. This holds that to 1%.
        cap = queue.store.max_hot_jobs
        self.limits = SendLimits(
            max_messages=MAX_CALL if cap is None else max(1, min(cap // 100, MAX_CALL)),
            max_bytes=2 * MAX_MESSAGE_BYTES,
            max_message_bytes=MAX_MESSAGE_BYTES,
        )

    def size_of(self, message: Outgoing) -> int:
        size = len(message.body or b"")
        if message.headers:
            for name, value in message.headers.items():
                size += len(name.encode())
                size += len(value.encode() if isinstance(value, str) else value)
        return size

    async def send(self, batch: Sequence[Outgoing]) -> Sequence[Outcome]:
        await self._queue.store.put_jobs(self._queue.name, batch)
        return [None] * len(batch)


class _JobSubscription:
    def __init__(self, queue: JobQueue) -> None:
        self._queue = queue
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._interrupted = False
        self.limits = ReceiveLimits(max_messages=MAX_CALL, max_receipts=MAX_CALL, lease=queue.lease)

    def wake(self) -> None:
        if not self._changed.is_set():
            with suppress(RuntimeError):  # a loop that has closed must not fail another's write
                self._loop.call_soon_threadsafe(self._changed.set)

    def interrupt(self) -> None:
        self._interrupted = True
        self._changed.set()

    async def receive(self, max_messages: int) -> Sequence[Delivery]:
        queue = self._queue
        try:
            while True:
                self._changed.clear()  # before the take, so that no change can fall between
                taken = await queue.store.take_jobs(
                    queue.name, max_messages, queue.lease, queue.max_deliveries
                )
                self._report_dead(taken.died)
                if taken.deliveries or self._interrupted:
                    return taken.deliveries
                wait = None if taken.retry_in is None else max(taken.retry_in, SHORTEST_WAIT)
                with suppress(TimeoutError):
                    async with asyncio.timeout(wait):
                        await self._changed.wait()
                if self._interrupted:
                    return []
        finally:
            self._interrupted = False

    async def ack(self, receipts: Sequence[Any]) -> Sequence[Outcome]:
        return _outcomes(await self._queue.store.ack_jobs(receipts))

    async def extend(self, receipts: Sequence[Any]) -> Sequence[Outcome]:
        return _outcomes(await self._queue.store.extend_jobs(receipts, self._queue.lease))

    async def release(self, releases: Sequence[Release]) -> Sequence[Outcome]:
        queue = self._queue
        storable = [_with_storable_error(release) for release in releases]
        states = await queue.store.release_jobs(queue.name, storable, queue.max_deliveries)
        self._report_dead(states.count("dead"))
        return _outcomes(states)

    def _report_dead(self, count: int) -> None:
        if count:
            logger.warning(
                "%d job(s) of queue %r ran out of deliveries and are dead; requeue or purge them",
                count,
                self._queue.name,
            )


def _outcomes(answers: Iterable[object]) -> list[Outcome]:
    return [None if answer else _STALE for answer in answers]


def _with_storable_error(release: Release) -> Release:
    if release.error is None:
        return release
    error = release.error[:MAX_ERROR_LENGTH].encode(errors="backslashreplace").decode()
    return replace(release, error=error.replace("\0", r"\x00"))


def _is_text(value: object) -> bool:
    """Whether it is a `str` that UTF-8 can carry, as one with a lone surrogate is not."""
    return isinstance(value, str) and (
        value.isascii() or value.encode(errors="replace").decode() == value
    )


def _is_name(value: str, max_bytes: int) -> bool:
    return _is_text(value) and "\0" not in value and 0 < len(value.encode()) <= max_bytes
