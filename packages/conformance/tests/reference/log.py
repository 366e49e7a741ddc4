"""A log of two partitions, whose subscribers all rebalance when one comes or goes."""

import asyncio
import time
import zlib

from headrace import TransportError
from headrace.ports import (
    Backlog,
    CommitTracker,
    Delivery,
    Ordering,
    PartitionLag,
    ReceiveLimits,
    SendFeatures,
)
from headrace_conformance import Capability

from .base import ReferenceHarness, Subscribable, Subscription, now

PARTITIONS = ("p0", "p1")
SESSION = 10


def partition_of(key):
    return PARTITIONS[zlib.crc32((key or "").encode()) % 2]


class Topic:
    def __init__(self):
        self.records = {partition: [] for partition in PARTITIONS}
        self.committed = dict.fromkeys(PARTITIONS, 0)
        self.members = []
        self.written_at = {}

    def append(self, message):
        self.records[partition_of(message.key)].append(message)
        self.written_at[message.token] = time.time()

    async def rebalance(self):
        for member in list(self.members):
            await member.give_up()
        for index, partition in enumerate(PARTITIONS if self.members else ()):
            self.members[index % len(self.members)].take_over(partition)


class LogSubscription(Subscription):
    limits = ReceiveLimits(max_messages=50, max_receipts=50, ordering=Ordering.LOG)

    async def open(self):
        context = self.context
        self.tracker = CommitTracker(capacity=context.capacity, batch_size=context.batch_size)
        self.positions = {}
        self.beat()
        self.destination.members.append(self)
        await self.destination.rebalance()

    def beat(self):
        if not self.broker.down:
            self.heard_at = now()
        self.next_beat = asyncio.get_running_loop().call_later(SESSION / 4, self.beat)

    def owns(self, partition):
        return partition in self.positions and now() < self.heard_at + SESSION

    async def close(self):
        self.next_beat.cancel()
        self.destination.members.remove(self)
        self.commit()
        await self.destination.rebalance()
        if self.tracker.unsaved():
            raise TransportError(f"{self.tracker.unsaved()[0].partition} is not committed")

    async def give_up(self):
        owned, self.positions = list(self.positions), {}
        await self.context.revoke(owned, 5)
        for partition in owned:
            self.tracker.unassign(partition)

    def take_over(self, partition):
        self.tracker.assign(partition)
        self.positions[partition] = self.destination.committed[partition]
        self.broker.wake()

    def room(self, partition):
        return self.tracker.room(partition)

    def fetch(self, max_messages):
        deliveries = []
        for partition, start in self.positions.items():
            count = min(self.room(partition), max_messages - len(deliveries))
            records = self.destination.records[partition][start : start + count]
            records = records[: self.fitting([*deliveries, *records]) - len(deliveries)]
            self.positions[partition] += len(records)
            for offset, each in enumerate(records, start):
                deliveries.append(self.deliver(each, partition, offset))
        return deliveries

    def deliver(self, record, partition, offset):
        receipt = self.tracker.track(partition, offset)
        written_at = self.destination.written_at[record.token]
        return self.to_delivery(receipt, record.body, record.key, written_at)

    def to_delivery(self, receipt, body, key, written_at):
        partition, offset = receipt.partition, receipt.position
        place = {"timestamp": written_at, "offset": offset}
        return Delivery(body, f"{partition}:{offset}", {}, 1, key, receipt, partition, **place)

    async def ack(self, receipts):
        return self.settle(receipts)

    def settle(self, receipts):
        outcomes = self.tracker.settle(receipts)
        self.commit()
        self.broker.wake()
        return outcomes

    def commit(self):
        for receipt in () if self.broker.down else self.tracker.unsaved():
            self.destination.committed[receipt.partition] = receipt.position + 1
            self.tracker.saved(receipt)


class Log(Subscribable):
    features = SendFeatures(tombstones=True)
    subscription = LogSubscription
    ordering = Ordering.LOG

    def backlog(self, topic):
        lags = [PartitionLag(p, len(topic.records[p]) - topic.committed[p]) for p in PARTITIONS]
        return Backlog.of_partitions(lags)

    async def browse(self, since, newest):
        topic = self.broker.find(self.event_name)
        for partition, records in topic.records.items():
            for offset, each in enumerate(records):
                yield Delivery(
                    each.body, each.token, {}, 1, each.key, None, partition, offset=offset
                )

    async def seek(self, time):
        if self.broker.find(self.event_name).members:
            raise TransportError("a worker is reading", retryable=False)
        return self.move(time)

    def move(self, time):
        topic = self.broker.find(self.event_name)
        for partition, records in topic.records.items():
            topic.committed[partition] = sum(topic.written_at[e.token] < time for e in records)
        return PARTITIONS


class LogHarness(ReferenceHarness):
    name = "reference log"
    capabilities = (
        ReferenceHarness.capabilities
        | Capability.CONSUMER
        | Capability.PARTIAL_RESPONSE
        | Capability.TEXT
        | Capability.BINARY
        | Capability.TOMBSTONES
        | Capability.KEY_ORDER
        | Capability.LOG
        | Capability.PING
        | Capability.BYTE_BOUND
        | Capability.OWNERSHIP
        | Capability.OFFSETS
        | Capability.BACKLOG
        | Capability.BROWSING
        | Capability.SEEKING
    )
    transport_class = Log
    partition_of = staticmethod(partition_of)

    async def create(self, destination):
        self.broker.destinations[destination.name] = Topic()
