"""One worker and its shards: pages, limits, faults and resharding."""

import asyncio

import pytest

from headrace import DecodeError, TransportError
from headrace_conformance.clock import virtual_clock
from headrace_memory import MemoryStore

from .fakes import THROTTLED, FakeKinesis, Worker, aggregate, bodies, refusal, sealed


@virtual_clock
async def test_every_page_of_the_shard_list_is_read():
    kinesis = FakeKinesis(*"abcde", shards_per_page=2)
    for shard in "abcde":
        kinesis.put(shard, shard)
    async with Worker(kinesis, MemoryStore()) as worker:
        assert sorted(bodies(await worker.take(5))) == list("abcde")


@virtual_clock
async def test_an_empty_page_is_not_the_end():
    kinesis = FakeKinesis("p")
    kinesis.put("p", "last of the parent")
    kinesis.reshard(["p"], ["c"])
    kinesis.put("c", "child")

    def empty(ShardIterator, Limit):
        return {"Records": [], "NextShardIterator": ShardIterator, "MillisBehindLatest": 0}

    kinesis.faults["GetRecords"] = [empty] * 5
    async with Worker(kinesis, MemoryStore()) as worker:
        assert bodies(await worker.watch(10, ack=True)) == ["last of the parent", "child"]


@virtual_clock
async def test_a_long_pause_keeps_the_lease_and_renews_the_expired_iterator():
    kinesis, store = FakeKinesis("s"), MemoryStore()
    kinesis.put("s", *range(1500))
    async with Worker(kinesis, store, capacity=100) as worker, Worker(kinesis, store) as rival:
        first = await worker.take(10)
        assert await rival.watch(400) == []
        await worker.ack(first)
        rest = await worker.watch(5, ack=True)
    assert bodies(first + rest) == [str(number) for number in range(1500)]
    assert (worker.revoked, worker.errors) == ([], [])


@virtual_clock
async def test_throttling_is_waited_out_quietly_and_other_faults_are_shown():
    kinesis = FakeKinesis("s")
    kinesis.put("s", 1, 2)
    outage = TransportError("no connection")
    kinesis.faults["GetShardIterator"] = [refusal(THROTTLED, retryable=True)]
    kinesis.faults["GetRecords"] = [refusal(THROTTLED, retryable=True)] * 3 + [outage]
    async with Worker(kinesis, MemoryStore()) as worker:
        assert bodies(await worker.take(2)) == ["1", "2"]
    assert worker.errors == [outage]


@virtual_clock
async def test_a_fault_that_cannot_pass_is_raised_by_receive():
    kinesis = FakeKinesis("s")
    kinesis.faults["GetRecords"] = [refusal("KMSAccessDeniedException")]
    async with Worker(kinesis, MemoryStore()) as worker:
        with pytest.raises(TransportError, match="KMSAccessDeniedException") as caught:
            await worker.take(1)
    assert not caught.value.retryable


@virtual_clock
async def test_a_backlog_is_read_in_full_pages_within_five_reads_a_second():
    kinesis = FakeKinesis("s")
    kinesis.put("s", *range(70_000))
    async with Worker(kinesis, MemoryStore()) as worker:
        assert len(await worker.watch(1.6, ack=True)) == 70_000
    assert kinesis.throttled == 0


@virtual_clock
async def test_a_large_page_is_followed_by_a_pause_that_keeps_to_the_byte_limit():
    kinesis = FakeKinesis("s")
    kinesis.put("s", *[bytes(1024 * 1024)] * 6)
    async with Worker(kinesis, MemoryStore()) as worker:
        await worker.watch(5, ack=True)
    first, second, *_ = kinesis.shards["s"].reads
    assert second - first == pytest.approx(3, abs=0.1)


@virtual_clock
async def test_an_idle_shard_is_read_once_a_poll_interval():
    kinesis = FakeKinesis("s")
    async with Worker(kinesis, MemoryStore(), poll_interval=2) as worker:
        await worker.watch(19)
    assert len(kinesis.shards["s"].reads) == 10
    assert worker.lag < 0.1


@virtual_clock
async def test_a_stuck_record_holds_up_only_its_own_shard_once_that_has_used_its_share():
    kinesis = FakeKinesis("stuck", "fine")
    kinesis.put("stuck", *range(100))
    async with Worker(kinesis, MemoryStore(), capacity=20) as worker:
        held = await worker.watch(2)
        await worker.ack(held[1:])
        kinesis.put("fine", *range(100))
        later = await worker.watch(2, ack=True)
    assert len(held) == 10
    assert [delivery.partition for delivery in later] == ["fine"] * 100


@virtual_clock
async def test_shards_take_turns():
    kinesis = FakeKinesis("a", "b")
    for shard in "ab":
        kinesis.put(shard, *[shard] * 10)
    async with Worker(kinesis, MemoryStore()) as worker:
        await asyncio.sleep(1)
        turns = [bodies(await worker.take(1))[0] for _ in range(4)]
    assert "".join(turns) in ("abab", "baba")


@virtual_clock
async def test_sub_records_have_their_own_keys_and_ids_that_survive_a_restart():
    kinesis, store = FakeKinesis("s"), MemoryStore()
    kinesis.put("s", aggregate(("x", b"1"), ("y", b"2"), ("x", b"3")), 4)
    async with Worker(kinesis, store) as worker:
        first = await worker.take(4)
        await worker.ack([first[0], first[2], first[3]])
    async with Worker(kinesis, store) as worker:
        again = await worker.watch(2, ack=True)
    async with Worker(kinesis, store) as worker:
        assert await worker.watch(2) == []
    assert [delivery.key for delivery in first] == ["x", "y", "x", "k"]
    assert len({delivery.id for delivery in first}) == 4
    assert [(each.id, each.body) for each in again] == [(each.id, each.body) for each in first[1:]]


@virtual_clock
async def test_an_aggregate_larger_than_the_capacity_is_delivered_bit_by_bit():
    kinesis = FakeKinesis("s")
    kinesis.put("s", aggregate(*[("k", b"x")] * 50))
    async with Worker(kinesis, MemoryStore(), capacity=8) as worker:
        first = await worker.watch(1)
        await worker.ack(first)
        assert (len(first), len(await worker.watch(1, ack=True))) == (8, 42)


@virtual_clock
async def test_a_corrupt_aggregate_is_one_delivery_with_its_bytes_and_an_error():
    kinesis = FakeKinesis("s")
    kinesis.put("s", 1, sealed(b"\xff"), 2)
    async with Worker(kinesis, MemoryStore()) as worker:
        before, corrupt, after = await worker.take(3)
    assert (before.error, after.error, corrupt.body) == (None, None, sealed(b"\xff"))
    assert isinstance(corrupt.error, DecodeError)


@virtual_clock
async def test_a_record_of_an_auto_stream_may_have_no_key(caplog):
    kinesis = FakeKinesis("s")
    kinesis.summary["RecordDistributionStrategy"] = "AUTO"
    kinesis.put("s", 1)
    del kinesis.shards["s"].records[0]["PartitionKey"]
    async with Worker(kinesis, MemoryStore()) as worker:
        [delivery] = await worker.take(1)
    assert (delivery.key, delivery.partition) == (None, "s")
    assert "keys keep no order" in caplog.text


@virtual_clock
async def test_resharding_a_merged_shard_waits_until_both_parents_are_settled():
    kinesis = FakeKinesis("a", "b")
    kinesis.put("a", "a")
    kinesis.put("b", "b")
    async with Worker(kinesis, MemoryStore()) as worker:
        one, other = await worker.take(2)
        kinesis.reshard(["a", "b"], ["m"])
        kinesis.put("m", "m")
        await worker.ack([one])
        assert await worker.watch(120) == []
        await worker.ack([other])
        assert bodies(await worker.watch(3)) == ["m"]


@virtual_clock
async def test_resharding_children_that_are_listed_late_are_still_found():
    kinesis = FakeKinesis("p")
    async with Worker(kinesis, MemoryStore()) as worker:
        kinesis.faults["ListShards"] = [{"Shards": [{"ShardId": "p"}]}] * 3
        kinesis.reshard(["p"], ["c"])
        kinesis.put("c", "child")
        assert bodies(await worker.watch(6)) == ["child"]


@virtual_clock
async def test_the_lease_of_an_expired_shard_is_deleted_and_no_worker_reads_it_again():
    kinesis, store = FakeKinesis("p"), MemoryStore()
    kinesis.reshard(["p"], ["a", "b"])
    async with Worker(kinesis, store) as early:
        await early.watch(20)
        del kinesis.shards["p"]
        async with Worker(kinesis, store) as late:
            await asyncio.gather(early.watch(20), late.watch(20))
            assert (await late.store.leases()).keys() == {"a", "b"}
    assert early.errors + late.errors == []


@virtual_clock
async def test_a_shard_that_expired_unfinished_is_logged(caplog):
    kinesis, store = FakeKinesis("p"), MemoryStore()
    async with Worker(kinesis, store):
        pass
    kinesis.reshard(["p"], ["c"])
    kinesis.put("c", "child")
    del kinesis.shards["p"]
    async with Worker(kinesis, store) as worker:
        assert bodies(await worker.take(1)) == ["child"]
    assert "p passed the stream's retention before it was finished" in caplog.text
