"""Bugs that the simulator found, each cut down to its smallest case."""

import asyncio

import pytest
from kit.apps import Letters, Probe, Words, first_letter, takes
from kit.broker import Queue, now
from kit.redrive import RedrivenQueue

from headrace import CircuitBreaker, Parallel, Rate, RetryAfter, SendError
from headrace_conformance.clock import virtual_clock
from headrace_memory import MemoryStore


def puts_off_once(wishes, *, by_raising=True):
    def behave(batch, context):
        for item, message in zip(batch, context.messages, strict=True):
            if (wish := wishes.pop(item, None)) and by_raising:
                raise wish
            if wish:
                message.fail(wish)

    return behave


def starts(probe):
    return sorted(zip(probe.times, probe.calls, strict=True))


@pytest.mark.parametrize("by_raising", [True, False])
@virtual_clock
async def test_a_pause_stops_the_chunks_that_have_not_started(by_raising):
    behave = puts_off_once({2: RetryAfter(5, pause=True)}, by_raising=by_raising)
    probe = Probe(behave, batch_size=3, parallel=Parallel(1, 1))
    async with probe.app:
        await probe.writer.write_many([1, 2, 3])
    assert starts(probe) == [(0, [1]), (0, [2]), (5, [2]), (5, [3])]


@virtual_clock
async def test_each_chunk_waits_as_long_as_it_asked_for():
    put_off = puts_off_once({1: RetryAfter(1), 2: RetryAfter(5)})

    async def behave(batch, context):
        await asyncio.sleep(0)
        put_off(batch, context)

    probe = Probe(behave, batch_size=2, parallel=Parallel(1, 2))
    async with probe.app:
        await probe.writer.write_many([1, 2])
    assert starts(probe) == [(0, [1]), (0, [2]), (1, [1]), (5, [2])]


@virtual_clock
async def test_a_worker_fetches_again_when_slow_middleware_has_moved_its_rates_window():
    async def slow():
        await asyncio.sleep(0.2)

    queue = Queue().put(1, 2)
    probe = Probe(transport=queue, rate=Rate(1, per=3))
    probe.app.use(slow)
    async with probe.app:
        await queue.emptied(within=10)


@virtual_clock
async def test_a_worker_that_restarts_inside_a_full_window_fetches_again():
    queue = Queue()
    probe = Probe(transport=queue, rate=Rate(1, per=30))
    for item in (1, 2):
        async with probe.app:
            await queue.put(item).emptied(within=60)
    assert probe.times == [0, 30]


def last_letter(item):
    return item[-1]


@pytest.mark.parametrize(("mode", "lost"), [("drop_oldest", "A2y"), ("drop_newest", "B3y")])
@virtual_clock
async def test_a_drop_takes_the_right_item_after_a_key_has_changed_groups(mode, lost):
    dropped = []
    options = {"key": first_letter, "batch_by": last_letter, "capacity": 2, "full_mode": mode}
    probe = Probe(takes(1), on_drop=dropped.append, **options)
    async with probe.app:
        await probe.writer.write("A1x")
        await asyncio.sleep(0.5)
        await probe.writer.write_many(["A2y", "B3y"])
        probe.app.control(probe.channel).pause()
        await asyncio.sleep(1)  # A2y joins its group now, after B3y
        await probe.writer.write("C4y")
    assert dropped == [lost]
    assert sorted([lost, *probe.handled]) == ["A1x", "A2y", "B3y", "C4y"]


@virtual_clock
async def test_a_short_batch_closes_for_a_key_that_joined_its_group_late():
    probe = Probe(takes(1), key=first_letter, batch_by=last_letter, batch_size=9, flush_interval=60)
    async with probe.app:
        await probe.writer.write_many(["A1x", "A2y", "A3x"])
        await asyncio.sleep(0.5)
        await probe.writer.write("B4y")
        await asyncio.sleep(100)
    assert starts(probe)[1] == (1, ["A2y", "B4y"])


class SharedLookup:
    """Its first calls are cancelled from within, as when a lookup that they share is."""

    def __init__(self, cancellations):
        self._left = cancellations

    async def _look_up(self):
        self._left -= 1
        if self._left >= 0:
            raise asyncio.CancelledError

    async def encode(self, item):
        await self._look_up()
        return b"%d" % item, {}

    async def decode(self, body, headers):
        await self._look_up()
        return [int(body)]


@virtual_clock
async def test_a_worker_takes_a_codecs_own_cancellation_for_an_outage():
    queue = Queue().put(1, 2)
    probe = Probe(transport=queue, codec=SharedLookup(4), batch_size=2)
    async with probe.app:
        await queue.emptied(within=10)
    assert probe.handled == [1, 2]


@virtual_clock
async def test_lambda_hands_back_a_record_whose_codec_cancelled_itself():
    queue = Queue().put(1)
    probe = Probe(transport=queue, codec=SharedLookup(1))
    assert await probe.invoke(queue.event()) == {"unacked": ["m0"]}


@virtual_clock
async def test_a_codecs_own_cancellation_fails_the_write_and_does_not_cancel_the_writer():
    probe = Probe(transport=Queue(), codec=SharedLookup(1))
    async with probe.app:
        with pytest.raises(SendError, match="cancelled"):
            await probe.writer.write(1)


@virtual_clock
async def test_a_slowed_fifo_worker_tries_what_its_last_batch_left_before_what_has_come_back():
    async def behave(batch, context):
        await asyncio.sleep(0.01)
        if now() < 40:
            raise ConnectionRefusedError

    queue = RedrivenQueue(fifo=True).put(*range(20), key=str)
    probe = Probe(behave, transport=queue, batch_size=25)
    async with probe.app:
        await queue.emptied()
    assert not queue.dead


def fails_the_bad_words(batch, context):
    for item, message in zip(batch, context.messages, strict=True):
        if item.startswith("bad"):
            message.fail(ValueError(item))


@pytest.mark.parametrize("in_lambda", [False, True])
@virtual_clock
async def test_an_open_breaker_lets_a_message_finish_once_part_of_it_is_a_dead_letter(in_lambda):
    queue, letters = Queue(fifo=True).put(b"bad1 bad2 good", key="A"), Letters()
    options = {"breaker": CircuitBreaker(failures=1), "dead_letter": letters, "batch_size": 3}
    probe = Probe(fails_the_bad_words, transport=queue, codec=Words(), **options)
    if in_lambda:
        assert await probe.invoke(queue.event()) == {"unacked": []}
    else:
        async with probe.app:
            await queue.emptied(within=100)
    assert (letters.items, probe.calls[-1]) == (["bad1", "bad2"], ["good"])


@virtual_clock
async def test_no_other_message_runs_with_the_rest_of_such_a_dead_letter():
    queue = Queue(fifo=True).put(b"bad1 bad2", key="A").put(b"bad3", b"bad4", key="B")
    options = {"breaker": CircuitBreaker(failures=1), "dead_letter": Letters(), "batch_size": 4}
    probe = Probe(fails_the_bad_words, transport=queue, codec=Words(), **options)
    async with probe.app:
        await asyncio.sleep(10)
        assert (probe.calls[1:], probe.health.state) == ([["bad2"]], "breaker_open")


@virtual_clock
async def test_an_operators_pause_does_not_widen_the_margin_of_a_shared_rate():
    probe = Probe(rate=Rate(1, store=MemoryStore()))
    async with probe.app:
        await probe.writer.write_many(range(4))
        await asyncio.sleep(0.5)
        probe.app.control(probe.channel).pause()
        await asyncio.sleep(9.5)
        probe.app.control(probe.channel).resume()
    assert probe.times == pytest.approx([0, 10, 11.05, 12.1], abs=0.01)
