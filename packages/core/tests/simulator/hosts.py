"""One run under each host, and the checks that are made after it."""

import asyncio
from contextlib import suppress

from kit.apps import invoke, other_tasks
from kit.broker import Queue, Stored, now

from headrace import (
    ChannelClosedError,
    HeadraceError,
    InvocationError,
    ShutdownTimeoutError,
)
from simulator.contexts import tenant
from simulator.items import Job, name_of, names_among
from simulator.leases import check_leases
from simulator.scenario import REJECTIONS, WAITS
from simulator.world import World
from simulator.writing import send_all, write_all, write_one


async def run(scenario):
    world = World(scenario)
    crashes = []
    asyncio.get_running_loop().set_exception_handler(lambda loop, context: crashes.append(context))
    tenant.set("the app's own")
    await asyncio.gather(HOSTS[scenario.host](world), world.rates.run_rivals())
    await _let_stragglers_end(world)
    await world.app.aclose()
    world.expect(not other_tasks(), f"tasks are left: {other_tasks()}")
    world.expect(not crashes, f"a task or a callback crashed: {crashes}")
    for stats in map(world.app.stats, world.channels.values()):
        world.expect((stats.buffered, stats.in_flight) == (0, 0), f"still held: {stats}")
    brokers = filter(None, (world.source, world.downstream, world.graveyard))
    world.expect(not any(broker.open for broker in brokers), "a connection is left open")
    for watcher in world.watchers:
        watcher.finished()
    assert not world.violations, "\n".join(world.violations[:5])
    return world.trace


async def _let_stragglers_end(world):
    await asyncio.sleep(200 + 120 * len(world.scenario.traits))  # one batch may hold them all
    world.expect(not world.running, "a handler never ended")


def _all_can_pass(scenario):
    return scenario.goes_well_but_for(WAITS) and scenario.has_time_for_all


def _check_handled_once(world, names):
    """Where nothing fails and time suffices, each item passes, and at once unless it is put off."""
    names = set(names) - world.scenario.ignored
    if _all_can_pass(world.scenario):
        missed = sorted(names - world.succeeded)
        world.expect(not missed, f"nothing failed, yet these were not handled: {missed}")
    if world.scenario.nothing_fails and world.scenario.has_time_for_all:
        wrong = {name: world.calls[name] for name in names if world.calls[name] != 1}
        world.expect(not wrong, f"nothing failed, yet these were not handled once: {wrong}")


async def _serve(world, work):
    """Run as a service, with `work` beside it. Gives what the shutdown handed back."""
    scenario = world.scenario
    began_stopping = None
    try:
        async with world.app:
            tasks = [asyncio.create_task(work()), asyncio.create_task(_meddle(world))]
            await asyncio.wait(tasks[:1], timeout=scenario.stop_after)
            tasks[1].cancel()
            began_stopping, world.stopping = now(), True
    except ShutdownTimeoutError as error:
        return error.items
    except (ValueError, HeadraceError):
        if began_stopping is None or not (scenario.uses("max_restarts") or scenario.fault_rate):
            raise
    finally:
        if began_stopping is not None:
            took = now() - began_stopping
            world.expect(took <= scenario.time_limit + 1.001, f"the stop took {took} s")
            if isinstance(world.source, Queue):
                check_leases(world, stopped_in_time=took < scenario.time_limit - 0.001)
            tasks[0].cancel()
            for result in await asyncio.gather(*tasks, return_exceptions=True):
                world.expect(not isinstance(result, Exception), f"the driver met {result!r}")
    return []


async def _meddle(world):
    """Pauses, resizes, duplicates, expired leases and rebalances, for the first minute."""
    scenario, source = world.scenario, world.source
    pick = scenario.random
    with suppress(ChannelClosedError):
        while now() < 60:
            await asyncio.sleep(pick.uniform(0, 2))
            if scenario.controls:
                tag = pick.choice(list(world.channels))
                control = world.app.control(world.channels[tag])
                control.set_concurrency(pick.randint(1, 5))
                control.pause()
                for watcher in world.watchers:
                    watcher.paused(tag)
                await asyncio.sleep(pick.uniform(0, 2))
                control.resume()
                for watcher in world.watchers:
                    watcher.resumed(tag)
            if source is None or not (world.strikes() or world.strikes()):
                continue
            if not isinstance(source, Queue):
                member, partition = source.member, pick.choice(["p0", "p1"])
                await member.revoke(partition, pick.choice([0, 1]))
                member.assign(partition)
            elif held := source.in_hand:
                message = pick.choice(held)
                if scenario.ordered or scenario.chance(0.5):
                    message.hidden_until = now()
                    source.notify()
                else:
                    source.store(Stored(message.body, message.id, None, message.headers))


async def _in_process(world):
    channel = world.channels["items"]

    async def work():
        await write_all(world, world.app.writer(channel))

    returned = [name_of(item) for item in await _serve(world, work) if isinstance(item, str | Job)]
    stats = world.app.stats(channel)
    world.expect(stats.written == len(world.written), f"{len(world.written)} written: {stats}")
    # A rejected item that goes to on_drop counts as both failed and dropped.
    twice = sum(world.scenario.trait(n) in REJECTIONS for n in world.dropped if world.calls[n])
    surplus = stats.processed + stats.failed + stats.dropped - stats.written
    world.expect(0 <= surplus <= twice, str(stats))
    world.expect(stats.dropped == len(world.dropped), f"on_drop missed some: {stats}")
    world.expect(stats.processed <= len(world.succeeded), f"counted, not handled: {stats}")
    accounted = {*world.succeeded, *world.dead, *world.dropped, *returned}
    failed = stats.failed - stats.dead_lettered
    missing = set(world.written) - accounted
    world.expect(len(missing) <= failed, f"{missing} vanished: {stats}")
    _check_handled_once(world, set(world.written) - set(world.dropped))


async def _invocation(world):
    scenario = world.scenario
    call, due = world.app.invocation(timeout=scenario.time_limit), scenario.time_limit
    with suppress(InvocationError):
        async with call:
            for item in scenario.items:
                await write_one(world, call.writer(world.channels["items"]), item, id=item)
            due = max(due, now())  # the caller's own writes may use up the time
    world.expect(now() <= due, "the invocation answered late")
    for item in set(scenario.items) - set(call.result.unacked_ids):
        world.expect(world.is_safe(item), f"{item} was acknowledged unhandled")
    world.expect(set(world.dropped) <= set(call.result.unacked_ids), "a drop went unreported")
    _check_handled_once(world, set(world.written) - set(world.dropped))


async def _worker(world):
    scenario, source = world.scenario, world.source
    accepted = []

    async def wait_until_empty():
        busy = scenario.time_spent_hanging + 4 * scenario.time_spent_waiting
        patience = 60 if scenario.fails_for_ever else 400 + busy
        with suppress(AssertionError):
            await source.emptied(within=patience)

    async def work():
        if scenario.sends_its_own:
            try:
                await send_all(world, accepted)
            except ChannelClosedError:
                return
        await wait_until_empty()
        while world.unsent:
            await asyncio.sleep(scenario.lease * scenario.random.uniform(0, 1.2))
            world.send_burst()
            await wait_until_empty()

    await _serve(world, work)
    stored = names_among(source.messages)
    world.expect(set(accepted) <= set(stored), "a write was reported accepted, but was not")
    if scenario.ordered:
        for key in "ABCDEF":
            numbers = [int(item[1:]) for item in stored if item[0] == key]
            world.expect(numbers == sorted(numbers), f"key {key} was sent as {numbers}")
    hindered = scenario.fault_rate or scenario.uses("max_restarts") or scenario.stop_after
    if not (hindered or scenario.fails_for_ever):
        world.expect(not source.unacked, f"the worker stalled on {source.unacked}")
        _check_handled_once(world, stored)
    while world.unsent:
        world.send_burst()
    await _recover(world, lambda: _serve_until_empty(world))


async def _serve_until_empty(world):
    # The shortest time limit is less than a long poll.
    excused = [ShutdownTimeoutError] if world.scenario.time_limit < world.source.poll else []
    with suppress(*excused):
        async with world.app:
            await world.source.emptied()


async def _lambda(world):
    async def once():
        event, began = world.source.event(), now()
        world.start_afresh()
        limit = 600 if world.calm else world.scenario.time_limit
        with suppress(InvocationError):
            response = await invoke(world.app, event, limit)
            for record in event["records"]:
                record.acked = record.id not in response["unacked"]
        world.expect(now() - began <= limit, "the invocation answered late")
        world.check_acks()

    async def until_empty():
        for _ in range(5):
            await once()
            await asyncio.sleep(5)

    await once()
    if _all_can_pass(world.scenario):
        world.expect(not world.source.unacked, f"{world.source.unacked} were reported as failed")
    _check_handled_once(world, world.scenario.items)
    await _let_stragglers_end(world)
    for _ in range(2):
        await once()
        await _let_stragglers_end(world)
    await _recover(world, until_empty)


async def _recover(world, drain):
    """Nothing was lost: once all is well again, every message is still there to be handled."""
    await _let_stragglers_end(world)
    scenario = world.scenario
    if scenario.dead_letter is None and "undecodable" in map(scenario.trait, scenario.items):
        return
    world.calm = True
    await drain()
    world.expect(not world.source.unacked, f"{world.source.unacked} were never handled")


HOSTS = {"process": _in_process, "invocation": _invocation, "worker": _worker, "lambda": _lambda}
