"""A plain in-process channel with a backlog, whose batches run one straight after another."""

import asyncio
import functools
from contextvars import ContextVar

from headrace import App, channel


async def drain(handler, count=6, **options):
    numbers, app = channel(handler), App()
    app.add(numbers, **options)
    async with app:
        await app.writer(numbers).write_many(range(count))
    return app.stats(numbers)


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


async def test_a_failure_in_the_middle_fails_only_its_own_batch():
    async def handle(batch: list[int]):
        if 4 in batch:
            raise ValueError

    stats = await drain(handle, count=12, batch_size=2)
    assert (stats.processed, stats.failed) == (10, 2)


async def test_successes_between_failures_reset_the_count_of_faults():
    async def handle(batch: list[int]):
        if batch[0] % 3 == 2:
            raise ValueError

    assert (await drain(handle, count=12, max_restarts=1)).processed == 8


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
