"""When a worker acknowledges a message or gives it back, and what it does if that call fails."""

import asyncio
import math
import weakref
from contextlib import suppress
from itertools import pairwise

import pytest
from kit.apps import Letters, Probe, Words, fails_on, first_letter, other_tasks, takes
from kit.broker import Log, Queue, now

from headrace import App, CircuitBreaker, Retry, ShutdownTimeoutError, TransportError
from headrace.ports import Failure
from headrace_conformance.clock import virtual_clock


@pytest.mark.parametrize("broker", [Queue, Log])
@virtual_clock
async def test_a_message_of_several_items_is_acked_once_and_only_after_its_last(broker):
    source = broker().put(b"a b c")
    probe = Probe(takes(10), str, transport=source, codec=Words())
    async with probe.app:
        await asyncio.sleep(29)
        assert (probe.handled, source.called("ack")) == (["a", "b"], [])
        await source.emptied(within=2)
    assert (probe.handled, len(source.called("ack"))) == (["a", "b", "c"], 1)


@pytest.mark.parametrize("poison", ["a", "b", "c"])
@virtual_clock
async def test_a_message_of_several_items_comes_again_whichever_of_them_fails(poison):
    queue = Queue().put(b"a b c")
    probe = Probe(fails_on(poison, times=1), str, transport=queue, codec=Words())
    async with probe.app:
        await queue.emptied(within=5)
    assert probe.handled[-3:] == ["a", "b", "c"]
    assert (queue.called("release"), queue.called("ack")) == ([[("m0", 1.0)]], [["m0"]])


@virtual_clock
async def test_messages_of_several_items_that_share_batches_are_each_acked():
    queue = Queue().put(b"a b c", b"d", b"", b"e f")
    async with Probe(takes(1), str, transport=queue, codec=Words(), batch_size=2).app:
        await queue.emptied(within=5)


@virtual_clock
async def test_a_message_whose_first_item_outlasts_the_others_holds_up_no_other_message():
    def behave(batch, context):
        return asyncio.sleep(20 * ("a" in batch))

    queue = Queue().put(b"a b c", b"d")
    probe = Probe(behave, str, transport=queue, codec=Words(), batch_size=2, concurrency=2)
    async with probe.app:
        await asyncio.sleep(10)
        assert queue.unacked == ["m0"]
        await queue.emptied(within=11)


@virtual_clock
async def test_acks_share_requests_but_none_waits_long_for_company():
    def behave(batch, context):
        return asyncio.sleep(100 if batch == [0] else 0.01 + batch[0] / 1000)

    queue = Queue().put(*range(6))
    async with Probe(behave, transport=queue, concurrency=6).app:
        for _ in range(2):
            await asyncio.sleep(0.5)
            assert queue.unacked == ["m0"]
            queue.put(*range(1, 6))
        await queue.emptied()
    assert [len(request) for request in queue.called("ack")] == [5, 5, 5, 1]


@pytest.mark.parametrize("fifo", [False, True])
@virtual_clock
async def test_one_at_a_time_a_message_is_not_kept_waiting_for_a_fuller_request(fifo):
    queue = Queue(fifo=fifo)
    async with Probe(transport=queue, key=first_letter).app:
        for number in range(20):
            await queue.put(f"A{number}", key="A").emptied()
        assert now() < 0.1


@pytest.mark.parametrize("operation", ["ack", "release"])
@virtual_clock
async def test_settling_keeps_to_the_subscriptions_limits(operation):
    queue = Queue(max_receipts=3, max_acks=2).put(*range(20))
    queue.fault = lambda name, _: asyncio.sleep(0.1 * (name == operation))
    behave = fails_on(0, times=1) if operation == "release" else None
    async with Probe(behave, transport=queue, batch_size=20, flush_interval=1).app:
        await queue.emptied(within=5)
    sizes = [len(request) for request in queue.called(operation)]
    assert (sum(sizes), max(sizes), queue.most_at_once[operation]) == (20, 3, 2)


def spoils(operation, error, times=None):
    """A fault that raises `error`, or fails the call's first entry with it."""
    left = [times]

    async def fault(name, _):
        if name != operation or left[0] == 0:
            return None
        left[0] = left[0] and left[0] - 1
        if isinstance(error, Failure):
            return {0: error}
        raise error

    return fault


PASSING = [TransportError("trouble"), OSError("trouble"), Failure("trouble", retryable=True)]
FINAL = [TransportError("trouble", retryable=False), Failure("trouble")]


@pytest.mark.parametrize("error", PASSING)
@pytest.mark.parametrize("operation", ["ack", "release"])
@virtual_clock
async def test_a_passing_fault_in_settling_is_waited_out(operation, error, caplog):
    queue = Queue().put(1)
    queue.fault = spoils(operation, error, times=3)
    async with Probe(fails_on(1, times=int(operation == "release")), transport=queue).app:
        await queue.emptied(within=3)
    assert len(queue.called(operation)) == 4
    assert "trouble" not in caplog.text


@pytest.mark.parametrize("error", PASSING + FINAL)
@pytest.mark.parametrize("operation", ["ack", "release"])
@virtual_clock
async def test_settling_that_cannot_succeed_is_logged_and_left_to_the_lease(
    operation, error, caplog
):
    queue = Queue(lease=60).put(1)
    queue.fault = spoils(operation, error)
    async with Probe(fails_on(1, times=int(operation == "release")), transport=queue).app:
        await asyncio.sleep(59)
        times = queue.times_of(operation)
        queue.fault = spoils(operation, error, times=0)
        await queue.emptied(within=60)
    [warning] = [line for line in caplog.messages if "trouble" in line]
    assert "'m0'" in warning
    if error in FINAL:
        assert len(times) == 1
    else:
        pauses = [later - earlier for earlier, later in pairwise(times)]
        assert 4 <= len(times) <= 10
        assert 0 < 4 * pauses[0] < pauses[-1]


@virtual_clock
async def test_a_reply_with_too_few_outcomes_confirms_no_ack():
    async def answer_short_once(receipts):
        del queue.ack
        return [None]

    queue = Queue().put(1, 2)
    queue.ack = answer_short_once
    async with Probe(transport=queue, batch_size=2).app:
        await queue.emptied(within=1)


@pytest.mark.parametrize("operation", ["ack", "release"])
@virtual_clock
async def test_fetching_stops_while_the_broker_settles_nothing_and_then_goes_on(operation):
    queue = Queue(lease=600).put(*range(200))
    queue.fault = lambda name, _: asyncio.sleep(max(0, 100 - now()) * (name == operation))

    def behave(batch, context):
        assert operation == "ack" or now() >= 100

    async with Probe(behave, transport=queue, capacity=20).app:
        await asyncio.sleep(99)
        assert len(queue.in_hand) <= 40
        await queue.emptied(within=10)


@virtual_clock
async def test_a_release_blames_only_the_message_that_failed():
    queue = Queue(fifo=True).put("A1", "A2", key=first_letter)
    async with Probe(fails_on("A1"), transport=queue, concurrency=2).app:
        await asyncio.sleep(0.5)
        assert [message.error for message in queue.messages] == ["ValueError: poison", None]


@virtual_clock
async def test_each_message_of_a_failed_batch_waits_as_long_as_its_own_deliveries_call_for():
    queue = Queue().put(1, 2)
    queue.messages[1].attempts = 1
    async with Probe(fails_on(1), transport=queue, batch_size=2).app:
        await asyncio.sleep(0.5)
        assert queue.called("release") == [[("m0", 1.0), ("m1", 2.0)]]


@virtual_clock
async def test_the_messages_of_a_fifo_key_go_back_in_one_call_with_the_delay_of_the_first():
    queue = Queue(fifo=True, max_receipts=4).put(*"AAABBBCCC", key=first_letter)
    queue.messages[0].attempts = 1
    async with Probe(fails_on("A"), transport=queue, batch_size=9).app:
        await asyncio.sleep(0.5)
        assert sorted(queue.called("release")) == [
            [(f"m{first + n}", delay) for n in range(3)]
            for first, delay in [(0, 2), (3, 1), (6, 1)]
        ]


@virtual_clock
async def test_a_batch_that_a_shutdown_cancels_goes_back_at_once_and_without_blame():
    queue = Queue().put(1)
    with pytest.raises(ShutdownTimeoutError):
        async with Probe(takes(60), transport=queue, app=App(shutdown_timeout=2)).app:
            await asyncio.sleep(1)
    assert (queue.called("release"), queue.messages[0].error) == ([[("m0", 0.0)]], None)


@virtual_clock
async def test_the_key_of_a_handler_that_will_not_stop_is_not_handed_to_another_worker():
    async def will_not_stop(batch, context):
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(60)
        await asyncio.sleep(10)

    queue = Queue(fifo=True).put("A1", "A2", key=first_letter)
    probe = Probe(will_not_stop, transport=queue, concurrency=2, app=App(shutdown_timeout=2))
    with pytest.raises(ShutdownTimeoutError):
        async with probe.app:
            await asyncio.sleep(1)
    await asyncio.sleep(60)
    assert (queue.called("release"), queue.called("ack"), probe.calls) == ([], [], [["A1"]])


@pytest.mark.parametrize("trouble", ["fails", "hangs"])
@virtual_clock
async def test_no_call_follows_a_shutdown_that_ran_out_of_time(trouble):
    async def fault(operation, _):
        if operation in ("ack", "extend"):
            await asyncio.sleep(1000 * (trouble == "hangs"))
            raise TransportError("no route")

    queue = Queue(max_receipts=1, max_acks=1, poll=0.1).put(1, 2, 3)
    queue.fault = fault
    with pytest.raises(ShutdownTimeoutError, match="3 handled"):
        async with Probe(transport=queue, app=App(shutdown_timeout=0.5)).app:
            await asyncio.sleep(0.1)
    calls = list(queue.calls)
    assert other_tasks() == set()
    await asyncio.sleep(100)
    assert queue.calls == calls


@virtual_clock
async def test_on_a_log_a_failed_record_is_tried_again_without_the_later_ones_of_its_key():
    attempts = []

    def behave(batch, context):
        attempts.append(context.messages[0].attempt)
        assert len(attempts) > 2

    log = Log().put("A1", "A2", "A3", key=first_letter)
    probe = Probe(behave, transport=log, batch_size=3)
    async with probe.app:
        await log.emptied()
    assert probe.calls == [["A1", "A2", "A3"], ["A1"], ["A1"], ["A2", "A3"]]
    assert attempts[:3] == [1, 2, 3]


@virtual_clock
async def test_on_a_log_the_good_records_of_a_batch_are_settled_while_a_bad_one_waits():
    def reject_b(batch, context):
        if "B1" in batch:
            context.messages[batch.index("B1")].fail("no")

    log = Log().put("A1", "B1", key=first_letter)
    probe = Probe(reject_b, transport=log, batch_size=2)
    async with probe.app:
        await asyncio.sleep(5)
        assert log.unacked == ["m1"]
    assert sum("A1" in call for call in probe.calls) == 1


@pytest.mark.parametrize("revoked_at", [1, 2.5], ids=["while it runs", "while it waits"])
@virtual_clock
async def test_a_failing_record_is_not_tried_again_once_its_partition_is_revoked(revoked_at):
    async def behave(batch, context):
        await asyncio.sleep(2)
        raise ValueError

    log = Log(partitions=2).put("A1", "A2", "B1", key=first_letter)
    probe = Probe(behave, transport=log, concurrency=2)
    async with probe.app:
        await asyncio.sleep(revoked_at)
        await log.member.revoke("p1", timeout=0)
        await asyncio.sleep(20)
    assert [call for call in probe.calls if call != ["B1"]] == [["A1"]]
    assert probe.calls.count(["B1"]) > 2


@virtual_clock
async def test_a_batch_whose_partition_is_revoked_is_not_retried_or_dead_lettered():
    async def behave(batch, context):
        await asyncio.sleep(2)
        raise ValueError

    log, letters = Log().put(1), Letters()
    probe = Probe(behave, transport=log, retry=Retry(), dead_letter=letters)
    async with probe.app:
        await asyncio.sleep(1)
        await log.member.revoke("p0", timeout=0)
        await asyncio.sleep(20)
    assert (probe.calls, letters) == ([[1]], [])


@virtual_clock
async def test_a_revoke_waits_for_the_acks_of_its_partition_but_not_for_other_batches():
    def behave(batch, context):
        return asyncio.sleep({"A1": 1, "C1": 2, "E1": 2.5, "B1": 25}[batch[0]])

    log = Log(partitions=2).put("A1", "C1", "E1", "B1", key=first_letter)
    log.fault = lambda operation, _: asyncio.sleep(3 * (operation == "ack"))
    async with Probe(behave, transport=log, concurrency=4).app:
        await asyncio.sleep(0.5)
        await log.member.revoke("p1", timeout=60)
        assert (log.unacked, now() < 11) == (["m3"], True)


@virtual_clock
async def test_a_revoke_sends_the_acks_that_wait_for_a_fuller_request():
    log = Log(partitions=2).put("A1", "B1", key=first_letter)
    probe = Probe(lambda b, _: asyncio.sleep(1 if b == ["A1"] else 9), transport=log, concurrency=2)
    async with probe.app:
        await asyncio.sleep(0.5)
        await log.member.revoke("p1", timeout=60)
        assert (log.unacked, now()) == (["m1"], 1)


@virtual_clock
async def test_a_revoke_waits_for_its_turn_among_slow_acks_but_not_for_later_ones():
    def behave(batch, context):
        return asyncio.sleep(20.5 if batch == ["A"] else 1)

    log = Log(partitions=2).put("A", *"B" * 100, key=first_letter)
    log.fault = lambda operation, _: asyncio.sleep(3 * (operation == "ack"))
    async with Probe(behave, transport=log, concurrency=2).app:
        await asyncio.sleep(20)
        await log.member.revoke("p1", timeout=60)
        assert "m0" not in log.unacked
        assert now() <= 20.5 + 2 * 3  # the call under way, and then its own


@pytest.mark.parametrize("length", [3, 7])
@virtual_clock
async def test_on_fifo_what_waits_behind_a_failure_goes_back_with_it(
    length,
):
    items = [f"A{number}" for number in range(length)]
    queue = Queue(fifo=True, max_receipts=3).put(*items, key="A")
    probe = Probe(fails_on("A0", times=1), transport=queue, concurrency=length)
    async with probe.app:
        await queue.emptied(within=2)
    assert probe.handled == items
    assert queue.times_of("release") == [0] * math.ceil(length / 3)


@virtual_clock
async def test_the_untried_items_of_a_message_do_not_cancel_the_delay_of_one_that_failed():
    queue = Queue(fifo=True).put(b"a b", key="A")
    async with Probe(fails_on("a", times=1), str, transport=queue, codec=Words()).app:
        await queue.emptied()
    assert queue.called("release") == [[("m0", 1.0)]]


@pytest.mark.parametrize(("capacity", "max_receipts"), [(1000, 10), (8, 1000)])
@virtual_clock
async def test_acks_wait_for_no_more_company_than_a_request_or_the_capacity_holds(
    capacity, max_receipts
):
    queue = Queue(max_receipts=max_receipts).put(*range(101))
    probe = Probe(
        lambda batch, _: asyncio.sleep(batch == [0]),
        transport=queue,
        capacity=capacity,
        concurrency=2,
    )
    async with probe.app:
        await asyncio.sleep(0.001)
        assert queue.unacked == ["m0"]


@virtual_clock
async def test_the_acks_of_a_batch_are_split_to_fill_requests():
    queue = Queue().put(*range(28))
    async with Probe(takes(1), transport=queue, batch_size=7, concurrency=4, flush_interval=1).app:
        await queue.emptied()
    assert [len(request) for request in queue.called("ack")] == [10, 10, 8]


@virtual_clock
async def test_a_message_whose_ack_was_sent_again_is_not_kept_in_memory():
    queue = Queue().put(1)
    queue.fault = spoils("ack", Failure("throttled", retryable=True), times=1)
    async with Probe(transport=queue).app:
        await queue.emptied()
        message = weakref.ref(queue.messages.pop())
        await queue.put(2).emptied()
        await asyncio.sleep(60)
        assert message() is None


@pytest.mark.parametrize("fifo", [False, True])
@virtual_clock
async def test_a_stop_gives_back_at_once_all_but_what_waits_behind_a_running_fifo_batch(fifo):
    queue = Queue(fifo=fifo, poll=20).put("A1", "A2", "B1", key=first_letter)
    probe = Probe(takes(5), transport=queue, concurrency=3, key=first_letter)
    async with probe.app:
        await asyncio.sleep(1)
    assert (probe.calls, queue.called("release")[0]) == ([["A1"], ["B1"]], [("m1", 0.0)])
    assert queue.times_of("release")[0] == (5 if fifo else 1)


@virtual_clock
async def test_a_stop_on_a_log_leaves_what_has_not_started_uncommitted(caplog):
    log = Log().put(1, 2, 3)
    async with Probe(takes(5), transport=log).app:
        await asyncio.sleep(1)
    assert (log.unacked, now(), caplog.text) == (["m1", "m2"], 5, "")


@virtual_clock
async def test_a_record_that_waited_for_another_try_runs_once_after_a_new_subscription():
    log = Log(poll=0.1).put(1)
    probe = Probe(fails_on(1, times=1), transport=log)
    async with probe.app:
        await asyncio.sleep(0.05)
        log.fault = spoils("receive", TransportError("fenced", retryable=False), times=1)
        await asyncio.sleep(10)
    assert (len(log.called("subscribe")), probe.handled, log.unacked) == (2, [1], [])


@virtual_clock
async def test_on_a_log_a_try_that_the_breaker_cut_short_is_not_counted():
    async def behave(batch, context):
        attempts.append((batch[0], context.messages[0].attempt))
        await asyncio.sleep(1 if batch == ["A"] else 2)
        assert now() > 10

    attempts, log = [], Log().put("A", "B", key=first_letter)
    async with Probe(behave, transport=log, concurrency=2, breaker=CircuitBreaker(1, 10)).app:
        await log.emptied()
    assert sorted(attempts) == [("A", 1), ("A", 2), ("B", 1), ("B", 1)]
