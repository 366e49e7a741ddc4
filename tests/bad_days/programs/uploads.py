"""A worker that falls behind its queue. Its argument, if it has one, is `capacity_bytes`."""

import asyncio
import itertools
import re
import sys
from pathlib import Path

from rig import note, transport

from headrace import App, channel

calls = itertools.count()


def peak_memory():
    """Not `ru_maxrss`, which starts from the parent's."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


async def let_the_fetching_finish():
    while True:
        buffered = app.stats(uploads).buffered
        await asyncio.sleep(1)
        if app.stats(uploads).buffered == buffered:
            return


@channel
async def uploads(batch: list[bytes]):
    # The quick calls before it have taught the worker to fetch far ahead.
    if next(calls) == 10:
        await let_the_fetching_finish()
    note("handled", *({"size": len(each), "peak": peak_memory()} for each in batch))


app = App()
options = {"capacity_bytes": int(sys.argv[1])} if sys.argv[1:] else {}
app.add(uploads, transport=transport(), **options)


async def serve():
    async with app:
        note("started", peak_memory())
        await asyncio.Event().wait()


asyncio.run(serve())
