"""Messages that come back with no word of a failure. The simulator plays the crashes themselves."""

import asyncio
import itertools

from kit.apps import Probe, fails_on, first_letter, takes
from kit.blocking import block_the_loop, run_blockable
from kit.broker import Log, Queue, now
from kit.redrive import RedrivenQueue

from headrace import App
from headrace_conformance.clock import virtual_clock


class Crashed(RedrivenQueue):
    """Its messages were delivered before, and their leases ran out."""

    def came(self, times, *items, key=None):
        self.put(*items, key=key)
        for message in self.messages[-len(items) :]:
            message.attempts = times
            self._first_received[message] = -1000
        return self


def overlaps(*probes, seconds):
    times = sorted(at for probe in probes for at in probe.times)
    return [b for a, b in itertools.pairwise(times) if b < a + seconds - 1e-6]


@virtual_clock
async def test_a_second_delivery_is_an_ordinary_one(caplog):
    queue = Crashed().came(1, *range(10))
    probe = Probe(transport=queue, batch_size=10)
    async with probe.app:
        await queue.emptied()
    assert (probe.calls, probe.times) == ([list(range(10))], [0])
    assert not caplog.records


@virtual_clock
async def test_a_suspect_runs_with_nothing_else_in_hand(caplog):
    queue = Crashed().put("a", "b").came(2, "suspect").put(*"cdefghijklmnop")
    held = {}

    async def behave(batch, context):
        held[batch[0]] = len(queue.in_hand)
        await asyncio.sleep(0.1)

    probe = Probe(behave, transport=queue, batch_size=5, concurrency=4)
    async with probe.app:
        await queue.emptied()
    assert ["suspect"] in probe.calls
    assert held["suspect"] == 1
    assert len(probe.handled) == 17
    assert caplog.text.count("no word of a failure") == 1


@virtual_clock
async def test_the_other_suspects_go_back_to_return_a_second_apart():
    queue = Crashed().came(2, *range(4))
    async with Probe(transport=queue, batch_size=10).app:
        await queue.emptied()
    assert queue.called("release") == [[("m1", 4), ("m2", 5), ("m3", 6)]]
    assert not queue.dead


@virtual_clock
async def test_a_suspect_that_comes_after_a_lull_is_not_joined_by_the_next():
    queue, held = Crashed(poll=20), []
    probe = Probe(
        lambda batch, context: held.append(len(queue.in_hand)), transport=queue, batch_size=25
    )
    async with probe.app:
        for item, gap in enumerate([0.5, 0.5, 0.5, 5, 1, 5]):
            queue.came(3, item)
            await asyncio.sleep(gap)
        await queue.emptied()
    assert held == [1] * 6
    assert not queue.called("release")


@virtual_clock
async def test_suspects_on_their_last_delivery_are_kept_and_run_in_turn():
    queue = Crashed().came(4, *range(4))
    probe = Probe(takes(20), transport=queue, batch_size=10, concurrency=4)
    async with probe.app:
        await queue.emptied()
    assert sorted(probe.calls) == [[0], [1], [2], [3]]
    assert not overlaps(probe, seconds=20)
    assert not (queue.called("release"))
    assert not (queue.dead)
    assert not (queue.lapsed)


@virtual_clock
async def test_no_suspect_is_given_back_to_a_queue_that_does_not_tell_its_limit():
    queue = Queue().put(*range(4))
    for message in queue.messages:
        message.attempts = 2
    probe = Probe(takes(1), transport=queue, batch_size=10, concurrency=4)
    async with probe.app:
        await queue.emptied()
    assert not overlaps(probe, seconds=1)
    assert not queue.called("release")


@virtual_clock
async def test_the_suspects_of_a_fifo_group_run_in_order():
    queue = Crashed(fifo=True).came(2, "A1", "B1", "A2", "B2", "A3", key=first_letter)
    probe = Probe(transport=queue, batch_size=10)
    async with probe.app:
        await queue.emptied()
    assert sorted(probe.handled, key=first_letter) == ["A1", "A2", "A3", "B1", "B2"]
    assert not queue.dead


@virtual_clock
async def test_the_channels_of_a_process_take_turns():
    first, second = Crashed("first").came(4, 1, 2), Crashed("second").came(4, 3, 4)
    app = App()
    probes = [
        Probe(takes(2), app=app, name=queue.event_name, transport=queue, batch_size=2)
        for queue in (first, second)
    ]
    async with app:
        await first.emptied()
        await second.emptied()
    assert sum(len(probe.calls) for probe in probes) == 4
    assert not overlaps(*probes, seconds=2)


@virtual_clock
async def test_a_suspect_that_hangs_does_not_stop_the_other_slots():
    queue = Crashed().came(2, "hangs")
    probe = Probe(
        lambda batch, context: asyncio.sleep(1000 if batch == ["hangs"] else 0),
        transport=queue,
        concurrency=2,
    )
    async with probe.app:
        await asyncio.sleep(5)
        queue.put(*range(10))
        await asyncio.sleep(60)
        assert probe.handled == [*range(10)]
        await queue.emptied()


@virtual_clock
async def test_what_this_worker_gave_back_from_behind_a_slow_batch_is_no_suspect(caplog):
    queue = RedrivenQueue(max_deliveries=20).put(*range(50))
    probe = Probe(
        lambda batch, context: asyncio.sleep(40 if batch[0] % 10 == 5 else 0.001), transport=queue
    )
    async with probe.app:
        await queue.emptied()
    assert max(message.attempts for message in queue.messages) >= 3
    assert "no word of a failure" not in caplog.text


@virtual_clock
async def test_full_speed_returns_after_the_last_suspect():
    queue = Crashed().came(2, "suspect")
    probe = Probe(transport=queue, batch_size=10)
    async with probe.app:
        await asyncio.sleep(3)
        queue.put(*range(10))
        await queue.emptied()
    assert probe.calls == [["suspect"], list(range(10))]


@virtual_clock
async def test_a_message_that_merely_fails_holds_up_no_other(caplog):
    queue = RedrivenQueue(lease=3).put("bad")
    async with Probe(fails_on("bad"), transport=queue).app:
        await queue.emptied()
    assert "no word of a failure" not in caplog.text


@virtual_clock
async def test_a_record_that_a_log_tries_again_is_no_suspect(caplog):
    log = Log().put("bad")
    async with Probe(fails_on("bad", times=4), transport=log).app:
        await log.emptied()
    assert "no word of a failure" not in caplog.text


def test_a_failure_that_outlasted_the_lease_makes_a_suspect(caplog):
    def behave(batch, context):
        block_the_loop(5)
        raise TimeoutError

    async def run():
        queue = RedrivenQueue(lease=3).put("blocker")
        async with Probe(behave, transport=queue).app:
            await queue.emptied()

    run_blockable(run())
    assert "no word of a failure" in caplog.text


@virtual_clock
async def test_a_shutdown_gives_back_the_suspects_that_have_not_run():
    queue = Crashed(max_deliveries=9).came(8, 1, 2, 3)
    probe = Probe(takes(2), transport=queue, batch_size=3)
    async with probe.app:
        await asyncio.sleep(1)
    assert len(probe.handled) == 1
    assert not queue.in_hand
    assert now() < 3
