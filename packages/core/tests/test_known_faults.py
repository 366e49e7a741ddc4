"""Faults that users of similar libraries have reported, against brokers that hide none."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

import pytest
from kit.apps import Letters, Probe, fails_on, first_letter, other_tasks, takes
from kit.broker import Log, Queue, Stored, now, slows

from headrace import (
    App,
    Backoff,
    ConfigurationError,
    SendError,
    ShutdownTimeoutError,
    TransportError,
    channel,
)
from headrace.ports import Failure
from headrace.testing import FakeLambdaContext
from headrace_conformance.clock import virtual_clock


@dataclass
class Order:
    id: int


@virtual_clock
async def test_bad_body_in_lambda_only_the_record_that_breaks_the_schema_is_reported():
    queue = Queue().put({"id": 1}, {"id": "two"}, {"id": 3})
    probe = Probe(None, Order, transport=queue, batch_size=3)
    assert await probe.invoke(queue.event()) == {"unacked": ["m1"]}
    assert probe.calls == [[Order(1), Order(3)]]


@virtual_clock
async def test_bad_body_in_a_worker_takes_the_failure_path_with_its_bytes_intact():
    queue, graveyard = Queue().put({"id": 1}, b"hello", {"id": 3}), Queue()
    probe = Probe(None, Order, transport=queue, dead_letter=graveyard)
    async with probe.app:
        await queue.emptied()
    assert probe.handled == [Order(1), Order(3)]
    assert [message.body for message in graveyard.messages] == [b"hello"]


def test_warm_lambda_invocations_share_a_client_and_one_loop():
    class Client:
        def __init__(self):
            self.loop = asyncio.get_running_loop()

    seen = []

    @channel
    async def items(batch: Sequence[int], client: Client):
        seen.append((client, client.loop is asyncio.get_running_loop()))

    app, queue = App(), Queue().put(1)
    app.provide(Client, Client, scope="app")
    app.add(items, transport=queue)
    handler = app.lambda_handler()
    for _ in range(3):
        assert handler(queue.event(), FakeLambdaContext()) == {"unacked": []}
    assert seen == [(seen[0][0], True)] * 3


@virtual_clock
async def test_fifo_a_failure_holds_back_its_key_alone():
    queue = Queue(fifo=True).put("A1", "B1", "A2", "B2", key=first_letter)
    in_lambda = Probe(fails_on("A1"), transport=queue)
    assert await in_lambda.invoke(queue.event()) == {"unacked": ["m0", "m2"]}
    assert in_lambda.calls == [["A1"], ["B1"], ["B2"]]
    worker = Probe(fails_on("A1", times=1), transport=queue)
    async with worker.app:
        await queue.emptied()
    assert worker.handled == ["B1", "B2", "A1", "A2"]


@pytest.mark.parametrize("options", [{"concurrency": 10}, {"batch_size": 10, "bisect": True}])
@virtual_clock
async def test_fifo_the_items_behind_a_dead_letter_run_at_once_in_order(options):
    items = [f"A{number}" for number in range(1, 11)]
    queue, letters = Queue(fifo=True, lease=900).put(*items, key="A"), Letters()
    probe = Probe(fails_on("A1"), transport=queue, dead_letter=letters, **options)
    async with probe.app:
        await queue.emptied()
    assert (letters.items, probe.handled, set(probe.times)) == (["A1"], items[1:], {0})


@virtual_clock
async def test_acks_short_of_a_full_request_are_sent_at_a_stop():
    queue = Queue(poll=0.2).put(*range(8))
    probe = Probe(lambda batch, _: asyncio.sleep(0.01 * (7 in batch)), transport=queue)
    async with probe.app:
        await asyncio.sleep(0.001)
    assert queue.unacked == []
    assert now() < 1


@virtual_clock
async def test_acks_one_id_that_arrives_twice_is_acked_by_both_receipts():
    queue = Queue().put(1, 2, 3, 4)
    queue.store(Stored(b"1", "m0"))
    async with Probe(transport=queue, batch_size=5).app:
        await queue.emptied()
    assert queue.called("ack") == [["m0", "m1", "m2", "m3", "m0"]]


@pytest.mark.parametrize("retryable", [True, False])
@virtual_clock
async def test_acks_that_fail_inside_a_reply_are_retried_or_surfaced(retryable, caplog):
    queue = Queue().put(*range(5))

    async def two_fail_once(operation, ids):
        first = operation == "ack" and len(queue.called("ack")) == 1
        return first and dict.fromkeys([1, 3], Failure("try later", retryable))

    queue.fault = two_fail_once
    probe = Probe(transport=queue, batch_size=5)
    async with probe.app:
        await asyncio.sleep(5)
    if retryable:
        assert (queue.called("ack")[1:], queue.unacked) == ([["m1", "m3"]], [])
    else:
        assert "could not acknowledge 2 message(s) (ids 'm1', 'm3')" in caplog.text
        assert isinstance(probe.health.last_error, TransportError)


@virtual_clock
async def test_leases_prefetched_work_is_handled_once_by_two_workers():
    queue = Queue(lease=2).put(*range(20))
    workers = [Probe(takes(1), transport=queue, key=lambda _: "k", concurrency=10) for _ in "ab"]
    async with workers[0].app, workers[1].app:
        await queue.emptied()
    assert max(queue.called("receive")) == 10
    assert sorted(workers[0].handled + workers[1].handled) == list(range(20))
    assert {message.attempts for message in queue.messages} == {1}


@virtual_clock
async def test_leases_are_not_extended_after_settlement_nor_over_a_retry_delay():
    queue = Queue(lease=3).put(1, 2)

    async def behave(batch, context):
        await asyncio.sleep(1.6)
        assert batch == [1]

    queue.fault = slows("extend", 0.9)
    async with Probe(behave, transport=queue, concurrency=2, redelivery=Backoff(64)).app:
        await asyncio.sleep(20)
    assert len(queue.called("extend")) == 1
    assert queue.messages[1].hidden_until > 64


@virtual_clock
async def test_shutdown_during_a_long_poll_gives_back_what_it_returns():
    queue = Queue(poll=20)
    probe = Probe(transport=queue, batch_size=10)
    async with probe.app:
        await asyncio.sleep(1)
        asyncio.get_running_loop().call_later(2, queue.put, *range(10))
    assert queue.called("release") == [[(f"m{n}", 0.0) for n in range(10)]]
    assert (len(queue.called("receive")), probe.calls, now()) == (1, [], 3)


@virtual_clock
async def test_shutdown_with_the_broker_down_returns_in_time_and_says_what_is_left():
    log = Log().put(1, 2)
    log.fault = lambda operation, _: asyncio.sleep(1000 if operation == "ack" else 0)
    with pytest.raises(ShutdownTimeoutError, match="2 handled by 'items' are un-acked"):
        async with Probe(transport=log, app=App(shutdown_timeout=2)).app:
            await asyncio.sleep(1)
    assert 3 <= now() <= 4
    assert other_tasks() == set()


@virtual_clock
async def test_start_with_one_queue_missing_takes_nothing_and_leaves_no_task():
    present, missing = Queue().put(1), Queue("missing")

    async def refuse(operation, _):
        raise ConfigurationError("HR019", "queue 'missing' does not exist")

    missing.fault = refuse
    probe = Probe(consumer=present)
    Probe(app=probe.app, name="other", consumer=missing)
    with pytest.raises(ConfigurationError, match=r"'missing' does not exist \(.*apps.py:\d+\)"):
        async with probe.app:
            pass
    assert (present.called("receive"), present.open, other_tasks()) == ([], 0, set())


@virtual_clock
async def test_sending_splits_by_count_and_bytes_and_refuses_only_the_oversize_item():
    queue = Queue()
    items = [b"small"] * 25 + [b"x" * 600, b"y" * 600, b"z" * 1001]
    probe = Probe(None, bytes, producer=queue)
    async with probe.app:
        with pytest.raises(SendError, match="item 27: the message is 1001 bytes") as raised:
            await probe.writer.write_many(items)
    assert [failure.item for failure in raised.value.failures] == items[27:]
    assert [len(request) for request in queue.called("send")] == [10, 10, 6, 1]


@virtual_clock
async def test_sending_resends_the_throttled_entry_and_reports_the_invalid_one():
    queue = Queue()

    async def mixed_reply(operation, batch):
        if operation == "send" and len(batch) == 10:
            return {2: Failure("throttled", retryable=True), 5: Failure("invalid")}
        return None

    queue.fault = mixed_reply
    probe = Probe(producer=queue)
    async with probe.app:
        with pytest.raises(SendError, match="item 5: invalid"):
            await probe.writer.write_many(range(10))
    assert queue.items == [0, 1, 3, 4, 6, 7, 8, 9, 2]
    first, second = queue.called("send")
    assert second == [first[2]]


@virtual_clock
async def test_logs_the_commit_never_passes_a_failed_record_across_a_restart():
    log = Log().put("A1", "B1", key=first_letter)
    probe = Probe(fails_on("A1", times=1), transport=log)
    async with probe.app:
        await asyncio.sleep(0.5)
    assert (probe.handled, log.unacked) == (["B1"], ["m0", "m1"])
    async with probe.app:
        await log.emptied()
    assert probe.handled == ["B1", "A1", "B1"]


@virtual_clock
async def test_logs_the_checkpoint_holds_when_the_dead_letter_write_fails_too():
    async def unavailable(letters):
        raise OSError

    log = Log().put(0, 1, 2, 3, 4, 5, key=str)
    async with Probe(fails_on(1, 2, 3, 4, 5), transport=log, dead_letter=unavailable).app:
        await asyncio.sleep(100)
    assert log.unacked == ["m1", "m2", "m3", "m4", "m5"]


@virtual_clock
async def test_rebalance_a_revoke_under_a_running_batch_is_bounded_and_spares_the_others():
    log = Log(partitions=2).put("A1", "B1", "A2", key=first_letter)
    probe = Probe(takes(5), transport=log, batch_size=2)
    async with probe.app:
        await asyncio.sleep(1)
        await log.member.revoke("p1", timeout=2)
        assert now() == 3
        await asyncio.sleep(10)
        assert (probe.handled, log.unacked) == (["B1", "A1"], ["m0", "m2"])
        assert probe.health.state == "running"


@virtual_clock
async def test_rebalance_a_revoke_with_time_to_spare_commits_the_running_batch():
    log = Log().put(1, 2)
    async with Probe(takes(5), transport=log).app:
        await asyncio.sleep(1)
        await log.member.revoke("p0", timeout=60)
        assert (now(), log.unacked) == (5, ["m1"])
