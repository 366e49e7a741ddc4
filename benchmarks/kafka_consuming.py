"""The CPU that a Kafka worker spends on a record, beside FastStream and a bare aiokafka loop."""

import asyncio
import time
import uuid
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

import msgspec
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from faststream import AckPolicy
from faststream.kafka import KafkaBroker, KafkaMessage
from orders import Order, order_json
from pairs import Comparison, main, on_new_loop

from headrace import App, channel
from headrace_conformance.servers import mock_kafka_server
from headrace_kafka import KafkaTopic

TOPIC = "orders"
RECORDS = 100_000
PARTITIONS = 8
BATCH_SIZE = 100
PAIRS = 31  # a run is short, and both results are close to their targets

decode = msgspec.json.Decoder(Order).decode


class Meter:
    def __init__(self) -> None:
        self.seen = 0
        self.untimed = 0
        self.started = 0.0
        self.done = asyncio.Event()

    def count(self, batch: list[Order]) -> None:
        assert type(batch[0]) is Order
        if not self.seen:
            self.started, self.untimed = time.process_time(), len(batch)
        self.seen += len(batch)
        if self.seen >= RECORDS:
            self.done.set()


Worker = Callable[[str, str, Meter], Coroutine[Any, Any, None]]


async def headrace_worker(servers: str, group: str, meter: Meter) -> None:
    @channel(batch_size=BATCH_SIZE)
    async def orders(batch: list[Order]) -> None:
        meter.count(batch)

    app = App()
    app.add(orders, consumer=KafkaTopic(TOPIC, bootstrap_servers=servers, group=group))
    async with app:
        await meter.done.wait()


async def faststream_worker(servers: str, group: str, meter: Meter) -> None:
    # By default it logs every batch, and decodes with `json` and then pydantic.
    broker = KafkaBroker(servers, logger=None, apply_types=False)

    async def decode_batch(message: KafkaMessage) -> list[Order]:
        return [decode(body) for body in message.body]

    @broker.subscriber(
        TOPIC,
        group_id=group,
        batch=True,
        decoder=decode_batch,
        max_records=BATCH_SIZE,
        auto_offset_reset="earliest",
        ack_policy=AckPolicy.NACK_ON_ERROR,  # its default commits before the handler runs
    )
    async def orders(batch: list[Order]) -> None:
        meter.count(batch)

    await broker.start()
    await meter.done.wait()
    await broker.stop()


async def bare_worker(servers: str, group: str, meter: Meter) -> None:
    """It commits what was handled every 0.1 s and at the end, as Headrace does."""
    options = {"enable_auto_commit": False, "auto_offset_reset": "earliest"}
    async with AIOKafkaConsumer(TOPIC, bootstrap_servers=servers, group_id=group, **options) as log:
        commit_at = 0.0
        while not meter.done.is_set():
            for records in (await log.getmany(timeout_ms=1000, max_records=BATCH_SIZE)).values():
                meter.count([decode(record.value) for record in records])
            if time.monotonic() >= commit_at or meter.done.is_set():
                await log.commit()
                commit_at = time.monotonic() + 0.1


async def fill(servers: str) -> None:
    """In large batches: the mock answers a fetch with one, where Kafka would give up to 1 MiB."""
    options = {"max_batch_size": 1_000_000, "linger_ms": 5000}
    async with AIOKafkaProducer(bootstrap_servers=servers, **options) as producer:
        for number in range(RECORDS):
            await producer.send(TOPIC, order_json(number), b"customer-%d" % (number % 1000))


async def measure(worker: Worker, servers: str) -> float:
    group, meter = uuid.uuid4().hex, Meter()
    await worker(servers, group, meter)
    spent = time.process_time() - meter.started
    async with AIOKafkaConsumer(bootstrap_servers=servers, group_id=group) as consumer:
        offsets = [await consumer.committed(TopicPartition(TOPIC, n)) for n in range(PARTITIONS)]
    assert sum(offsets) == RECORDS, f"only {offsets} were committed"
    return spent / (RECORDS - meter.untimed)


def comparisons() -> Iterator[Comparison]:
    with mock_kafka_server() as kafka:
        kafka.create_topic(TOPIC, PARTITIONS)
        asyncio.run(fill(kafka.bootstrap_servers))
        yield Comparison(
            "Kafka consuming and committing, msgspec",
            on_new_loop(measure, headrace_worker, kafka.bootstrap_servers),
            "FastStream's batch subscriber",
            on_new_loop(measure, faststream_worker, kafka.bootstrap_servers),
            target=3,
            pairs=PAIRS,
        )
        yield Comparison(
            "Kafka consuming and committing, beside no library",
            on_new_loop(measure, headrace_worker, kafka.bootstrap_servers),
            "an aiokafka `getmany` loop",
            on_new_loop(measure, bare_worker, kafka.bootstrap_servers),
            target=1.5,
            at_most=True,
            pairs=PAIRS,
        )


if __name__ == "__main__":
    main(comparisons())
