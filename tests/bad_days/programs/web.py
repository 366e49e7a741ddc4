"""A process that enters `in_thread` as a Django project would, and never leaves it."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from rig import note, transport

from headrace import App, BlockingWriter, ChannelClosedError, channel, producer_channel

jobs = producer_channel(bytes, name="jobs")


@channel(batch_size=100, flush_interval=3600)  # so only the shutdown runs it
def clicks(batch: list[int], out: BlockingWriter[bytes]):
    out.write_many(b"%d" % each for each in batch)


@channel(batch_size=100, flush_interval=3600)
async def late(batch: list[float]):
    note("late", *batch)


app = App()
app.add(jobs, producer=transport())
app.add(clicks)
app.add(late)
running = ExitStack()
running.enter_context(app.in_thread())
app.blocking_writer(clicks).write_many(range(5))


def end():
    global idle_pool
    idle_pool = ThreadPoolExecutor()
    idle_pool.submit(print)


def end_before_a_thread():
    def write_late():
        threading.main_thread().join()
        app.blocking_writer(late).write(5)

    app.blocking_writer(clicks).flush()
    threading.Thread(target=write_late).start()


def fork():
    if child := os.fork():
        note("child", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        app.blocking_writer(clicks).write(5)
        return
    for attempt in (
        lambda: app.blocking_writer(jobs).write(b"from the child"),
        lambda: app.blocking_writer(clicks).flush(),
        lambda: app.writer(clicks).try_write(6),
        lambda: running.enter_context(app.in_thread()),
    ):
        try:
            attempt()
        except ChannelClosedError as error:
            note("refused", str(error))
    note("health", app.health()["jobs"].state)
    running.close()


globals()[sys.argv[1]]()
