"""A worker slows down while batch after batch of different messages fails, and only then."""

import asyncio
import logging
import math
from contextlib import AsyncExitStack
from itertools import pairwise

import pytest
from kit.apps import Letters, Probe, fails_on
from kit.broker import Log, Queue, now
from kit.redrive import RedrivenQueue

from headrace import Backoff, CircuitBreaker, ConfigurationError, Retry
from headrace.ports import Outgoing
from headrace_conformance.clock import virtual_clock
from headrace_memory import MemoryStore

MUCH_LATER = Backoff(first=10_000, longest=10_000)


def down(*, since=0, until=math.inf, seconds_per_call=0):
    async def behave(batch, context):
        is_down = since <= now() < until
        await asyncio.sleep(seconds_per_call)
        if is_down:
            raise ConnectionRefusedError

    return behave


def pauses(times):
    return [gap for earlier, later in pairwise(times) if (gap := round(later - earlier, 3))]


async def store_with(count):
    store = MemoryStore()
    await store.put_jobs("jobs", [Outgoing(b"%d" % number) for number in range(count)])
    return store


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 10, 10]),
        ({"max_failure_pause": 0.5}, [0.1, 0.2, 0.4, 0.5, 0.5]),
        ({"max_failure_pause": 0.05}, [0.05, 0.05]),
    ],
)
@virtual_clock
async def test_the_pause_starts_small_and_doubles_up_to_its_limit(options, expected):
    queue = Queue().put(*range(3 + len(expected)))
    probe = Probe(down(), transport=queue, redelivery=MUCH_LATER, **options)
    async with probe.app:
        await asyncio.sleep(100)
    assert probe.times[:3] == [0, 0, 0]
    assert pauses(probe.times) == expected


@virtual_clock
async def test_the_first_success_ends_the_pause_and_the_next_outage_starts_small_again():
    async def behave(batch, context):
        if now() < 20 or batch[0] >= 100:
            raise ConnectionRefusedError

    queue = Queue().put(*range(50))
    probe = Probe(behave, transport=queue, redelivery=MUCH_LATER)
    async with probe.app:
        await asyncio.sleep(50)
        assert probe.health.state == "running"
        assert (pauses(probe.times)[-1], len(set(probe.times[10:]))) == (10, 1)
        probe.times.clear()
        queue.put(*range(100, 106))
        await asyncio.sleep(50)
    assert pauses(probe.times) == [0.1, 0.2, 0.4]


@pytest.mark.parametrize("batch_size", [1, 10])
@virtual_clock
async def test_a_run_of_bad_messages_does_not_keep_the_good_ones_waiting(batch_size):
    store = await store_with(300)
    probe = Probe(fails_on(*range(50, 150)), transport=store.queue("jobs"), batch_size=batch_size)
    async with probe.app:
        await asyncio.sleep(20)
        assert sorted(probe.handled) == [*range(50), *range(150, 300)]


@pytest.mark.parametrize("batch_size", [1, 4])
@pytest.mark.parametrize("make", [Log, lambda: Queue(fifo=True)])
@virtual_clock
async def test_trial_batches_keep_each_key_in_order(make, batch_size):
    source = make().put(*range(120), key=lambda number: str(number % 12))
    probe = Probe(down(until=40), transport=source, batch_size=batch_size)
    async with probe.app:
        await source.emptied()
    for key in range(12):
        assert [each for each in probe.handled if each % 12 == key] == [*range(key, 120, 12)]


@virtual_clock
async def test_a_slowed_channel_holds_no_more_than_its_capacity():
    store = await store_with(2000)
    probe = Probe(down(), transport=store.queue("jobs"), batch_size=10, capacity=40)
    async with probe.app:
        for _ in range(200):
            await asyncio.sleep(3)
            assert (await store.counts())["jobs"].leased <= 40 + 10


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("backlog", [1, 20])
@pytest.mark.parametrize(
    ("deliveries", "redelivery"), [(21, Backoff()), (5, Backoff(first=240, longest=3600))]
)
@virtual_clock
async def test_the_documented_settings_survive_an_hour(deliveries, redelivery, backlog, workers):
    queue = RedrivenQueue(max_deliveries=deliveries, poll=20).put(*range(backlog))
    async with AsyncExitStack() as stack:
        for _ in range(workers):
            probe = Probe(down(until=3600), transport=queue, redelivery=redelivery)
            await stack.enter_async_context(probe.app)
        await queue.emptied(within=8000)
    assert queue.dead == []


@virtual_clock
async def test_health_says_failing_with_the_error_and_the_log_says_it_once(caplog):
    caplog.set_level(logging.INFO, "headrace")
    queue = Queue().put(*range(100))
    probe = Probe(down(until=60), transport=queue)
    async with probe.app:
        for _ in range(59):
            await asyncio.sleep(1)
            assert probe.health.state == "failing"
        assert isinstance(probe.health.last_error, ConnectionRefusedError)
        await queue.emptied(within=11)
        assert probe.health.state == "running"
    assert (caplog.text.count("slows down"), caplog.text.count("back at full speed")) == (1, 1)


@pytest.mark.parametrize("options", [{}, {"concurrency": 8}, {"batch_size": 25}])
@pytest.mark.parametrize("seconds_per_call", [0, 0.05])
@virtual_clock
async def test_an_outage_of_forty_seconds_kills_no_job_of_a_backlog(options, seconds_per_call):
    store = await store_with(2000)
    behave = down(until=40, seconds_per_call=seconds_per_call)
    probe = Probe(behave, transport=store.queue("jobs"), **options)
    async with probe.app:
        await asyncio.sleep(200)
    assert sorted(probe.handled) == [*range(2000)]


@virtual_clock
async def test_with_retries_and_dead_letters_an_outage_costs_only_the_batches_that_were_tried():
    store, letters = await store_with(2000), Letters()
    probe = Probe(down(until=40), transport=store.queue("jobs"), retry=Retry(), dead_letter=letters)
    async with probe.app:
        await asyncio.sleep(51)
    assert 3 <= len(letters) <= 12
    assert sorted(probe.handled + letters.items) == [*range(2000)]


@virtual_clock
async def test_batches_that_fail_together_lengthen_the_pause_once():
    queue = Queue().put(*range(100))
    probe = Probe(down(until=0.005, seconds_per_call=0.01), transport=queue, concurrency=8)
    async with probe.app:
        await asyncio.sleep(0.5)
        assert len(probe.handled) == 100 - 8


@virtual_clock
async def test_a_slowed_channel_tries_one_batch_at_a_time_and_then_uses_every_slot_again():
    queue = Queue().put(*range(200))
    behave = down(until=60, seconds_per_call=0.5)
    probe = Probe(behave, transport=queue, concurrency=8, redelivery=MUCH_LATER)
    async with probe.app:
        await asyncio.sleep(100)
    assert set(pauses([at for at in probe.times if 20 < at < 60])) == {10.5}
    assert sum(20 < at < 60 for at in probe.times) <= 4
    recovered_at = min(at for at in probe.times if at >= 60) + 0.5
    assert probe.times.count(pytest.approx(recovered_at)) == 8


@virtual_clock
async def test_a_trial_batch_that_hangs_does_not_keep_the_other_slots_waiting():
    async def behave(batch, context):
        if batch[0] < 3:
            raise ConnectionRefusedError
        await asyncio.sleep(100 if batch == [3] else 0)

    queue = Queue()
    probe = Probe(behave, transport=queue, concurrency=2, redelivery=MUCH_LATER)
    async with probe.app:
        queue.put(0, 1, 2)
        await asyncio.sleep(0.05)
        queue.put(3, 4, 5)
        await asyncio.sleep(11)
        assert (probe.handled, probe.health.state) == ([4, 5], "running")
        await asyncio.sleep(100)


async def assert_never_slowed(probe, seconds=60):
    for _ in range(seconds * 4):
        await asyncio.sleep(0.25)
        assert probe.health.state == "running"


@virtual_clock
async def test_the_same_two_messages_failing_again_and_again_slow_nothing():
    probe = Probe(down(), transport=Queue().put(1, 2), redelivery=Backoff(1, 1))
    async with probe.app:
        await assert_never_slowed(probe)
    assert len(probe.calls) > 100


@virtual_clock
async def test_failures_with_successes_between_them_slow_nothing():
    bad = [number for number in range(90) if number % 3]
    probe = Probe(fails_on(*bad), transport=Queue().put(*range(90)), redelivery=MUCH_LATER)
    async with probe.app:
        await assert_never_slowed(probe)
    assert probe.times == [0] * 90


@virtual_clock
async def test_a_batch_of_which_a_part_passes_is_a_success():
    queue = Queue().put(*range(40))
    options = {"batch_size": 2, "bisect": True, "redelivery": MUCH_LATER}
    probe = Probe(fails_on(*range(0, 40, 2)), transport=queue, **options)
    async with probe.app:
        await asyncio.sleep(0.05)
        assert (probe.handled, probe.health.state) == ([*range(1, 40, 2)], "running")


@virtual_clock
async def test_undecodable_messages_never_count():
    probe = Probe(transport=Queue().put(*[b"{"] * 50, 1))
    async with probe.app:
        await assert_never_slowed(probe)
    assert probe.times == [0]


@virtual_clock
async def test_message_fail_never_counts():
    def reject(batch, context):
        context.messages[0].fail("no such customer")

    probe = Probe(reject, transport=Queue().put(*range(50)), redelivery=MUCH_LATER)
    async with probe.app:
        await assert_never_slowed(probe)
    assert probe.times == [0] * 50


@virtual_clock
async def test_a_logs_repeated_tries_never_count():
    log = Log()
    probe = Probe(fails_on(*"abcde"), transport=log, redelivery=Backoff(1, 1))
    async with probe.app:
        for bad in "abcde":
            log.put(bad, key=bad).put("good", key="z")
            await asyncio.sleep(0.1)
        await assert_never_slowed(probe)
    assert all(probe.calls.count([bad]) > 50 for bad in "abcde")


@virtual_clock
async def test_a_logs_first_tries_do_count():
    log = Log().put(*range(100), key=str)
    probe = Probe(down(until=40), transport=log)
    async with probe.app:
        await asyncio.sleep(39)
        assert (probe.health.state, len(probe.calls) < 30) == ("failing", True)
        await log.emptied(within=60)


@pytest.mark.parametrize(
    "options", [{"max_failure_pause": 0}, {"breaker": CircuitBreaker(failures=100)}]
)
@virtual_clock
async def test_zero_or_a_breaker_turns_it_off(options):
    probe = Probe(down(), transport=Queue().put(*range(50)), redelivery=MUCH_LATER, **options)
    async with probe.app:
        await assert_never_slowed(probe)
    assert probe.times == [0] * 50


@virtual_clock
async def test_it_is_off_in_process():
    probe = Probe(down())
    async with probe.app:
        await probe.writer.write_many(range(50))
        await assert_never_slowed(probe)
    assert probe.times == [0] * 50


@virtual_clock
async def test_it_is_off_in_lambda():
    queue = Queue().put(*range(50))
    probe = Probe(fails_on(*range(49)), transport=queue)
    response = await probe.invoke(queue.event())
    await probe.app.aclose()
    assert (probe.times, len(response["unacked"])) == ([0] * 50, 49)


@virtual_clock
async def test_a_shutdown_does_not_wait_for_the_pause_and_the_next_start_is_at_full_speed():
    store = await store_with(100)
    probe = Probe(down(), transport=store.queue("jobs"), redelivery=MUCH_LATER)
    async with probe.app:
        await asyncio.sleep(25)
    assert now() == pytest.approx(25, abs=0.1)
    assert (await store.counts())["jobs"].leased == 0
    probe.times.clear()
    async with probe.app:
        await asyncio.sleep(1)
    assert pauses(probe.times) == [0.1, 0.2, 0.4]


@virtual_clock
async def test_one_channels_failures_do_not_slow_another():
    failing = Probe(down(), transport=Queue("first").put(*range(50)))
    healthy = Probe(transport=(queue := Queue("second")), app=failing.app, name="healthy")
    async with failing.app:
        await asyncio.sleep(25)
        await queue.put(*range(50)).emptied(within=0.1)
        assert (failing.health.state, healthy.health.state) == ("failing", "running")


@virtual_clock
async def test_the_end_of_a_pause_does_not_resume_a_channel_that_the_user_paused():
    queue = Queue().put(*range(50))
    probe = Probe(down(until=25), transport=queue)
    async with probe.app:
        await asyncio.sleep(25)
        probe.app.control(probe.channel).pause()
        await asyncio.sleep(100)
        assert (probe.handled, probe.health.state) == ([], "paused")
        probe.app.control(probe.channel).resume()
        await queue.emptied(within=1)


@pytest.mark.parametrize("value", [-1, math.inf, math.nan, None, "10"])
def test_a_max_failure_pause_that_is_no_duration_is_refused(value):
    with pytest.raises(ConfigurationError, match="max_failure_pause"):
        Probe(max_failure_pause=value)


@pytest.mark.parametrize("backlog", [40, 200])
@virtual_clock
async def test_a_backlog_of_one_or_two_batches_survives_an_outage(backlog):
    store = await store_with(backlog)
    probe = Probe(down(until=40), transport=store.queue("jobs"), batch_size=100)
    async with probe.app:
        await asyncio.sleep(30)
        assert probe.health.state == "failing"
        await asyncio.sleep(60)
    assert sorted(probe.handled) == list(range(backlog))


@pytest.mark.parametrize("fifo", [False, True])
@virtual_clock
async def test_the_untried_rest_of_a_slowed_batch_keeps_its_deliveries(fifo):
    queue = RedrivenQueue(fifo=fifo).put(*range(10), key=str)
    probe = Probe(down(until=40), transport=queue, batch_size=10)
    async with probe.app:
        await queue.emptied()
    assert sorted(probe.handled) == list(range(10))
    assert queue.dead == queue.lapsed == []


@virtual_clock
async def test_a_shutdown_gives_back_the_untried_rest_of_a_slowed_batch():
    queue = RedrivenQueue().put(*range(10))
    async with Probe(down(), transport=queue, batch_size=10).app:
        await asyncio.sleep(3.5)
        assert queue.in_hand
    assert not queue.in_hand
