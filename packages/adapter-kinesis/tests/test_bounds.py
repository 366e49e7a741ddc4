"""How many bytes a subscription delivers, holds and asks for."""

import asyncio

from headrace import TransportError
from headrace.ports import ByteBounded
from headrace_conformance.clock import virtual_clock
from headrace_memory import MemoryStore

from .fakes import FakeKinesis, Worker, aggregate, bodies

KIB, MIB = 2**10, 2**20


def sizes(deliveries):
    return [len(delivery.body) for delivery in deliveries]


@virtual_clock
async def test_a_receive_counts_sub_records_against_its_bytes_but_always_gives_one():
    kinesis = FakeKinesis("s")
    kinesis.put("s", aggregate(*[("k", bytes(40))] * 3), bytes(500), bytes(10), bytes(10))
    async with Worker(kinesis, MemoryStore()) as worker:
        assert isinstance(worker.subscription, ByteBounded)
        received = [sizes(await worker.subscription.receive_within(10, 100)) for _ in range(4)]
    assert received == [[40, 40], [40], [500], [10, 10]]


@virtual_clock
async def test_a_large_record_is_not_starved_by_a_shard_of_small_ones():
    kinesis = FakeKinesis("large", "small")
    kinesis.put("large", bytes(500), bytes(500))
    kinesis.put("small", *[bytes(10)] * 100)
    async with Worker(kinesis, MemoryStore()) as worker:
        await asyncio.sleep(1)
        received = [sizes(await worker.subscription.receive_within(100, 95)) for _ in range(4)]
    assert received.count([500]) == 2


@virtual_clock
async def test_a_stuck_shard_takes_only_its_share_of_the_bytes():
    kinesis = FakeKinesis("stuck", "fine")
    kinesis.put("stuck", *[bytes(100)] * 50)
    async with Worker(kinesis, MemoryStore(), capacity_bytes=1000) as worker:
        held = await worker.watch(10)
        kinesis.put("fine", *[bytes(100)] * 50)
        later = await worker.watch(10, ack=True)
    assert len(held) == 5
    assert [delivery.partition for delivery in later] == ["fine"] * 50


@virtual_clock
async def test_the_pages_of_a_paused_channel_fit_the_bytes():
    kinesis = FakeKinesis(*"abcdefgh")
    for shard in kinesis.shards:
        kinesis.put(shard, *[bytes(100 * KIB)] * 50)
    async with Worker(kinesis, MemoryStore(), capacity_bytes=4 * MIB) as worker:
        await asyncio.sleep(1)
        await worker.ack(await worker.take(8))
        await asyncio.sleep(60)
    read_ahead = sum(shard.fetched for shard in kinesis.shards.values()) - 8
    assert 0 < read_ahead * 100 * KIB <= 4 * MIB


@virtual_clock
async def test_a_page_that_is_larger_than_expected_is_cut_and_the_rest_is_read_again():
    kinesis = FakeKinesis("parent")
    written = ["small", *(str(number) * 1000 for number in range(10))]
    kinesis.put("parent", *written)
    kinesis.reshard(["parent"], ["child"])
    kinesis.put("child", "child")
    async with Worker(kinesis, MemoryStore(), capacity_bytes=3000) as worker:
        first = await worker.take(1)
        await worker.ack(first)
        await asyncio.sleep(5)
        assert kinesis.shards["parent"].fetched == 11  # to the shard's end
        rest = await worker.watch(10, ack=True)
    assert bodies(first + rest) == [*written, "child"]
    assert kinesis.shards["parent"].fetched == 11 + 7


@virtual_clock
async def test_a_read_that_timed_out_is_asked_again_smaller_and_grows_back():
    kinesis = FakeKinesis("s")
    kinesis.put("s", *[bytes(100 * KIB)] * 60)
    limits = []

    async def slow_link(reply_type, operation, *, call=kinesis.call_as, **params):
        reply = await call(reply_type, operation, **params)
        if operation == "GetRecords":
            limits.append(params["Limit"])
            if len(reply.records) > 5:
                await asyncio.sleep(15)
                raise TransportError("no answer in 15 s")
        return reply

    kinesis.call_as = slow_link
    async with Worker(kinesis, MemoryStore()) as worker:
        received = await worker.watch(120, ack=True)
    assert len({delivery.id for delivery in received}) == len(received) == 60
    assert (limits[0], limits[1], limits[-1]) == (10_000, 1, 10_000)
