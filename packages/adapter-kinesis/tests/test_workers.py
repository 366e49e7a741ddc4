"""Whole apps on Kinesis."""

import asyncio
import json
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from headrace import App, SendError, channel, producer_channel
from headrace_conformance.clock import virtual_clock
from headrace_conformance.faults import Reply
from headrace_conformance.servers import child_process
from headrace_kinesis import KinesisStream
from headrace_memory import MemoryStore

from .fakes import THROTTLED, FakeKinesis, FaultyStore, Worker, bodies, until


def app_for(kinesis, store, handler, **options):
    app = App()
    stream = KinesisStream("orders", leases=store, group="billing", aws=kinesis)
    app.add(handler, consumer=stream, **options)
    return app


def recording(handled, failing=()):
    @channel
    async def orders(batch: Sequence[int]) -> None:
        if set(batch) & set(failing):
            raise ValueError("poison")
        handled.extend(batch)

    return orders


async def after_a_restart(kinesis, store):
    async with Worker(kinesis, store) as worker:
        return bodies(await worker.watch(2))


@virtual_clock
async def test_logs_the_checkpoint_never_passes_a_failed_record_though_the_next_succeeds():
    kinesis, store, handled = FakeKinesis("s"), MemoryStore(), []
    kinesis.put("s", 0, key="a")
    kinesis.put("s", 1, key="b")
    async with app_for(kinesis, store, recording(handled, failing=[0])):
        await asyncio.sleep(20)
    assert handled == [1]
    assert await after_a_restart(kinesis, store) == ["0", "1"]


@virtual_clock
async def test_logs_the_checkpoint_holds_when_the_dead_letter_write_fails_too():
    kinesis, store, attempts = FakeKinesis("s"), MemoryStore(), []
    for number in range(6):
        kinesis.put("s", number, key=str(number))

    async def bury(letters):
        attempts.extend(letter.item for letter in letters)
        raise ConnectionError("the dead-letter target is down")

    async with app_for(kinesis, store, recording([], failing=range(1, 6)), dead_letter=bury):
        await asyncio.sleep(20)
    assert set(attempts) == {1, 2, 3, 4, 5}
    assert await after_a_restart(kinesis, store) == list("12345")


@pytest.mark.parametrize("poison", [13, "not JSON"])
@virtual_clock
async def test_a_poison_record_blocks_only_its_key_and_its_error_names_the_way_out(poison, caplog):
    kinesis, store, handled = FakeKinesis("s"), MemoryStore(), []
    kinesis.put("s", poison, 1, key="blocked")
    kinesis.put("s", 2, 3, key="free")
    async with app_for(kinesis, store, recording(handled, failing=[13])):
        await asyncio.sleep(600)
    assert handled == [2, 3]
    assert "dead_letter" in caplog.text
    assert (await after_a_restart(kinesis, store))[0] == str(poison)


@pytest.mark.parametrize("poison", [13, "not JSON"])
@virtual_clock
async def test_a_poison_record_is_dead_lettered_and_its_key_goes_on(poison):
    kinesis, store, handled, buried = FakeKinesis("s"), MemoryStore(), [], []
    kinesis.put("s", poison, 1)

    async def bury(letters):
        buried.extend(letters)

    async with app_for(kinesis, store, recording(handled, failing=[13]), dead_letter=bury):
        await until(lambda: handled)
    assert (bodies(buried), handled) == ([str(poison)], [1])
    assert await after_a_restart(kinesis, store) == []


@pytest.mark.parametrize("backlog", [20_000, 200_000])
@virtual_clock
async def test_what_is_held_behind_a_slow_handler_does_not_grow_with_the_backlog(backlog):
    kinesis, held, handled = FakeKinesis("a", "b"), [], 0
    for shard in "ab":
        kinesis.put(shard, *range(backlog // 2), key=shard)

    @channel(batch_size=100, capacity=200)
    async def orders(batch: Sequence[int]) -> None:
        nonlocal handled
        await asyncio.sleep(5)
        held.append(sum(shard.fetched for shard in kinesis.shards.values()) - handled)
        handled += len(batch)

    async with app_for(kinesis, MemoryStore(), orders):
        await until(lambda: handled >= 8000, within=1000)
    a_page_for_each_shard, capacity = 2 * 1000, 200
    assert a_page_for_each_shard <= max(held) <= a_page_for_each_shard + capacity


@virtual_clock
async def test_a_paused_worker_keeps_its_leases_and_shows_its_lag():
    kinesis, store, handled = FakeKinesis("s"), FaultyStore(), []
    orders = recording(handled)
    async with app_for(kinesis, store, orders, capacity=10) as app:
        app.control(orders).pause()
        kinesis.put("s", *range(50), age=3600)
        async with Worker(kinesis, store.store) as rival:
            assert await rival.watch(400) == []
            assert app.health()["orders"].lag == pytest.approx(3600, abs=60)
            app.control(orders).resume()
            await until(lambda: len(handled) == 50)
    assert handled == list(range(50))


@virtual_clock
async def test_rebalance_a_shard_lost_under_a_running_batch_leaves_the_others_committed():
    kinesis, store, handled = FakeKinesis("lost", "kept"), FaultyStore(), []
    kinesis.put("lost", 1, key="a")
    kinesis.put("kept", 2, key="b")

    @channel(batch_size=2, flush_interval=1)
    async def orders(batch: Sequence[int]) -> None:
        if not handled:
            await store.take_away("lost")
            await asyncio.sleep(3)
        handled.extend(batch)

    async with app_for(kinesis, store, orders):
        await until(lambda: handled)
        kinesis.put("kept", 3, key="b")
        await until(lambda: 3 in handled, within=3)
    assert "handled" not in await store.checkpoint("lost")
    last = kinesis.shards["kept"].records[-1]["SequenceNumber"]
    assert (await store.checkpoint("kept"))["handled"] == [last, None]


async def test_sending_splits_by_count_and_bytes_and_refuses_only_the_oversize_item():
    kinesis, mebibyte = FakeKinesis("s"), 2**20
    items = [b"small"] * 1025 + [bytes(mebibyte * 6 // 10)] * 20 + [bytes(mebibyte - 15)]
    app, blobs = App(), producer_channel(bytes, name="blobs")
    app.add(blobs, producer=KinesisStream("orders", aws=kinesis))
    async with app:
        with pytest.raises(SendError, match=str(mebibyte)) as caught:
            await app.writer(blobs).write_many(items)
    assert [failure.index for failure in caught.value.failures] == [1045]
    assert sorted(record["Data"] for record in kinesis.shards["s"].records) == sorted(items[:-1])


@dataclass
class Step:
    key: str
    number: int


async def test_sending_keeps_each_keys_order_through_failed_entries_and_throttling(
    new_stream, proxy, aws
):
    stream = new_stream(shards=2)
    # This one first: only the first request is sure to hold several entries.
    proxy.fail_entries("PutRecords", [1, 2], "InternalFailure")
    proxy.fail_entries("PutRecords", [0], THROTTLED, times=2)
    proxy.replace("PutRecords", Reply.aws_error(THROTTLED))
    app, steps = App(), producer_channel(Step, name="steps", key=lambda step: step.key)
    app.add(steps, producer=KinesisStream(stream.name, aws=aws))
    async with app:
        await app.writer(steps).write_many(Step(key, n) for n in range(5) for key in "abcd")
    arrived = defaultdict(list)
    async with Worker(aws, MemoryStore(), name=stream.name) as worker:
        for delivery in await worker.take(20):
            arrived[delivery.key].append(json.loads(delivery.body)["number"])
    assert arrived == {key: [0, 1, 2, 3, 4] for key in "abcd"}
    assert sum(len(request.json["Records"]) for request in proxy.requests("PutRecords")) > 24


def test_three_workers_lose_and_reorder_nothing_through_a_split_a_merge_and_a_sigkill(
    localstack, new_stream, lease_table, tmp_path
):
    keys, steps = 500, 40
    # LocalStack's writes slow down as a shard grows, so there are many.
    stream, journal = new_stream(shards=12), tmp_path / "journal"
    journal.touch()
    unwritten = iter(range(steps))

    def write(count):
        for number in [next(unwritten) for _ in range(count)]:
            stream.put(*[(f"k{key}", f"k{key} {number}") for key in range(keys)])

    def handled():
        """The worker, key and number of each delivery so far."""
        return [line.split() for line in journal.read_text().split("\n")[:-1]]

    def wait_until(condition):
        deadline = time.monotonic() + 90
        while not condition():
            assert time.monotonic() < deadline, [worker.output() for worker in workers.values()]
            time.sleep(0.2)

    def owners():
        items = localstack.client("dynamodb").scan(TableName=lease_table)["Items"]
        return {item["owner"]["S"] for item in items if "owner" in item}

    with ExitStack() as stack:
        script = [sys.executable, Path(__file__).with_name("journal_worker.py")]
        workers = {
            name: stack.enter_context(
                child_process(
                    name,
                    [*script, name, stream.name, lease_table, journal],
                    env=localstack.environment,
                )
            )
            for name in ("ann", "bob", "cy")
        }
        wait_until(lambda: len(owners()) == 3)
        write(10)
        stream.split(0)
        write(10)  # one worker kills itself in the course of these
        stream.merge(1)  # a child of the split with a shard from before it
        write(20)
        wait_until(lambda: len({(key, number) for _, key, number in handled()}) == keys * steps)

    firsts = defaultdict(dict)
    for _, key, number in handled():
        firsts[key].setdefault(int(number))
    assert all(list(numbers) == list(range(steps)) for numbers in firsts.values())
    assert {worker for worker, *_ in handled()} == set(workers)
    assert sorted(worker.process.returncode for worker in workers.values()) == [
        -signal.SIGKILL,
        0,
        0,
    ]
