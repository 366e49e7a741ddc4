"""A worker keeps the lease of each message in hand, and starts no message whose lease is gone."""

import asyncio
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from kit.apps import Letters, Probe, fails_on, first_letter, takes
from kit.blocking import block_the_loop, run_blockable
from kit.broker import Queue, now, slows
from msgspec import structs

from headrace import Retry, TransportError
from headrace.ports import Failure
from headrace_conformance.clock import virtual_clock


def deliveries(queue):
    return [message.attempts for message in queue.messages]


@virtual_clock
async def test_leases_are_kept_again_after_an_idle_spell():
    queue = Queue(lease=6)
    probe = Probe(takes(20), transport=queue)
    async with probe.app:
        for item in range(3):
            await queue.put(item).emptied(within=21)
            await asyncio.sleep(60)
    assert (probe.handled, queue.lapsed) == ([0, 1, 2], [])


@pytest.mark.parametrize("max_acks", [1, 4])
@virtual_clock
async def test_more_leases_than_one_call_holds_are_all_kept(max_acks):
    queue = Queue(lease=6, max_receipts=3, max_acks=max_acks, latency=0.01).put(*range(50))
    async with Probe(takes(20), transport=queue, batch_size=50, flush_interval=1).app:
        await queue.emptied(within=25)
    assert (deliveries(queue), queue.lapsed) == ([1] * 50, [])
    assert queue.most_at_once["extend"] <= max_acks


@virtual_clock
async def test_a_message_that_ends_during_a_round_of_extends_holds_up_no_other():
    def short_for_the_second(batch, context):
        return asyncio.sleep(10.2 if batch == [1] else 12)  # the round starts at 10 s

    queue = Queue(lease=30, max_receipts=1, max_acks=1).put(0, 1, 2)
    queue.fault = slows("extend", 0.5)
    async with Probe(short_for_the_second, transport=queue, concurrency=3).app:
        await queue.emptied()
    assert queue.called("extend") == [["m0"], ["m2"]]


@virtual_clock
async def test_an_extend_that_answers_for_too_few_messages_is_reported(caplog):
    class Curt(Queue):
        async def extend(self, receipts):
            return (await super().extend(receipts))[1:]

    queue = Curt(lease=30).put(1, 2)
    async with Probe(takes(12), transport=queue, batch_size=2).app:
        await queue.emptied()
    assert "could not extend leases" in caplog.text


async def raises(ids):
    raise TransportError("disconnected")


async def throttles(ids):
    return dict.fromkeys(range(len(ids)), Failure("throttled", retryable=True))


async def never_answers(ids):
    await asyncio.Event().wait()


@pytest.mark.parametrize("trouble", [raises, throttles, never_answers])
@pytest.mark.parametrize("spoiled_call", [1, 3])
@virtual_clock
async def test_one_failed_extend_costs_no_lease(trouble, spoiled_call):
    async def fault(operation, ids):
        if operation == "extend" and len(queue.called("extend")) == spoiled_call:
            return await trouble(ids)
        return None

    queue = Queue(lease=30).put(1, 2)
    queue.fault = fault
    async with Probe(takes(200), transport=queue, batch_size=2).app:
        await queue.emptied(within=201)
    assert len(queue.called("extend")) > spoiled_call
    assert (deliveries(queue), queue.lapsed) == ([1, 1], [])


@virtual_clock
async def test_an_extend_in_flight_does_not_replace_the_delay_of_a_release():
    extending = asyncio.Event()

    async def extend_slowly(operation, _):
        if operation == "extend":
            extending.set()
            await asyncio.sleep(0.5)  # it lands before the delay of 1 s is over

    async def fail_during_the_first_extend(batch, context):
        if not extending.is_set():
            await extending.wait()
            raise ValueError

    queue = Queue(lease=60).put(1)
    queue.fault = extend_slowly
    async with Probe(fail_during_the_first_extend, transport=queue).app:
        await extending.wait()
        failed_at = now()
        await queue.emptied()
        assert now() - failed_at < 5
    assert (deliveries(queue), queue.overwritten) == ([2], [])


@pytest.mark.parametrize("lease", [0.5, 2, 31, 900])
@virtual_clock
async def test_a_lease_of_any_length_is_kept_with_a_few_slow_calls(lease):
    queue = Queue(lease=lease, poll=lease).put(1)
    queue.fault = lambda operation, _: asyncio.sleep(lease / 5 * (operation == "extend"))
    async with Probe(takes(10 * lease), transport=queue).app:
        await queue.emptied(within=11 * lease)
    assert (deliveries(queue), queue.lapsed) == ([1], [])
    assert len(queue.called("extend")) <= 30


@virtual_clock
async def test_a_batch_that_is_short_beside_its_lease_costs_no_extend():
    queue = Queue(lease=30).put(1)
    async with Probe(takes(7), transport=queue).app:
        await queue.emptied()
    assert queue.called("extend") == []


@virtual_clock
async def test_an_extend_that_keeps_failing_is_reported_and_spares_the_other_calls(caplog):
    async def fault(operation, ids):
        if operation == "extend" and "m0" in ids:
            raise TransportError("no route")

    queue = Queue(lease=30, max_receipts=1, max_acks=1).put(0, 1, 2)
    queue.fault = fault
    probe = Probe(takes(40), transport=queue, batch_size=3)
    async with probe.app:
        await asyncio.sleep(29)
        assert [message.hidden_until > 40 for message in queue.messages] == [False, True, True]
        assert "no route" in str(probe.health.last_error)
        assert "no route" in caplog.text


@virtual_clock
async def test_a_lease_is_kept_until_the_broker_confirms_the_ack():
    queue = Queue(lease=3).put(1)
    queue.fault = lambda operation, _: asyncio.sleep(10 * (operation == "ack"))
    async with Probe(transport=queue).app:
        await queue.emptied(within=11)
    assert deliveries(queue) == [1]


@virtual_clock
async def test_a_message_that_is_settled_during_an_extend_is_not_reported_as_lost(caplog):
    queue = Queue(lease=30, max_receipts=1, max_acks=1).put(0, 1, 2)
    extending = asyncio.Event()

    async def extend_slowly(operation, _):
        if operation == "extend":
            extending.set()
            await asyncio.sleep(2)

    def behave(batch, context):
        return asyncio.sleep(25) if batch == [2] else extending.wait()

    queue.fault = extend_slowly
    async with Probe(behave, transport=queue, concurrency=3).app:
        await queue.emptied()
    assert (deliveries(queue), caplog.text) == ([1, 1, 1], "")
    assert ["m1"] not in queue.called("extend")


class Starts(list):
    """A handler that notes each item with its delivery's number, and then does `behave`."""

    def __init__(self, behave):
        self._behave = behave

    def __call__(self, batch, context):
        self.extend(zip(batch, (each.attempt for each in context.messages), strict=True))
        return self._behave(batch, context)


def refuses_to_extend(queue, *lost):
    """Once for each of these messages, whose leases then end."""
    left = set(lost)

    async def fault(operation, ids):
        hit = left.intersection(ids) if operation == "extend" else set()
        left.difference_update(hit)
        for message in queue.messages:
            if message.id in hit:
                message.hidden_until = now()
        return {ids.index(name): Failure("not in flight") for name in hit}

    return fault


def test_what_waited_while_the_loop_was_blocked_for_a_lease_is_not_started(caplog):
    starts = Starts(lambda batch, _: block_the_loop(31) if len(starts) == 1 else None)

    async def work():
        queue = Queue(lease=30).put("A0", "A1", "A2")
        async with Probe(starts, transport=queue, key=first_letter, concurrency=3).app:
            await queue.emptied()

    run_blockable(work())
    assert sorted(starts) == [("A0", 1), ("A0", 2), ("A1", 2), ("A2", 2)]
    assert "lost the lease" in caplog.text


@pytest.mark.parametrize("fifo", [False, True])
@virtual_clock
async def test_a_lost_message_is_not_started_nor_on_fifo_are_the_later_ones_of_its_key(fifo):
    items = ["A0", "A1", "A2", "A3", "A4", "B0", "B1"]
    queue = Queue(fifo=fifo, lease=6).put(*items, key=first_letter)
    queue.fault = refuses_to_extend(queue, "m2", "m4")
    starts = Starts(takes(4))
    async with Probe(starts, transport=queue, key=first_letter, concurrency=7).app:
        await queue.emptied()
    again = ["A2", "A3", "A4"] if fifo else ["A2", "A4"]
    assert sorted(starts) == [(item, 1 + (item in again)) for item in items]
    if fifo:
        assert [item for item, _ in starts if item[0] == "A"] == items[:5]
    assert queue.called("release") == ([[("m3", 0.0)]] if fifo else [])


@pytest.mark.parametrize("cause", ["refused", "unreachable"])
@pytest.mark.parametrize("retry", [None, Retry(3, 0.1)])
@virtual_clock
async def test_a_batch_that_lost_a_lease_is_not_retried_dead_lettered_or_released(cause, retry):
    async def unreachable(operation, _):
        if operation == "extend":
            raise TransportError("no route")

    async def fail_late(batch, context):
        if len(starts) == 1:
            await asyncio.sleep(10)
            raise ValueError

    queue, letters, starts = Queue(lease=6).put(1), Letters(), Starts(fail_late)
    queue.fault = refuses_to_extend(queue, "m0") if cause == "refused" else unreachable
    async with Probe(starts, transport=queue, retry=retry, dead_letter=letters).app:
        await queue.emptied()
    assert (starts, letters, queue.called("release")) == ([(1, 1), (1, 2)], [], [])
    assert max(queue.times_of("extend")) <= 6


@virtual_clock
async def test_a_lost_lease_leaves_the_retries_of_other_batches_alone():
    async def behave(batch, context):
        await asyncio.sleep(5)
        if batch == [1] and starts.count((1, 1)) == 1:
            raise ValueError

    queue, starts = Queue(lease=6).put(0, 1), Starts(behave)
    queue.fault = refuses_to_extend(queue, "m0")
    async with Probe(starts, transport=queue, retry=Retry(2, 0.1), concurrency=2).app:
        await queue.emptied()
    assert (deliveries(queue), queue.called("release")) == ([2, 1], [])


def throttles_extends_of_m0(queue):
    """For as long as its first delivery lasts."""

    async def fault(operation, ids):
        if operation == "extend" and "m0" in ids and queue.messages[0].attempts == 1:
            return {ids.index("m0"): Failure("throttled", retryable=True)}
        return None

    return fault


@virtual_clock
async def test_a_refused_extend_loses_the_message_at_once_and_not_when_its_lease_would_end():
    queue = Queue(lease=30).put("A0", "A1")
    queue.fault = refuses_to_extend(queue, "m1")
    starts = Starts(takes(20))
    async with Probe(starts, transport=queue, key=first_letter, concurrency=2).app:
        await queue.emptied()
    assert starts == [("A0", 1), ("A1", 2)]


@virtual_clock
async def test_one_lost_lease_keeps_its_whole_batch_from_retries_and_dead_letters():
    async def fail_late(batch, context):
        if len(starts) == 2:
            await asyncio.sleep(10)
            raise ValueError

    queue, letters, starts = Queue(lease=6).put(0, 1), Letters(), Starts(fail_late)
    queue.fault = throttles_extends_of_m0(queue)
    probe = Probe(starts, transport=queue, batch_size=2, retry=Retry(), dead_letter=letters)
    async with probe.app:
        await queue.emptied()
    assert (sorted(starts), letters) == ([(0, 1), (0, 2), (1, 1), (1, 2)], [])


@pytest.mark.parametrize("fifo", [False, True])
def test_a_batch_starts_without_a_message_whose_lease_has_just_ended(fifo):
    queue = Queue(fifo=fifo, lease=30).put("A0", "A1", "B0", key=first_letter)
    queue.fault = throttles_extends_of_m0(queue)
    starts = Starts(takes(0))
    probe = Probe(starts, transport=queue, batch_size=4, flush_interval=28)

    async def work():
        async with probe.app:
            await asyncio.sleep(26)
            block_the_loop(5)  # until the batch is due, and the lease is over
            await queue.emptied()

    run_blockable(work())
    assert sorted(starts) == [("A0", 2), ("A1", 2 if fifo else 1), ("B0", 1)]
    assert queue.called("release") == ([[("m1", 0.0)]] if fifo else [])


@virtual_clock
async def test_a_queue_without_leases_is_acked_and_released_all_the_same():
    queue = Queue(lease=3600).put(1)
    subscription = SimpleNamespace(
        limits=structs.replace(queue.limits, lease=None),
        **{name: getattr(queue, name) for name in ("receive", "ack", "release", "interrupt")},
    )
    queue.subscribe = lambda context: nullcontext(subscription)
    async with Probe(fails_on(1, times=1), transport=queue).app:
        await queue.emptied(within=2)
    assert (queue.called("release"), queue.called("ack")) == ([[("m0", 1.0)]], [["m0"]])
