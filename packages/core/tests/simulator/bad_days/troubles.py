"""Each function is one kind of bad day, with the promises that must hold on it."""

import asyncio
import json
import math

from kit.blocking import block_the_loop
from kit.broker import now

TROUBLES = {}


def trouble(function):
    TROUBLES[function.__name__] = function
    return function


async def backlog_with_culprit(fleet):
    await fleet.put(fleet.day.orders(fleet.day.size))
    return fleet.day.random.choice(list(fleet.written))


@trouble
async def a_message_kills_its_worker(fleet):
    culprit = await backlog_with_culprit(fleet)

    async def behave(worker, names):
        if culprit in names:
            worker.kill()

    fleet.behave = behave
    fleet.start(fleet.day.workers)
    await fleet.check_drained(dead=[culprit])


@trouble
async def a_message_blocks_the_loop_past_its_lease(fleet):
    culprit = await backlog_with_culprit(fleet)

    async def behave(worker, names):
        if culprit in names:
            block_the_loop(fleet.day.lease * 1.5)
            raise TimeoutError

    fleet.behave = behave
    fleet.start(1)  # a second one would share the loop
    await fleet.check_drained(dead=[culprit])


@trouble
async def a_worker_is_killed_once(fleet):
    day, unlucky = fleet.day, await backlog_with_culprit(fleet)

    async def behave(worker, names):
        if unlucky in names and fleet.calls[unlucky] == 1:
            worker.kill()

    fleet.behave = behave
    day.seconds_per_call = 0.01
    fleet.start(day.workers)
    await fleet.check_drained(within=day.lease + 6 + day.size * (0.01 + 4 * day.latency))


@trouble
async def a_message_fails_every_batch_that_it_is_in(fleet):
    day, culprit = fleet.day, await backlog_with_culprit(fleet)

    async def behave(worker, names):
        if culprit in names:
            raise ValueError(culprit)

    fleet.behave = behave
    fleet.start(1 if day.broker == "fifo" else day.workers)
    await fleet.check_drained(dead=[culprit])


@trouble
async def the_handlers_database_is_down(fleet):
    day = fleet.day
    day.keys = [chr(0x100 + number) for number in range(200)]
    await fleet.put(day.orders(day.random.choice([50, 200]) if day.workers == 1 else 200))
    back_at, had_no_choice = day.random.uniform(20, 40), []

    async def behave(worker, names):
        if now() < back_at:
            if _holds_only_a_few(fleet, worker, fleet.written[names[0]].route):
                had_no_choice.extend(names)
            raise ConnectionRefusedError

    fleet.behave = behave
    fleet.start(day.workers)
    await asyncio.sleep(back_at - 1)
    _expect_states(fleet, "failing")
    await fleet.check_drained(dead=had_no_choice)
    woke_at = min(fleet.handled.values(), default=math.inf)
    fleet.expect(woke_at < back_at + 11, "it slept past its longest pause")


def _holds_only_a_few(fleet, worker, route):
    """The limit of guarantee 11: the other worker holds the backlog, and this one has no choice."""

    def held_by(each):
        return [one for one in each.line.held.values() if json.loads(one.body)["route"] == route]

    own = held_by(worker)
    others = [one for each in fleet.workers.values() if each is not worker for one in held_by(each)]
    backlog = sum(order.route == route for order in fleet.written.values())
    is_last = {each.attempt for each in own} == {fleet.day.max_deliveries}
    return is_last and len(own) <= backlog / 10 and len(others) > backlog / 2


@trouble
async def a_message_kills_its_worker_as_it_is_decoded(fleet):
    culprit = await backlog_with_culprit(fleet)

    def look_up(worker, order):
        if order.name == culprit:
            worker.kill()

    fleet.look_up = look_up
    fleet.start(fleet.day.workers)
    await fleet.check_drained(dead=[culprit])


def _raises_if(condition):
    def look_up(worker, order):
        if condition(order):
            raise ConnectionError

    return look_up


@trouble
async def the_codecs_registry_is_down(fleet):
    day = fleet.day
    await fleet.put(day.orders(day.size))
    back_at = day.random.uniform(5, 120)
    fleet.look_up = _raises_if(lambda order: now() < back_at)
    fleet.start(day.workers)
    await fleet.check_drained()


@trouble
async def one_message_makes_the_codec_raise(fleet):
    day = fleet.day
    await fleet.put(day.orders(day.size))
    culprit = next(iter(fleet.written))
    fleet.look_up = _raises_if(lambda order: order.name == culprit)
    fleet.start(1)
    await fleet.check_drained(dead=[culprit])


@trouble
async def the_messages_are_large(fleet):
    day = fleet.day
    await fleet.put(day.orders(day.size, note_size=16_000))
    largest = max(len(order.body()) for order in fleet.written.values())
    day.options["capacity_bytes"] = bound = day.random.choice([1, 100_000, 400_000])

    async def behave(worker, names):
        sizes = [len(fleet.written[name].body()) for name in names]
        fleet.expect(sum(sizes) <= bound + largest, f"a batch held {sum(sizes)} bytes")
        held = worker.line.delivered_bytes - sum(worker_handled.get(worker, ()))
        # A job store counts bytes. For a queue the worker goes by the latest messages.
        allowed = bound + largest if day.broker == "jobs" else 2 * bound + largest
        fleet.expect(held <= allowed, f"{held} bytes were held")
        worker_handled.setdefault(worker, []).extend(sizes)

    worker_handled = {}
    fleet.behave = behave
    fleet.start(day.workers)
    await fleet.check_drained()


@trouble
async def a_batch_hangs(fleet):
    day = fleet.day
    day.options["concurrency"] = 1
    if len(day.routes) > 1:
        day.options["capacity"] = day.options["batch_size"] + day.random.choice([0, 5, 1000])
    unlucky, hung, over = await backlog_with_culprit(fleet), [], asyncio.Event()

    async def behave(worker, names):
        if unlucky in names:
            hung.extend(names)
            await over.wait()

    fleet.behave = behave
    fleet.start(1)
    await asyncio.sleep(60)
    fleet.start(1)
    await asyncio.sleep(90)
    keys = {name[0] for name in hung} if day.broker == "fifo" else ()
    kept = [name for name in fleet.written if name not in (*hung, *fleet.handled)]
    kept = [name for name in kept if name[0] not in keys]
    if len(day.routes) > 1:
        kept = _not_waiting_for_route(fleet, kept, fleet.written[unlucky].route)
    fleet.expect(not kept, f"{kept} stayed behind the hung batch")
    age = max(health.batch_age or 0 for health in fleet.workers[0].healths)
    fleet.expect(90 < age <= 150, f"health gave the batch an age of {age}")
    over.set()
    await fleet.check_drained()


def _not_waiting_for_route(fleet, kept, route):
    """While it has room, a worker keeps a hung route's messages, to carry on with the others."""
    if fleet.day.broker != "fifo" and len(kept) >= fleet.day.options["capacity"]:
        return kept
    waiting = {name for name in kept if fleet.written[name].route == route}
    keys = {name[0] for name in waiting} if fleet.day.broker == "fifo" else ()
    return [name for name in kept if name not in waiting and name[0] not in keys]


@trouble
async def the_broker_is_lost(fleet):
    day = fleet.day
    await fleet.put(day.orders(day.size))
    fleet.start(day.workers)
    await asyncio.sleep(day.random.choice([0.5, 40]) * day.random.uniform(1, 2))
    for worker in fleet.workers.values():
        worker.line.cut(silently=day.random.random() < 0.5)
    await asyncio.sleep(30)
    _expect_states(fleet, "reconnecting")
    await asyncio.sleep(day.random.uniform(0, 100))
    for worker in fleet.workers.values():
        worker.line.mend()
    await asyncio.sleep(5 + day.poll)
    _expect_states(fleet, "running")
    await fleet.check_drained()


def _expect_states(fleet, state):
    states = [each.state for worker in fleet.workers.values() for each in worker.healths]
    fleet.expect(set(states) == {state}, f"health said {states}, and not {state!r}")
