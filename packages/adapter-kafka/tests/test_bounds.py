"""How many bytes a subscription delivers, holds and asks for."""

import asyncio
import tracemalloc

import pytest
from aiokafka import AIOKafkaClient, AIOKafkaConsumer, errors
from aiokafka.protocol.fetch import FetchRequest

from headrace import TransportError
from headrace.ports import ByteBounded
from headrace_kafka._fetch_sizes import FetchSizes

KIB, MIB = 2**10, 2**20


def sizes(deliveries):
    return [len(delivery.body) for delivery in deliveries]


def intercept_fetches(monkeypatch, before):
    send = AIOKafkaClient.send

    async def intercepted(self, node, request, **options):
        if isinstance(request, FetchRequest):
            await before(request.prepare({FetchRequest.API_KEY: (4, 4)}))
        return await send(self, node, request, **options)

    monkeypatch.setattr(AIOKafkaClient, "send", intercepted)


async def test_a_receive_keeps_within_its_bytes_but_always_gives_one_record(topic):
    topic.create()
    await topic.write(*map(bytes, [40, 40, 40, 500, 10, 10]))
    async with topic.member() as member:
        assert isinstance(member.subscription, ByteBounded)
        received = [sizes(await member.subscription.receive_within(10, 100)) for _ in range(4)]
    assert received == [[40, 40], [40], [500], [10, 10]]


async def test_a_stuck_partition_takes_only_its_share_of_the_bytes(topic):
    topic.create(2)
    await topic.write(*[bytes(100)] * 50, partition=0)
    await topic.write(*[bytes(101)] * 50, partition=1)
    stuck, free = [], 0
    async with topic.member(capacity_bytes=1000) as member:
        while free < 50 or len(stuck) < 5:
            for delivery in await member.subscription.receive_within(100, 250):
                if len(delivery.body) == 100:
                    stuck.append(delivery)
                else:
                    free += 1
                    await member.ack([delivery])
        assert len(stuck) == 5
        await member.ack(stuck)
        assert sizes(await member.take(5)) == [100] * 5


async def test_compressed_records_are_unpacked_only_as_they_are_needed(topic):
    topic.create()
    async with topic.producer(compression_type="gzip", max_batch_size=32 * MIB) as producer:
        batch = producer.create_batch()
        for _ in range(100):
            assert batch.append(key=None, value=bytes(200 * KIB), timestamp=None)
        await (await producer.send_batch(batch, topic.name, partition=0))
    async with topic.member() as member:
        await member.take(1)  # aiokafka decompresses the producer's batch whole
        tracemalloc.start()
        try:
            deliveries = await member.subscription.receive_within(1000, MIB)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert sizes(deliveries) == [200 * KIB] * 5
    assert peak < 3 * MIB


async def test_one_small_record_does_not_make_many_large_ones_be_unpacked(topic, monkeypatch):
    getmany, unpacked = AIOKafkaConsumer.getmany, []

    async def counting(*arguments, **options):
        found = await getmany(*arguments, **options)
        unpacked.extend(map(len, found.values()))
        return found

    monkeypatch.setattr(AIOKafkaConsumer, "getmany", counting)
    topic.create()
    await topic.write(*[bytes(KIB)] * 3)
    async with topic.member(batch_size=100) as member:
        await member.ack(await member.take(3))
        waiting = asyncio.create_task(member.subscription.receive_within(100, 3 * KIB))
        async with topic.producer(max_batch_size=MIB) as producer:
            batch = producer.create_batch()
            for value in [b"1", *[bytes(KIB)] * 50]:
                assert batch.append(key=None, value=value, timestamp=None)
            await (await producer.send_batch(batch, topic.name, partition=0))
        assert sizes(await waiting)[0] == 1
        assert sizes(await member.subscription.receive_within(100, 3 * KIB))[0] == KIB
    assert max(unpacked) <= 3


async def test_the_fetches_of_all_partitions_fit_the_bytes(topic, monkeypatch):
    topic.create(8)
    await topic.write(b"x")
    asked = set()

    async def note(request):
        [(_, partitions)] = request.topics
        asked.update((request.max_bytes, each) for *_, each in partitions)

    intercept_fetches(monkeypatch, note)
    async with topic.member(capacity_bytes=2 * MIB) as member:
        await member.take(1)
    assert asked == {(512 * KIB, 256 * KIB)}


async def test_a_fetch_that_timed_out_is_asked_again_smaller(topic, monkeypatch):
    topic.create()
    await topic.write(b"x")

    async def slow_link(request):
        if request.max_bytes > 256 * KIB:
            await asyncio.sleep(2)
            raise errors.RequestTimedOutError

    intercept_fetches(monkeypatch, slow_link)
    transport = topic.transport(consumer_options={"request_timeout_ms": 2000})
    async with topic.member(transport=transport) as member:
        with pytest.raises(TransportError, match=r"no answer in 2 s.*ask for less") as caught:
            await member.take(1)
    assert not caught.value.retryable  # so core subscribes again
    async with topic.member(transport=transport) as member:
        assert sizes(await member.take(1)) == [1]


async def test_neither_an_idle_topic_nor_an_outage_is_taken_for_a_slow_fetch(faulty, until):
    faulty.create()
    options = {"request_timeout_ms": 2500, "rebalance_timeout_ms": 1000}
    async with faulty.member(consumer_options=options) as member:
        taking = asyncio.create_task(member.take(1))
        await until(lambda: len(member.lags) >= 3)
        with faulty.proxy.refusing():
            await until(lambda: len(member.lags) >= 7)
        await faulty.write(b"x")
        assert sizes(await taking) == [1]


def test_fetches_shrink_to_a_floor_and_a_users_own_sizes_are_the_start():
    def asked(options):
        fetch_sizes = FetchSizes(options)
        chosen = [fetch_sizes.choose(64 * MIB, partitions=32)]
        while fetch_sizes.shrink():
            chosen.append(fetch_sizes.choose(64 * MIB, partitions=32))
        [each] = {choice["max_partition_fetch_bytes"] for choice in chosen}
        return each, [choice["fetch_max_bytes"] for choice in chosen]

    assert asked({}) == (MIB, [16 * MIB, 4 * MIB, MIB, 256 * KIB])
    own = {"max_partition_fetch_bytes": 8 * MIB, "fetch_max_bytes": 2 * MIB}
    assert asked(own) == (8 * MIB, [2 * MIB, 512 * KIB, 256 * KIB])
