"""In-process channels beside hand-written `asyncio.Queue` code, in CPU time."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from pairs import Comparison, main

from headrace import App, channel

ITEMS = 200_000
LIST_SIZE, ITEMS_IN_LISTS = 100, 1_000_000
BATCH_SIZE, CAPACITY, FLUSH_INTERVAL = 25, 5_000, 0.2
KEYS = [f"customer-{number}" for number in range(1000)]


class Sink:
    count = 0

    async def handle(self, batch: Sequence[int]) -> None:
        self.count += len(batch)


async def queue_batcher(items: int) -> None:
    """What people write by hand: one `asyncio.timeout` a batch."""
    queue: asyncio.Queue[int] = asyncio.Queue(CAPACITY)
    sink = Sink()

    async def drain() -> None:
        while sink.count < items:
            batch = [await queue.get()]
            try:
                async with asyncio.timeout(FLUSH_INTERVAL):
                    while len(batch) < BATCH_SIZE:
                        batch.append(await queue.get())
            except TimeoutError:
                pass
            await sink.handle(batch)

    drainer = asyncio.create_task(drain())
    for item in range(items):
        await queue.put(item)
    await drainer
    assert sink.count == items


async def tuned_batcher(items: int) -> None:
    """The same, but it awaits and sets a timer only when the queue is full or empty."""
    queue: asyncio.Queue[int] = asyncio.Queue(CAPACITY)
    sink = Sink()

    async def drain() -> None:
        while sink.count < items:
            batch = [queue.get_nowait() for _ in range(min(BATCH_SIZE, queue.qsize()))]
            if len(batch) < BATCH_SIZE:
                batch = batch or [await queue.get()]
                with suppress(TimeoutError):
                    async with asyncio.timeout(FLUSH_INTERVAL):
                        while len(batch) < BATCH_SIZE:
                            batch.append(await queue.get())
            await sink.handle(batch)

    drainer = asyncio.create_task(drain())
    for item in range(items):
        try:
            queue.put_nowait(item)
        except asyncio.QueueFull:
            await queue.put(item)
    await drainer
    assert sink.count == items


async def queue_of_lists(items: int) -> None:
    """The least that takes whole lists, holds so many items, and hands them on in batches."""
    queue: asyncio.Queue[list[int]] = asyncio.Queue(CAPACITY // LIST_SIZE)
    sink = Sink()

    async def drain() -> None:
        while sink.count < items:
            written = await queue.get()
            for start in range(0, len(written), BATCH_SIZE):
                await sink.handle(written[start : start + BATCH_SIZE])

    drainer = asyncio.create_task(drain())
    for start in range(0, items, LIST_SIZE):
        await queue.put(list(range(start, start + LIST_SIZE)))
    await drainer
    assert sink.count == items


async def headrace(items: int, *, at_a_time: int = 1, **options) -> None:
    sink = Sink()
    numbers = channel(sink.handle, batch_size=BATCH_SIZE, flush_interval=FLUSH_INTERVAL)
    app = App()
    app.add(numbers, capacity=CAPACITY, **options)
    writer = app.writer(numbers)
    async with app:
        if at_a_time == 1:
            for item in range(items):
                await writer.write(item)
        else:
            for start in range(0, items, at_a_time):
                await writer.write_many(list(range(start, start + at_a_time)))
    assert sink.count == items


def cpu(work, items: int = ITEMS, **options):
    def measure() -> float:
        began = time.process_time()
        asyncio.run(work(items, **options))
        return (time.process_time() - began) / items

    return measure


def comparisons():
    batcher = "a hand-written `asyncio.Queue` batcher"
    yield Comparison("In-process write", cpu(headrace), batcher, cpu(queue_batcher), target=3)
    yield Comparison(
        "In-process write, beside a tuned batcher",
        cpu(headrace),
        "that batcher with `put_nowait` and `get_nowait`",
        cpu(tuned_batcher),
        target=1,
    )
    yield Comparison(
        "In-process write_many",
        cpu(headrace, ITEMS_IN_LISTS, at_a_time=LIST_SIZE),
        "a bare `asyncio.Queue` of lists",
        cpu(queue_of_lists, ITEMS_IN_LISTS),
        target=1.5,
        at_most=True,
    )
    yield Comparison(
        "In-process with key=, concurrency 8",
        cpu(headrace, key=lambda item: KEYS[item % 1000], concurrency=8),
        f"{batcher}, which keeps no keys",
        cpu(queue_batcher),
        target=1,
    )


if __name__ == "__main__":
    main(comparisons())
