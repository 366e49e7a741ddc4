"""`Parallel`: one batch as concurrent chunks, settled as one."""

import asyncio
from collections import deque
from collections.abc import Hashable

from headrace._declare.policies import Parallel
from headrace._engine.batch import Batch
from headrace._engine.entry import Entry
from headrace._engine.isolation import Call, call_isolated
from headrace._engine.key_order import Stops
from headrace._engine.tasks import spawn
from headrace._steps.attempt import EXITS, Halted


def in_parallel(call: Call, settings: Parallel) -> Call:
    size = settings.chunk_size

    async def chunked(batch: Batch) -> None:
        waiting = deque(split(batch.entries, size))
        errors: list[BaseException] = []
        rejected: dict[Entry, BaseException] = {}

        async def run_series(series: list[Entry]) -> None:
            for start in range(0, len(series), size):
                if errors or batch.slot.cancelled:
                    return
                if batch.slot.must_halt():
                    raise Halted
                chunk = batch.part(series[start : start + size])
                await call_isolated(call, chunk)
                rejected.update(chunk.rejected or {})
                if Stops.of(chunk.rejected or ()):
                    return  # the rest of this key is held back

        async def work() -> None:
            try:
                while waiting:
                    await run_series(waiting.popleft())
            except EXITS:
                raise
            except BaseException as error:
                errors.append(error)

        loop, workers = batch.slot.holds.loop, min(settings.limit, len(waiting))
        tasks = [spawn(loop, work(), "headrace:chunks") for _ in range(workers)]
        # The batch keeps its slot and keys until every chunk has ended, even one that will not.
        while not all(task.done() for task in tasks):
            try:
                await asyncio.wait(tasks)
            except asyncio.CancelledError as cancellation:
                errors.append(cancellation)
                for task in tasks:
                    task.cancel()
        if errors:
            raise next((each for each in errors if not isinstance(each, Halted)), errors[0])
        for task in tasks:
            task.result()  # a chunk that was cancelled before it began, or that exited
        batch.rejected = rejected

    return chunked


def split(entries: list[Entry], size: int) -> list[list[Entry]]:
    """Series that may run at once. One longer than `size` is all of one key, run chunk by chunk."""
    by_key: dict[Hashable, list[Entry]] = {}
    for entry in entries:
        key = entry.exclusive_key
        by_key.setdefault(entry if key is None else key, []).append(entry)
    series: list[list[Entry]] = []
    for group in by_key.values():
        if series and len(series[-1]) + len(group) <= size:
            series[-1] += group
        else:
            series.append(group)
    return series
