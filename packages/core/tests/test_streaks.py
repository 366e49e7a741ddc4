"""A plain in-process channel with a backlog, where writes and batches take shortcuts."""

import asyncio
import functools
from contextvars import ContextVar

from headrace import App, channel
from headrace_conformance.clock import virtual_clock


async def drain(handler, count=6, **options):
    numbers, app = channel(handler), App()
    app.add(numbers, **options)
    async with app:
        await app.writer(numbers).write_many(range(count))
    return app.stats(numbers)


@virtual_clock
async def test_what_a_plain_decorator_sets_reaches_no_later_batch():
    tenant, seen = ContextVar("tenant", default=None), []

    async def handle(batch: list[int]): ...

    @functools.wraps(handle)
    def decorated(batch):
        seen.append(tenant.get())
        tenant.set(batch[0])
        return handle(batch)

    await drain(decorated)
    assert seen == [None] * 6


@virtual_clock
async def test_a_failure_in_the_middle_fails_only_its_own_batch():
    async def handle(batch: list[int]):
        if 4 in batch:
            raise ValueError

    stats = await drain(handle, count=12, batch_size=2)
    assert (stats.processed, stats.failed) == (10, 2)


@virtual_clock
async def test_successes_between_failures_reset_the_count_of_faults():
    async def handle(batch: list[int]):
        if batch[0] % 3 == 2:
            raise ValueError

    assert (await drain(handle, count=12, max_restarts=1)).processed == 8


@virtual_clock
async def test_a_pause_from_inside_the_handler_stops_the_next_batch():
    seen, app = [], App()

    @channel
    async def numbers(batch: list[int]):
        seen.extend(batch)
        if batch == [2]:
            app.control(numbers).pause()

    app.add(numbers)
    async with app:
        await app.writer(numbers).write_many(range(6))
        await asyncio.sleep(1)
        assert (seen, app.stats(numbers).processed) == ([0, 1, 2], 3)
    assert seen == list(range(6))


@virtual_clock
async def test_behind_a_backlog_a_short_batch_still_waits_from_its_own_first_item():
    started, app, loop = {}, App(), asyncio.get_running_loop()

    @channel(batch_size=2, flush_interval=20)
    async def numbers(batch: list[int]):
        started[batch[0]] = loop.time() - began
        await asyncio.sleep(10 if batch[0] == 0 else 0)

    app.add(numbers)
    async with app:
        began, writer = loop.time(), app.writer(numbers)
        await writer.write_many([0, 1, 2, 3])
        await asyncio.sleep(1)
        await writer.write(4)
        await writer.write(5)
        await asyncio.sleep(4)
        await writer.write(6)
        await asyncio.sleep(60)
    assert started == {0: 0, 2: 10, 4: 10, 6: 25}
