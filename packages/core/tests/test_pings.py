"""A lost broker shows in health within 30 s, idle or busy, and clears when it is back."""

import asyncio
import logging

import pytest
from kit.apps import Probe, other_tasks, takes
from kit.broker import Log, now
from kit.lines import Line
from kit.redrive import RedrivenQueue

from headrace import TransportError
from headrace.ports import Outgoing
from headrace_conformance.clock import virtual_clock
from headrace_memory import MemoryStore


class PingedLog(Log):
    """Like a Kafka client, its polls only come back empty while the broker is away."""

    def subscribe(self, context):
        subscription = super().subscribe(context)
        self.member.ping = lambda: self.call("ping", None)
        return subscription


async def line_to(kind, items):
    if kind == "queue":
        return Line(RedrivenQueue(lease=900, poll=20).put(*items))
    store = MemoryStore()
    await store.put_jobs("jobs", [Outgoing(b"%d" % item) for item in items])
    return Line(store.queue("jobs", lease=900))


def failing_pings(error, *, since=0, until=100):
    async def fault(operation, argument):
        if operation == "ping" and since <= now() < until:
            raise error

    return fault


async def states_during(probe, seconds):
    states = set()
    for _ in range(seconds * 2):
        states.add(probe.health.state)
        await asyncio.sleep(0.5)
    return states


@pytest.mark.parametrize("kind", ["jobs", "queue"])
@pytest.mark.parametrize("items", [[], [1]], ids=["idle", "busy"])
@pytest.mark.parametrize("silently", [False, True], ids=["refused", "silent"])
@pytest.mark.parametrize("lost_at", [0.1, 19.9, 20.1])
@virtual_clock
async def test_a_lost_broker_shows_within_30_s_and_until_it_is_back(kind, items, silently, lost_at):
    line = await line_to(kind, items)
    probe = Probe(takes(200), consumer=line)
    async with probe.app:
        await asyncio.sleep(lost_at)
        line.cut(silently=silently)
        await asyncio.sleep(30)
        assert isinstance(probe.health.last_error, TransportError)
        assert await states_during(probe, 100) == {"reconnecting"}
        line.mend()
        await asyncio.sleep(3)
        assert await states_during(probe, 100) == {"running"}
    assert probe.handled == items


@pytest.mark.parametrize("error", [TransportError("no brokers"), ConnectionRefusedError()])
@virtual_clock
async def test_polls_that_come_back_empty_do_not_hide_the_loss(error):
    log = PingedLog()
    log.fault = failing_pings(error)
    probe = Probe(transport=log)
    async with probe.app:
        await asyncio.sleep(30)
        assert await states_during(probe, 70) == {"reconnecting"}
        assert probe.health.last_error is error
        await asyncio.sleep(3)
        assert probe.health.state == "running"


@virtual_clock
async def test_each_loss_and_each_return_is_logged_once(caplog):
    caplog.set_level(logging.INFO, "headrace")
    log = PingedLog()
    async with Probe(transport=log).app:
        for _ in range(2):
            log.fault = failing_pings(TransportError("no brokers"), until=now() + 100)
            await asyncio.sleep(200)
    assert caplog.text.count("cannot reach its broker") == 2
    assert caplog.text.count("answers again") == 2


@pytest.mark.parametrize("kind", ["jobs", "queue"])
@virtual_clock
async def test_work_goes_on_as_soon_as_the_broker_answers_however_long_it_was_away(kind):
    line = await line_to(kind, [1, 2])
    probe = Probe(takes(1), consumer=line)
    line.cut()
    async with probe.app:
        await asyncio.sleep(600)
        line.mend()
        await asyncio.sleep(2.1)
        assert probe.calls[:1] == [[1]]


@virtual_clock
async def test_an_outage_between_two_pings_clears_though_no_job_arrives():
    class Restarting(MemoryStore):
        async def take_jobs_within(self, *arguments):
            if now() < 3:
                raise TransportError("the database is starting up")
            return await super().take_jobs_within(*arguments)

    probe = Probe(transport=Restarting().queue("jobs"))
    async with probe.app:
        await asyncio.sleep(2)
        assert probe.health.state == "reconnecting"
        await asyncio.sleep(5)
        assert probe.health.state == "running"


@virtual_clock
async def test_a_failed_poll_clears_though_the_channel_is_too_busy_to_poll_again():
    async def fail_while_the_batch_is_open(operation, argument):
        if operation == "receive" and 1 <= now() < 5:
            raise TransportError("reset")

    queue = RedrivenQueue(lease=900).put(1)
    queue.fault = fail_while_the_batch_is_open
    probe = Probe(takes(100), transport=queue, batch_size=2, flush_interval=3)
    async with probe.app:
        await asyncio.sleep(5)
        assert (probe.health.state, probe.calls) == ("reconnecting", [[1]])
        await asyncio.sleep(20)
        assert probe.health.state == "running"
        await queue.emptied()


@virtual_clock
async def test_answered_pings_do_not_hide_polls_that_keep_failing():
    async def fail_to_receive(operation, argument):
        if operation == "receive":
            await asyncio.sleep(2)
            raise TransportError("throttled")

    queue = RedrivenQueue()
    queue.fault = fail_to_receive
    probe = Probe(transport=queue)
    async with probe.app:
        await asyncio.sleep(3)
        assert await states_during(probe, 200) == {"reconnecting"}


@virtual_clock
async def test_a_ping_that_is_denied_is_still_an_answer():
    queue = RedrivenQueue()
    queue.fault = failing_pings(TransportError("access denied", retryable=False))
    probe = Probe(transport=queue)
    async with probe.app:
        assert await states_during(probe, 100) == {"running"}
    assert queue.called("ping")


@virtual_clock
async def test_a_slow_broker_is_not_lost_and_is_pinged_three_times_a_minute_at_most():
    queue = RedrivenQueue()
    queue.fault = lambda operation, _: asyncio.sleep(6 * (operation == "ping"))
    probe = Probe(transport=queue)
    async with probe.app:
        assert await states_during(probe, 300) == {"running"}
    assert 10 <= len(queue.called("ping")) <= 15


@virtual_clock
async def test_a_ping_that_fails_is_no_fault_and_stops_no_work():
    log = PingedLog()
    log.fault = failing_pings(TransportError("no brokers"))
    async with Probe(transport=log, max_restarts=0).app:
        await asyncio.sleep(50)
        await log.put(1).emptied(within=1)
    assert len(log.called("subscribe")) == 1


@virtual_clock
async def test_a_ping_that_hangs_holds_up_no_shutdown_and_the_next_start_is_healthy():
    log = PingedLog()
    log.fault = lambda operation, _: asyncio.sleep(1000 * (operation == "ping"))
    probe = Probe(transport=log)
    async with probe.app:
        await asyncio.sleep(30)
        assert probe.health.state == "reconnecting"
    assert (now(), other_tasks()) == (pytest.approx(30), set())
    async with probe.app:
        assert probe.health.state == "running"


@virtual_clock
async def test_an_outage_between_two_pings_clears_under_a_poll_that_never_ends():
    line = await line_to("jobs", [])
    probe = Probe(consumer=line)
    async with probe.app:
        await asyncio.sleep(1)
        line.cut()
        await asyncio.sleep(3)
        assert probe.health.state == "reconnecting"
        line.mend()
        await asyncio.sleep(30)
        assert probe.health.state == "running"
