"""A batch that hangs shows in health and the log, and keeps no other work from other workers."""

import asyncio
from collections import Counter

import pytest
from kit.apps import Probe, Words, first_letter, takes
from kit.broker import Log, Queue, now
from kit.redrive import RedrivenQueue

from headrace import CircuitBreaker
from headrace.ports import Outgoing
from headrace_conformance.clock import virtual_clock
from headrace_memory import MemoryStore

HANG = 1000


def hangs_on(*items, seconds=HANG):
    """The other batches are quick, which makes a worker fetch ahead."""
    return lambda batch, context: asyncio.sleep(seconds if set(batch) & set(items) else 0.001)


def ids_in_hand(queue):
    return [message.id for message in queue.in_hand]


def times_released(queue):
    return Counter(name for call in queue.called("release") for name, _ in call)


@pytest.mark.parametrize(("lease", "after"), [(6, 6), (30, 30), (900, 30)])
@virtual_clock
async def test_prefetched_work_goes_back_after_a_lease_or_thirty_seconds(lease, after):
    queue = Queue(lease=lease).put(*range(50))
    async with Probe(hangs_on(5), transport=queue).app:
        await asyncio.sleep(after - 0.1)
        assert len(queue.in_hand) == 45
        await asyncio.sleep(0.2)
        assert ids_in_hand(queue) == ["m5"]
        assert {message.error for message in queue.messages} == {None}
        await queue.emptied()
    assert queue.lapsed == []


@pytest.mark.parametrize("poll", [1, 20])
@virtual_clock
async def test_it_goes_back_once_and_nothing_is_fetched_until_the_batch_ends(poll):
    queue = RedrivenQueue(poll=poll).put(*range(50))
    probe = Probe(hangs_on(5), transport=queue)
    async with probe.app:
        await asyncio.sleep(HANG - 1)
        assert times_released(queue) == {f"m{number}": 1 for number in range(6, 50)}
        assert max(queue.times_of("receive")) < 30.1
        await queue.emptied(within=2)
    assert sorted(probe.handled) == [*range(50)]


@virtual_clock
async def test_what_an_open_poll_brings_afterwards_goes_back_too():
    queue = RedrivenQueue(poll=20).put(*range(6))
    async with Probe(hangs_on(5), transport=queue).app:
        await asyncio.sleep(35)
        queue.put("late")
        await asyncio.sleep(100)
        assert (ids_in_hand(queue), times_released(queue)) == (["m5"], {"m6": 1})
        await queue.emptied()


@virtual_clock
async def test_another_worker_handles_the_jobs_as_first_deliveries():
    store, attempts = MemoryStore(), []
    await store.put_jobs("jobs", [Outgoing(b"%d" % number) for number in range(1000)])
    stuck = Probe(hangs_on(5), transport=store.queue("jobs", max_deliveries=1))
    other = Probe(
        lambda batch, context: attempts.append(context.messages[0].attempt),
        transport=store.queue("jobs", max_deliveries=1),
    )
    async with stuck.app:
        await asyncio.sleep(1)
        assert (await store.counts())["jobs"].leased > 100
        async with other.app:
            await asyncio.sleep(30)
        assert (sorted(other.handled), set(attempts)) == ([*range(6, 1000)], {1})
        await asyncio.sleep(HANG)


@virtual_clock
async def test_a_message_on_its_last_delivery_is_kept_where_giving_it_back_would_kill_it():
    queue = RedrivenQueue(max_deliveries=1).put(*range(50))
    probe = Probe(hangs_on(5), transport=queue)
    async with probe.app:
        await queue.emptied()
    assert (probe.handled, queue.dead) == ([*range(50)], [])


@virtual_clock
async def test_a_message_on_its_last_delivery_keeps_no_other_message_with_it():
    queue = RedrivenQueue(max_deliveries=2).put(*range(50))
    queue.messages[8].attempts = 1
    async with Probe(hangs_on(5), transport=queue).app:
        await asyncio.sleep(100)
        assert ids_in_hand(queue) == ["m5", "m8"]
        await queue.emptied()
    assert queue.dead == []


@virtual_clock
async def test_on_fifo_the_hung_group_stays_and_the_others_go_back():
    items = ["w0", "w1", "a0", "b0", "a1", "b1"]
    queue = Queue(fifo=True).put(*items[:2], key=first_letter)
    probe = Probe(hangs_on("a0"), transport=queue)
    async with probe.app:
        await asyncio.sleep(5)
        queue.put(*items[2:], key=first_letter)
        await asyncio.sleep(100)
        assert ids_in_hand(queue) == ["m2", "m4"]
        await queue.emptied()
    assert sorted(probe.handled, key=first_letter) == sorted(items, key=first_letter)


@virtual_clock
async def test_nothing_goes_back_until_every_slot_hangs():
    queue = Queue().put(*range(50))
    probe = Probe(hangs_on(5, 55), transport=queue, concurrency=2)
    async with probe.app:
        await asyncio.sleep(100)
        assert (len(probe.handled), times_released(queue)) == (49, {})
        queue.put(*range(50, 100))
        await asyncio.sleep(29)
        assert times_released(queue) == {}
        await asyncio.sleep(2)
        assert ids_in_hand(queue) == ["m5", "m55"]
        await queue.emptied()


@virtual_clock
async def test_a_further_slot_starts_the_fetching_again():
    queue = Queue().put(*range(50))
    probe = Probe(hangs_on(5), transport=queue)
    async with probe.app:
        await asyncio.sleep(100)
        probe.app.control(probe.channel).set_concurrency(2)
        await asyncio.sleep(1)
        assert queue.unacked == ["m5"]
        await queue.emptied()


@virtual_clock
async def test_slow_batches_that_end_in_time_give_nothing_back(caplog):
    queue = Queue().put(*range(20))
    async with Probe(hangs_on(*range(5, 20), seconds=29), transport=queue).app:
        await queue.emptied()
    assert (times_released(queue), caplog.messages) == ({}, [])


@virtual_clock
async def test_a_log_keeps_its_records_and_their_order():
    log = Log().put(*range(50))
    probe = Probe(hangs_on(5), transport=log)
    async with probe.app:
        await log.emptied()
    assert probe.handled == [*range(50)]


@virtual_clock
async def test_a_paused_channel_keeps_its_leases_behind_a_hung_batch_until_it_is_resumed():
    queue = Queue().put(*range(50))
    probe = Probe(hangs_on(5), transport=queue)
    async with probe.app:
        await asyncio.sleep(1)
        probe.app.control(probe.channel).pause()
        await asyncio.sleep(200)
        assert (len(queue.in_hand), times_released(queue)) == (45, {})
        probe.app.control(probe.channel).resume()
        await asyncio.sleep(30)
        assert ids_in_hand(queue) == ["m5"]
        await queue.emptied()


@pytest.mark.parametrize(
    ("options", "state"),
    [
        ({"max_failure_pause": 100}, "failing"),
        ({"breaker": CircuitBreaker(cooldown=100)}, "breaker_open"),
    ],
)
@virtual_clock
async def test_a_slowed_channel_keeps_its_leases(options, state):
    async def behave(batch, context):
        await asyncio.sleep(0.001)
        if batch[0] >= 5 and now() < 300:
            raise ConnectionRefusedError

    queue = Queue(lease=6).put(*range(50))
    probe = Probe(behave, transport=queue, **options)
    async with probe.app:
        await asyncio.sleep(290)
        assert probe.health.state == state
        untried = [each for each in queue.messages if [int(each.id[1:])] not in probe.calls]
        assert len(untried) > 20
        assert all(each in queue.in_hand and each.attempts == 1 for each in untried)
        await queue.emptied()
    assert queue.lapsed == []


@pytest.mark.parametrize("broker", [Queue, Log, None])
@virtual_clock
async def test_batch_age_is_that_of_the_oldest_running_batch(broker):
    probe = Probe(takes(100), transport=broker and broker(), concurrency=2, key=str)
    ages = []
    async with probe.app:
        ages.append(probe.health.batch_age)
        for item in (1, 2):
            await probe.writer.write(item)
            await asyncio.sleep(40)
        for _ in range(3):  # at 80, 115 and 150 s
            ages.append(probe.health.batch_age)
            await asyncio.sleep(35)
    assert ages == pytest.approx([None, 80, 75, None])


@pytest.mark.parametrize("broker", [Queue, Log])
@virtual_clock
async def test_a_long_batch_is_logged_once_with_its_ids_and_the_remedy(broker, caplog):
    source = broker().put("first", "secret")
    async with Probe(hangs_on("secret"), transport=source).app:
        await source.emptied()
    [message] = caplog.messages
    assert all(part in message for part in ("30 s", "m1", "timeout="))
    assert "secret" not in message


@virtual_clock
async def test_a_long_batch_within_its_timeout_is_not_logged(caplog):
    queue = Queue().put(1)
    async with Probe(takes(200), transport=queue, timeout=300).app:
        await queue.emptied()
    assert caplog.messages == []


@virtual_clock
async def test_where_giving_back_costs_a_delivery_a_batch_within_its_timeout_is_not_hung():
    queue = RedrivenQueue().put(*range(50))
    probe = Probe(hangs_on(*range(5, 15), seconds=200), transport=queue, timeout=300)
    async with probe.app:
        await queue.emptied(within=3000)
    assert (probe.handled, times_released(queue)) == ([*range(50)], {})


async def store_with(count):
    store = MemoryStore()
    await store.put_jobs("jobs", [Outgoing(b"%d" % number) for number in range(count)])
    return store


@virtual_clock
async def test_the_jobs_of_a_hung_key_go_back_even_though_a_slot_is_free():
    store = await store_with(2000)
    probe = Probe(hangs_on(50), transport=store.queue("jobs"), key=lambda n: "k", concurrency=2)
    async with probe.app:
        await asyncio.sleep(100)
        assert (await store.counts())["jobs"].leased == 1
        await asyncio.sleep(HANG)
    assert sorted(probe.handled) == list(range(2000))


@virtual_clock
async def test_one_hung_key_does_not_stop_a_worker_that_has_room_for_others():
    queue = Queue().put("A1", "A2")
    probe = Probe(hangs_on("A1"), transport=queue, key=first_letter, concurrency=2)
    async with probe.app:
        await asyncio.sleep(100)
        queue.put("B1")
        await asyncio.sleep(1)
        assert probe.handled == ["B1"]
        await queue.emptied()


@virtual_clock
async def test_work_goes_back_when_a_slowed_channels_trial_batch_hangs():
    async def behave(batch, context):
        await asyncio.sleep(HANG if len(probe.calls) == 9 else 0.001)
        assert not 5 <= batch[0] < 8

    store = await store_with(1000)
    probe = Probe(behave, transport=store.queue("jobs"))
    async with probe.app:
        await asyncio.sleep(100)
        assert (probe.health.state, (await store.counts())["jobs"].leased) == ("failing", 1)
        await asyncio.sleep(HANG)


@virtual_clock
async def test_the_other_items_of_the_hung_message_stay():
    queue = Queue().put(b"a b c")
    probe = Probe(hangs_on("b"), transport=queue, codec=Words())
    async with probe.app:
        await queue.emptied()
    assert probe.handled == ["a", "b", "c"]
