"""A worker that one job ends on the spot, as a segfault would. Its argument is that job."""

import os
import sys

from rig import note, transport

from headrace import App, channel


@channel(batch_size=5)
async def jobs(batch: list[int]):
    if int(sys.argv[1]) in batch:
        note("crashed", batch)
        os._exit(1)
    note("handled", *batch)


app = App()
app.add(jobs, transport=transport())
app.run()
