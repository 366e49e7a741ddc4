"""A worker under steady traffic, and how its memory moves."""

import asyncio
import gc
import time
import tracemalloc
from collections import Counter

from .busy import BusyClient
from .meter import resident_bytes
from .workload import PAGE, Figures, Job, names_of, orders, probe

_SAMPLES = 20
_SUSPECTS = 5


def _heap_by_line() -> Counter[str]:
    lines = tracemalloc.take_snapshot().statistics("lineno")
    return Counter({str(each.traceback): each.size for each in lines})


async def _write_for(seconds: float, client: BusyClient, written: int, job: Job) -> int:
    """Gives the new total. A slow server gets fewer writes, so that the run still ends on time."""
    end = time.monotonic() + seconds
    while True:
        due = time.monotonic() + job["interval"]
        await client.write(orders(job["burst"], written))
        written += int(job["burst"])
        await asyncio.sleep(due - time.monotonic())
        if time.monotonic() >= end:
            return written


@probe
async def thirds(job: Job) -> Figures:
    """The least memory in each third of the run. Work in flight lifts it; only a leak stays."""
    names, written = names_of(job), job["messages"]
    client = names.get("soaked", BusyClient)(job, names["transport"])
    period = job["seconds"] / 3 / _SAMPLES
    floors, lines = [], Counter[str]()
    async with client.app:
        tracemalloc.start()
        # A backlog first, to fill whatever is bounded, such as an archive.
        for first in range(0, written, PAGE):
            await client.write(orders(min(PAGE, written - first), first))
        await client.settles(written)
        began = time.monotonic()
        for third in range(3):
            if third == 1:
                lines = _heap_by_line()
            heap, resident = [], []
            for _ in range(_SAMPLES):
                written = await _write_for(period, client, written, job)
                await client.settles(written)  # or a busy machine's backlog would pass for growth
                gc.collect()
                heap.append(tracemalloc.get_traced_memory()[0])
                resident.append(resident_bytes("VmRSS") or 0)
            floors.append({"heap_bytes": min(heap), "resident_bytes": min(resident)})
        seconds = time.monotonic() - began
        grown = _heap_by_line() - lines
    return {
        "seconds": seconds,
        "messages": written - job["messages"],
        "thirds": floors,
        "suspects": grown.most_common(_SUSPECTS),
    }
