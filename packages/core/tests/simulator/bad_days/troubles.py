"""Each function is one kind of bad day, with the promises that must hold on it."""

import asyncio
import math

from kit.blocking import block_the_loop
from kit.broker import now

from headrace import Json
from simulator.bad_days.day import Order

TROUBLES = {}


def trouble(function):
    TROUBLES[function.__name__] = function
    return function


async def _backlog_with_culprit(fleet):
    await fleet.put(fleet.day.orders(fleet.day.size))
    return fleet.day.random.choice(list(fleet.written))


@trouble
async def a_message_kills_its_worker(fleet):
    culprit = await _backlog_with_culprit(fleet)

    async def behave(worker, names):
        if culprit in names:
            worker.kill()

    fleet.behave = behave
    fleet.start(fleet.day.workers)
    await fleet.check_drained(dead=[culprit])


@trouble
async def a_message_blocks_the_loop_past_its_lease(fleet):
    culprit = await _backlog_with_culprit(fleet)

    async def behave(worker, names):
        if culprit in names:
            block_the_loop(fleet.day.lease * 1.5)
            raise TimeoutError

    fleet.behave = behave
    fleet.start(1)  # a second one would share the loop
    await fleet.check_drained(dead=[culprit])


@trouble
async def a_worker_is_killed_once(fleet):
    day, unlucky = fleet.day, await _backlog_with_culprit(fleet)

    async def behave(worker, names):
        if unlucky in names and fleet.calls[unlucky] == 1:
            worker.kill()

    fleet.behave = behave
    day.seconds_per_call = 0.01
    fleet.start(day.workers)
    await fleet.check_drained(within=day.lease + 6 + day.size * (0.01 + 4 * day.latency))


@trouble
async def a_message_fails_every_batch_that_it_is_in(fleet):
    day, culprit = fleet.day, await _backlog_with_culprit(fleet)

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
    # Of a short queue, one worker may get only a few messages, and use up their deliveries.
    await fleet.put(day.orders(day.random.choice([50, 200]) if day.workers == 1 else 200))
    back_at = day.random.uniform(20, 40)

    async def behave(worker, names):
        if now() < back_at:
            raise ConnectionRefusedError

    fleet.behave = behave
    fleet.start(day.workers)
    await asyncio.sleep(back_at - 1)
    _expect_states(fleet, "failing")
    await fleet.check_drained()
    fleet.expect(min(fleet.handled.values()) < back_at + 11, "it slept past its longest pause")


class _RegistryCodec:
    def __init__(self, raises):
        self._raises, self._json = raises, Json(Order)
        self.encode = self._json.encode

    def decode(self, body, headers):
        [order] = self._json.decode(body, headers)
        if self._raises(order):
            raise ConnectionError
        return [order]


@trouble
async def the_codecs_registry_is_down(fleet):
    day = fleet.day
    await fleet.put(day.orders(day.size))
    back_at = day.random.uniform(5, 120)
    day.options["codec"] = _RegistryCodec(lambda order: now() < back_at)
    fleet.start(day.workers)
    await fleet.check_drained()


@trouble
async def one_message_makes_the_codec_raise(fleet):
    day = fleet.day
    await fleet.put(day.orders(day.size))
    culprit = next(iter(fleet.written))
    day.options["codec"] = _RegistryCodec(lambda order: order.name == culprit)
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
    unlucky, hung, over = await _backlog_with_culprit(fleet), [], asyncio.Event()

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
    fleet.expect(not kept, f"{kept} stayed behind the hung batch")
    age = fleet.workers[0].health.batch_age
    fleet.expect(90 < (age or math.nan) <= 150, f"health gave the batch an age of {age}")
    over.set()
    await fleet.check_drained()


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
    states = [worker.health.state for worker in fleet.workers.values()]
    fleet.expect(set(states) == {state}, f"health said {states}, and not {state!r}")
