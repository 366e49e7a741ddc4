"""Strict brokers in memory, on the running loop's clock. Faults are injected through `fault`."""

import asyncio
import itertools
import json
import math
from collections import Counter
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from headrace import InvalidMessageError
from headrace.ports import (
    ID_HEADER,
    KEY_HEADER,
    CommitTracker,
    Delivery,
    EventRecords,
    Failure,
    Ordering,
    ReceiveLimits,
    Run,
    SendFeatures,
    SendLimits,
)


def now():
    return asyncio.get_running_loop().time()


def slows(operation, seconds):
    """A `fault` that makes each call of one operation take so long."""

    async def fault(called, argument):
        if called == operation:
            await asyncio.sleep(seconds)

    return fault


@dataclass(eq=False)
class Stored:
    body: bytes | None
    id: str
    key: str | None = None
    headers: dict = field(default_factory=dict)
    attempts: int = 0
    hidden_until: float = -math.inf
    receipt: int | None = None
    released_receipt: int | None = None
    error: str | None = None  # of its last release
    acked: bool = False


class Broker:
    """The producer and the event source, which queues and logs share."""

    features = SendFeatures(id=True, headers=True)
    ordering = Ordering.NONE
    text_only = False
    max_headers = math.inf
    partial_response = True

    def __init__(self, name="queue", latency=0.0, poll=1.0):
        self.event_name = name
        self.latency = latency
        self.poll = poll
        self.messages = []
        self.calls = []  # (time, operation, argument)
        self.open = 0
        self.most_at_once = Counter()  # by operation
        self._under_way = Counter()
        self.send_limits = SendLimits(
            max_messages=10,
            max_bytes=1000,
            max_message_bytes=1000,
            max_per_key=None if self.ordering is Ordering.NONE else 1,
            max_calls=4,
        )
        self._changed = None

    async def fault(self, operation, argument):
        """Runs before each call. It may raise, wait, or give {position: Failure}."""

    async def call(self, operation, argument):
        self.calls.append((now(), operation, argument))
        self._under_way[operation] += 1
        self.most_at_once[operation] = max(self.most_at_once[operation], self._under_way[operation])
        try:
            await asyncio.sleep(self.latency)
            return await self.fault(operation, argument) or {}
        finally:
            self._under_way[operation] -= 1

    def called(self, operation):
        return [argument for _, name, argument in self.calls if name == operation]

    def times_of(self, operation):
        return [at for at, name, _ in self.calls if name == operation]

    def put(self, *items, key=None, headers=None):
        for item in items:
            body = item if isinstance(item, bytes | None) else json.dumps(item).encode()
            name = key(item) if callable(key) else key
            self.store(Stored(body, f"m{len(self.messages)}", name, headers or {}))
        return self

    def store(self, message):
        self.messages.append(message)
        self.notify()

    def notify(self):
        if self._changed is not None:
            self._changed.set()
            self._changed = None

    async def changed(self, until):
        self._changed = self._changed or asyncio.Event()
        with suppress(TimeoutError):
            async with asyncio.timeout(max(until - now(), 1e-6)):
                await self._changed.wait()

    @property
    def items(self):
        return [json.loads(message.body) for message in self.messages]

    @property
    def unacked(self):
        return [message.id for message in self.messages if not message.acked]

    async def emptied(self, within=3600):
        deadline = now() + within
        while self.unacked:
            assert now() < deadline, f"never acknowledged: {self.unacked}"
            await self.changed(deadline)

    @asynccontextmanager
    async def connected(self, operation, connection):
        await self.call(operation, None)
        self.open += 1
        try:
            yield connection
        finally:
            self.open -= 1

    def check(self, message):
        if self.text_only and not (message.body and message.body.isascii()):
            raise InvalidMessageError("only text")
        if len(message.headers) > self.max_headers:
            raise InvalidMessageError("too many headers")

    def open_sender(self):
        return self.connected("open_sender", _Sender(self))

    def event(self):
        return {"fake": self.event_name, "records": [m for m in self.messages if not m.acked]}

    def names_in(self, event):
        return {event["fake"]} if isinstance(event, dict) and "fake" in event else None

    def read_event(self, event):
        deliveries, bodies = [self.delivery(m, None) for m in event["records"]], None
        if self.ordering is Ordering.NONE and not any(KEY_HEADER in m.headers for m in deliveries):
            with suppress(AttributeError, UnicodeDecodeError):
                bodies = [each.body.decode() for each in deliveries]
        return EventRecords(deliveries, self.ordering, bodies)

    def respond(self, unacked):
        return {"unacked": [each.id for each in unacked]} if self.partial_response else None

    def delivery(self, message, receipt):
        attempt = max(message.attempts, 1)
        return Delivery(message.body, message.id, message.headers, attempt, message.key, receipt)


class _Sender:
    def __init__(self, broker):
        self.broker = broker
        self.limits = broker.send_limits

    def size_of(self, message):
        return len(message.body or b"") + sum(len(k) + len(v) for k, v in message.headers.items())

    async def send(self, batch):
        assert 0 < len(batch) <= self.limits.max_messages
        assert sum(map(self.size_of, batch)) <= self.limits.max_bytes
        failures = await self.broker.call("send", list(batch))
        for position, message in enumerate(batch):
            if position not in failures:
                headers = dict(message.headers)
                name = headers.pop(ID_HEADER, message.id) or f"m{len(self.broker.messages)}"
                self.broker.store(Stored(message.body, name, message.key, headers))
        return [failures.get(position) for position in range(len(batch))]


class Queue(Broker):
    """Like SQS: leases, receipts that go stale, and long polls that cannot be interrupted."""

    def __init__(
        self, name="queue", *, fifo=False, lease=30, max_receipts=10, max_acks=4, **settings
    ):
        self.ordering = Ordering.KEY if fifo else Ordering.NONE
        super().__init__(name, **settings)
        self.limits = ReceiveLimits(
            max_messages=10,
            max_receipts=max_receipts,
            max_receives=8,
            max_acks=max_acks,
            lease=lease,
            ordering=self.ordering,
        )
        self.overwritten = []
        """The ids of messages whose release delay was replaced by an extend that came after it."""

        self._receipts = itertools.count()
        self._taken_over = []

    @property
    def lapsed(self):
        """The ids of messages whose leases ran out before they were acked or released."""
        unsettled = [m for m in self.messages if m.receipt is not None]
        return [*self._taken_over, *(m.id for m in unsettled if m.hidden_until <= now())]

    @property
    def in_hand(self):
        return [m for m in self.messages if m.receipt is not None and m.hidden_until > now()]

    def subscribe(self, context):
        return self.connected("subscribe", self)

    def interrupt(self):
        pass

    async def receive(self, max_messages):
        assert 0 < max_messages <= self.limits.max_messages
        await self.call("receive", max_messages)
        deadline = now() + self.poll
        while not (visible := self._visible()[:max_messages]) and now() < deadline:
            hidden = [m.hidden_until for m in self.messages if not m.acked]
            await self.changed(min([deadline, *(when for when in hidden if when > now())]))
        for message in visible:
            if message.receipt is not None:
                self._taken_over.append(message.id)
            message.released_receipt = None
            message.attempts += 1
            message.hidden_until = now() + self.limits.lease
            message.receipt = next(self._receipts)
        return [self.delivery(message, (message, message.receipt)) for message in visible]

    def _visible(self):
        left = [message for message in self.messages if not message.acked]
        hidden = [message for message in left if message.hidden_until > now()]
        blocked = {message.key for message in hidden} if self.ordering is Ordering.KEY else ()
        return [m for m in left if m.hidden_until <= now() and m.key not in blocked]

    async def _settle(self, operation, receipts, change, argument=None):
        assert 0 < len(receipts) <= self.limits.max_receipts
        failures = await self.call(operation, argument or [each.id for each, _ in receipts])
        outcomes = []
        for position, (message, receipt) in enumerate(receipts):
            stale = message.receipt != receipt or message.hidden_until <= now()
            outcomes.append(failures.get(position, Failure("stale receipt") if stale else None))
            if outcomes[-1] is None:
                change(position, message)
        self.notify()
        return outcomes

    async def ack(self, receipts):
        def delete(position, message):
            message.acked, message.receipt = True, None

        return await self._settle("ack", receipts, delete)

    async def release(self, releases):
        def hide(position, message):
            message.hidden_until = now() + releases[position].delay
            message.error = releases[position].error
            message.released_receipt, message.receipt = message.receipt, None

        record = [(each.receipt[0].id, each.delay) for each in releases]
        return await self._settle("release", [each.receipt for each in releases], hide, record)

    async def extend(self, receipts):
        def renew(position, message):
            message.hidden_until = now() + self.limits.lease

        outcomes = await self._settle("extend", receipts, renew)
        # To SQS a release and an extend are the same request, so the later one wins.
        for position, (message, receipt) in enumerate(receipts):
            if message.released_receipt == receipt:
                renew(position, message)
                self.overwritten.append(message.id)
        return outcomes


class Log(Broker):
    """Like Kafka. A message counts as acked once its partition is committed past it."""

    features = SendFeatures(id=True, headers=True, tombstones=True)
    ordering = Ordering.LOG

    def __init__(self, name="log", *, partitions=1, in_runs=False, **settings):
        super().__init__(name, **settings)
        self._member_kind = _RunMember if in_runs else _Member
        self.deliveries_made = 0
        self.partitions = {f"p{number}": [] for number in range(partitions)}
        self.member = None

    def partition_of(self, message):
        return f"p{sum((message.key or '').encode()) % len(self.partitions)}"

    def store(self, message):
        self.partitions[self.partition_of(message)].append(message)
        super().store(message)

    def delivery(self, message, receipt):
        partition = self.partition_of(message)
        self.deliveries_made += 1
        return Delivery(
            message.body, message.id, message.headers, 1, message.key, receipt, partition
        )

    def subscribe(self, context):
        self.member = self._member_kind(self, context)
        return self.connected("subscribe", self.member)


class _Member:
    limits = ReceiveLimits(max_messages=50, max_receipts=1000, ordering=Ordering.LOG)

    def __init__(self, log, context):
        self.log = log
        self.context = context
        self.tracker = CommitTracker(capacity=context.capacity, batch_size=context.batch_size)
        self.positions = {}
        self.interrupted = False
        for partition in log.partitions:
            self.assign(partition)

    def assign(self, partition):
        self.tracker.assign(partition)
        self.positions[partition] = sum(each.acked for each in self.log.partitions[partition])
        self.log.notify()

    async def revoke(self, partition, timeout):
        del self.positions[partition]
        await self.context.revoke([partition], timeout)
        self.tracker.unassign(partition)

    def interrupt(self):
        self.interrupted = True
        self.log.notify()

    async def receive(self, max_messages):
        return await self._wait_for(self._read, max_messages)

    async def _wait_for(self, read, max_messages):
        await self.log.call("receive", max_messages)
        deadline = now() + self.log.poll
        while not (taken := read(max_messages)) and now() < deadline:
            if self.interrupted:
                break
            await self.log.changed(deadline)
        return taken

    def _read(self, count):
        taken = []
        for partition, start in self.positions.items():
            room = min(self.tracker.room(partition), count - len(taken))
            records = self.log.partitions[partition][start : start + room]
            self.positions[partition] += len(records)
            for offset, record in enumerate(records, start):
                record.attempts += 1
                taken.append(self.log.delivery(record, self.tracker.track(partition, offset)))
        return taken

    async def ack(self, receipts):
        outcomes = self.tracker.settle(receipts)
        await self.log.call("ack", [(each.partition, each.position) for each in receipts])
        self._commit()
        return outcomes

    def _commit(self):
        for receipt in self.tracker.unsaved():
            for record in self.log.partitions[receipt.partition][: receipt.position + 1]:
                record.acked = True
            self.tracker.saved(receipt)
        self.log.notify()


class _RunMember(_Member):
    async def receive_runs(self, max_messages, max_bytes):
        return await self._wait_for(lambda count: self._read_runs(count, max_bytes), max_messages)

    def _read_runs(self, count, max_bytes):
        runs = []
        for partition in list(self.positions) * 3:  # so a reply may hold several runs of one
            start = self.positions[partition]
            if not (records := self.log.partitions[partition][start : start + min(count, 6)]):
                continue
            sizes = [len(record.body or b"") for record in records]
            offsets, limit = (
                range(start, start + len(records)),
                max(max_bytes, sizes[0] * (not runs)),
            )
            if receipt := self.tracker.track_fitting(partition, offsets, sizes, offsets, limit):
                del records[receipt.count :], self.positions[partition]  # so it goes to the back
                self.positions[partition] = start + receipt.count
                count, max_bytes = count - receipt.count, max_bytes - receipt.size
                for record in records:
                    record.attempts += 1
                bodies, keys = [each.body for each in records], [each.key for each in records]
                runs.append(Run(receipt, bodies, keys, self._to_delivery, [records]))
        return runs

    def _to_delivery(self, receipt, body, key, record):
        return self.log.delivery(record, receipt)

    def ack_run(self, receipt):
        [outcome] = self.tracker.settle([receipt])
        self._commit()
        return outcome
