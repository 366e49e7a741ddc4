"""One run under each host, and the checks that are made after it."""

import asyncio
from contextlib import suppress

from kit.apps import invoke, other_tasks
from kit.broker import Queue, Stored, now

from headrace import (
    ChannelClosedError,
    HeadraceError,
    InvocationError,
    SendError,
    ShutdownTimeoutError,
)
from simulator.items import Job, name_of, names_among, names_in
from simulator.leases import check_leases
from simulator.world import World


async def run(scenario):
    world = World(scenario)
    crashes = []
    asyncio.get_running_loop().set_exception_handler(lambda loop, context: crashes.append(context))
    await HOSTS[scenario.host](world)
    await _let_stragglers_end(world)
    await world.app.aclose()
    stats = world.app.stats(world.channel)
    world.expect(not other_tasks(), f"tasks are left: {other_tasks()}")
    world.expect(not crashes, f"a task or a callback crashed: {crashes}")
    world.expect((stats.buffered, stats.in_flight) == (0, 0), f"still held: {stats}")
    brokers = filter(None, (world.source, world.downstream, world.graveyard))
    world.expect(not any(broker.open for broker in brokers), "a connection is left open")
    _check_blame(world)
    assert not world.violations, "\n".join(world.violations[:5])
    return world.trace


async def _let_stragglers_end(world):
    await asyncio.sleep(200)
    world.expect(not world.running, "a handler never ended")


def _check_blame(world):
    """With bisection, and nothing else to go wrong, only the guilty are dead-lettered."""
    scenario = world.scenario
    if scenario.options["bisect"] and not scenario.fault_rate and scenario.host != "process":
        # A transport gets the whole message, with whatever shared it with the guilty.
        letters = [(name,) for name in world.letters]
        letters += [names_in(message.body) for message in world.graveyard.messages]
        innocent = [names for names in letters if scenario.traits.keys().isdisjoint(names)]
        world.expect(not innocent, f"{innocent} did nothing wrong, but were dead-lettered")


def _check_handled_once(world, names):
    """Where nothing fails and time suffices, each item reaches the handler exactly once."""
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
            began_stopping = now()
    except ShutdownTimeoutError as error:
        return error.items
    except (ValueError, HeadraceError):
        if began_stopping is None or not (scenario.options["max_restarts"] or scenario.fault_rate):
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
                control = world.app.control(world.channel)
                control.set_concurrency(pick.randint(1, 5))
                control.pause()
                await asyncio.sleep(pick.uniform(0, 2))
                control.resume()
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
                    source.store(Stored(message.body, message.id))


async def _write_all(world, writer):
    scenario = world.scenario
    left = list(scenario.items)
    with suppress(ChannelClosedError):
        while left:
            if scenario.chance(0.3):
                await asyncio.sleep(scenario.random.uniform(0, 0.5))
            elif scenario.chance(0.03):
                await asyncio.sleep(5)  # long enough for the channel to fall idle
            if scenario.writes == "in lists":
                count = scenario.random.randint(0, 12)
                await _write_list(world, writer, left[:count])
                del left[:count]
            else:
                await _write_one(world, writer, left.pop(0))


async def _write_one(world, writer, name):
    scenario = world.scenario
    options = {"id": name} if scenario.writes == "with ids" and scenario.chance(0.5) else {}
    world.written.append(name)
    try:
        await writer.write(scenario.make_item(name), **options)
    except BaseException:
        world.written.pop()
        raise


async def _write_list(world, writer, names):
    items, before = list(map(world.scenario.make_item, names)), len(world.written)
    world.written += names
    try:
        await writer.write_many(items)
    except ChannelClosedError as error:
        del world.written[before + error.written :]
        raise
    except asyncio.CancelledError:  # which does not say how far it came
        del world.written[max(before, world.app.stats(world.channel).written) :]
        raise
    items.clear()  # the list is the caller's again


async def _in_process(world):
    async def work():
        await _write_all(world, world.app.writer(world.channel))

    returned = [name_of(item) for item in await _serve(world, work) if isinstance(item, str | Job)]
    stats = world.app.stats(world.channel)
    world.expect(stats.written == len(world.written), f"{len(world.written)} written: {stats}")
    world.expect(stats.written == stats.processed + stats.failed + stats.dropped, str(stats))
    world.expect(stats.dropped == len(world.dropped), f"on_drop missed some: {stats}")
    world.expect(stats.processed <= len(world.succeeded), f"counted, not handled: {stats}")
    accounted = {*world.succeeded, *world.dead, *world.dropped, *returned}
    failed = stats.failed - stats.dead_lettered
    missing = set(world.written) - accounted
    world.expect(len(missing) <= failed, f"{missing} vanished: {stats}")
    _check_handled_once(world, set(world.written) - set(world.dropped))


async def _invocation(world):
    scenario = world.scenario
    call = world.app.invocation(timeout=scenario.time_limit)
    with suppress(InvocationError):
        async with call:
            for item in scenario.items:
                world.written.append(item)
                await call.writer(world.channel).write(scenario.make_item(item), id=item)
    world.expect(now() <= scenario.time_limit, "the invocation answered late")
    for item in set(scenario.items) - set(call.result.unacked_ids):
        world.expect(world.is_safe(item), f"{item} was acknowledged unhandled")
    world.expect(set(world.dropped) <= set(call.result.unacked_ids), "a drop went unreported")
    _check_handled_once(world, set(world.written) - set(world.dropped))


async def _worker(world):
    scenario, source = world.scenario, world.source
    accepted = []

    async def wait_until_empty():
        patience = 60 if scenario.fails_for_ever else 400 + scenario.time_spent_hanging
        with suppress(AssertionError):
            await source.emptied(within=patience)

    async def work():
        if scenario.sends_its_own:
            items = [item for item in scenario.items if scenario.trait(item) != "undecodable"]
            try:
                await world.app.writer(world.channel).write_many(map(scenario.make_item, items))
            except SendError as error:
                refused = {name_of(failure.item) for failure in error.failures}
                items = [item for item in items if item not in refused]
            except ChannelClosedError:
                return
            accepted.extend(items)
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
    hindered = scenario.fault_rate or scenario.options["max_restarts"] or scenario.stop_after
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
    if world.scenario.nothing_fails and world.scenario.has_time_for_all:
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
