"""Whole apps on a topic."""

import asyncio
import gzip
import json
from collections.abc import Sequence
from dataclasses import dataclass

import pytest
from aiokafka import AIOKafkaConsumer, errors

from headrace import (
    App,
    ConfigurationError,
    Gzip,
    HeadraceError,
    SendError,
    channel,
    producer_channel,
)

INVALID_RECORD = 87


@dataclass
class Order:
    customer: str
    number: int


def body(number):
    return json.dumps({"customer": "ada", "number": number}).encode()


class Shop:
    """An app whose handler notes each order's number, and raises on those in `failing`."""

    def __init__(self, topic, *, failing=(), shutdown_timeout=30, **wiring):
        self.handled = []
        self.failed = []
        self.started = 0
        self.may_finish = asyncio.Event()
        self.may_finish.set()

        @channel(key=lambda order: order.customer)
        async def orders(batch: Sequence[Order]) -> None:
            self.started += 1
            await self.may_finish.wait()
            numbers = [order.number for order in batch]
            if any(number in failing for number in numbers):
                self.failed += numbers
                raise ValueError("declined")
            self.handled += numbers

        self.orders = orders
        self.app = App(shutdown_timeout=shutdown_timeout)
        self.app.add(orders, **{"transport": topic.transport(), **wiring})


async def test_orders_are_written_handled_and_committed(topic, until, no_task_left):
    topic.create(3)
    shop = Shop(topic, batch_size=25, concurrency=4)
    async with no_task_left(), shop.app:
        await shop.app.writer(shop.orders).write_many(Order(f"c{n % 7}", n) for n in range(500))
        await until(lambda: len(shop.handled) >= 500)
    assert sorted(shop.handled, key=lambda n: n % 7) == sorted(range(500), key=lambda n: n % 7)
    assert sum(offset or 0 for offset in await topic.committed()) == 500


async def test_start_a_missing_topic_stops_it_by_name(topic, no_task_left):
    topic.create()
    missing = topic.another()
    shop = Shop(topic)

    @channel
    async def refunds(batch: Sequence[Order]) -> None: ...

    shop.app.add(refunds, transport=missing.transport())
    async with no_task_left():
        with pytest.raises(ConfigurationError, match=f"HR019.*{missing.name}"):
            async with shop.app:
                pass


async def test_start_a_worker_without_a_group_is_hr014(topic):
    with pytest.raises(ConfigurationError, match=r"HR014.*group="):
        async with Shop(topic, transport=topic.transport(group=None)).app:
            pass


async def test_a_poison_record_is_dead_lettered_with_its_bytes_key_and_headers(topic, until):
    topic.create()
    dead = topic.another()
    dead.create()
    await topic.write(body(0), b"\xffhello", body(2), key=b"\xfe", headers=[("h", b"\x80")])
    shop = Shop(topic, dead_letter=dead.transport())
    async with shop.app:
        await topic.until_committed(3)
    assert shop.handled == [0, 2]
    [letter] = await dead.records()
    assert (letter.value, letter.key, dict(letter.headers)["h"]) == (b"\xffhello", b"\xfe", b"\x80")


async def test_a_poison_record_blocks_only_its_key_and_names_the_way_out(topic, until, caplog):
    topic.create()
    await topic.write(body(0), b"hello", body(2), key=b"ada")
    await topic.write(body(3), key=b"bob")
    shop = Shop(topic)
    async with shop.app:
        await until(lambda: 3 in shop.handled and "dead_letter" in caplog.text)
    assert shop.handled == [0, 3]
    assert await topic.committed() == [1]


async def test_a_gzip_bomb_fails_alone(topic):
    topic.create()
    await topic.write(*map(gzip.compress, [body(0), bytes(20 << 20), body(2)]))
    letters = []

    async def keep(batch):
        letters.extend(batch)

    shop = Shop(topic, codec=Gzip(), dead_letter=keep)
    async with shop.app:
        await topic.until_committed(3)
    assert shop.handled == [0, 2]
    assert ["max_size" in str(letter.error) for letter in letters] == [True]


async def test_logs_offset_0_fails_and_1_succeeds_so_a_restart_gets_0(topic, until):
    topic.create()
    await topic.write(body(0), key=b"ada")
    await topic.write(body(1), key=b"bob")
    first = Shop(topic, failing={0})
    async with first.app:
        await until(lambda: first.handled == [1])
    assert await topic.committed() == [0]

    second = Shop(topic)
    async with second.app:
        await topic.until_committed(2)
    assert second.handled == [0, 1]


async def test_logs_the_commit_holds_when_the_dead_letter_write_fails_too(faulty, until, caplog):
    faulty.create()
    dead = faulty.another()
    dead.create()
    await faulty.write(*map(body, range(6)))
    faulty.server.fail("Produce", *[errors.TopicAuthorizationFailedError.errno] * 1000)
    shop = Shop(faulty, failing=range(1, 6), dead_letter=dead.transport())
    async with shop.app:
        await until(lambda: "TopicAuthorizationFailedError" in caplog.text)
    assert await faulty.committed() == [1]
    assert await dead.values() == []


async def test_rebalance_a_running_batch_is_committed_before_the_hand_over(faulty, until, caplog):
    faulty.create()
    await faulty.write(*map(body, range(3)))
    shop = Shop(faulty)
    shop.may_finish.clear()
    async with shop.app:
        await until(lambda: shop.started)
        faulty.server.fail("Heartbeat", errors.RebalanceInProgressError.errno)
        await until(lambda: shop.app.stats(shop.orders).buffered == 0)
        shop.may_finish.set()
        await faulty.until_committed(3)
    assert shop.handled == [0, 1, 2]


async def test_rebalance_a_revoke_under_a_stuck_batch_and_a_blocked_commit_loses_nothing(
    faulty, until, monkeypatch
):
    faulty.create()
    quick = {"consumer_options": {"rebalance_timeout_ms": 2000}}
    stuck = Shop(faulty, transport=faulty.transport(**quick))

    commit = AIOKafkaConsumer.commit

    async def never(self, offsets):
        if any(offsets.values()):  # a commit of 0 only confirms the session
            await asyncio.Event().wait()
        await commit(self, offsets)

    monkeypatch.setattr(AIOKafkaConsumer, "commit", never)
    async with stuck.app:
        await faulty.write(body(0))
        await until(lambda: stuck.handled)
        stuck.may_finish.clear()
        await faulty.write(body(1), body(2))
        await until(lambda: stuck.started == 2)
        faulty.server.fail("Heartbeat", errors.RebalanceInProgressError.errno)
        await until(lambda: "through offset 0" in str(stuck.app.health()))
        monkeypatch.undo()
        assert await faulty.committed() == [0]
        stuck.may_finish.set()
        await faulty.until_committed(3)
    assert stuck.handled == [0, 1, 0, 1, 2]


@pytest.mark.parametrize("outage", ["refusing", "stalling"])
async def test_shutdown_with_the_broker_down_ends_and_says_what_is_uncommitted(
    faulty, until, no_task_left, outage
):
    faulty.create()
    await faulty.write(body(0))
    shop = Shop(faulty, shutdown_timeout=2)
    shop.may_finish.clear()
    async with no_task_left():
        await shop.app.__aenter__()
        await until(lambda: shop.started)
        with getattr(faulty.proxy, outage)():
            shop.may_finish.set()
            # Far short of the 30 s for which a commit waits when nothing cuts it off.
            async with asyncio.timeout(10):
                with pytest.raises(HeadraceError, match=f"{faulty.name}-0 through offset 0"):
                    await shop.app.__aexit__(None, None, None)


async def test_sending_splits_by_bytes_and_refuses_only_the_item_over_the_limit(topic):
    topic.create()
    blobs = producer_channel(bytes, name="blobs", key=lambda _: "one")
    app = App()
    app.add(blobs, producer=topic.transport())
    items = [b"%d" % n for n in range(25)] + [b"a" * 630_000, b"b" * 630_000, b"c" * 1_048_576]
    async with app:
        with pytest.raises(SendError) as caught:
            await app.writer(blobs).write_many(items)
    assert [failure.index for failure in caught.value.failures] == [27]
    assert await topic.values() == items[:27]


async def test_sending_resends_what_is_transient_and_reports_what_is_refused(faulty):
    faulty.create()
    blobs = producer_channel(bytes, name="blobs")
    app = App()
    app.add(blobs, producer=faulty.transport())
    async with app:
        faulty.server.fail("Produce", errors.OutOfOrderSequenceNumber.errno)
        await app.writer(blobs).write(b"resent")
        faulty.server.fail("Produce", INVALID_RECORD)
        with pytest.raises(HeadraceError, match="compacted topic"):
            await app.writer(blobs).write(b"refused")
    assert await faulty.values() == [b"resent"]


@pytest.mark.parametrize("backlog", [1000, 10_000])
async def test_the_records_held_behind_a_slow_handler_do_not_grow_with_the_backlog(
    topic, until, monkeypatch, backlog
):
    topic.create(2)
    for partition in range(2):
        await topic.write(*map(body, range(backlog // 2)), partition=partition)
    shop = Shop(topic, capacity=100, batch_size=10)
    getmany, taken, most_held = AIOKafkaConsumer.getmany, 0, 0

    async def counting(self, *partitions, **options):
        nonlocal taken, most_held
        found = await getmany(self, *partitions, **options)
        taken += sum(map(len, found.values()))
        most_held = max(most_held, taken - len(shop.handled))
        return found

    monkeypatch.setattr(AIOKafkaConsumer, "getmany", counting)
    shop.may_finish.clear()
    async with shop.app:
        await until(lambda: shop.started)
        await asyncio.sleep(0.3)  # time to take too much
        shop.may_finish.set()
        await until(lambda: len(shop.handled) >= backlog)
    assert 10 <= most_held <= 100
