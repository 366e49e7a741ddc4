"""A worker that one job ends on the spot, as a segfault would.

Its arguments are that job, and optionally the channel's options as JSON.
"""

import json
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
options = json.loads(sys.argv[2]) if sys.argv[2:] else {}
app.add(jobs, transport=transport(), **options)
app.run()
