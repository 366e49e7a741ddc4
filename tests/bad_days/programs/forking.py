"""A worker whose handler starts child processes. Each job names what to do."""

import asyncio
import multiprocessing
import os
import sys
import time

from rig import note, transport

from headrace import App, ChannelClosedError, channel

FORK = multiprocessing.get_context("fork")


def leave_a_busy_pool():
    with FORK.Pool(2) as pool:
        pool.apply_async(time.sleep, [3600])
        return pool.apply(abs, [-1])


def terminate_at_once():
    children = [FORK.Process(target=time.sleep, args=[3600]) for _ in range(10)]
    for child in children:
        child.start()
        child.terminate()
        child.join()
    return sorted({child.exitcode for child in children})


def write():
    try:
        app.blocking_writer(jobs).write("write_in_a_child")
    except ChannelClosedError as error:
        return "forked" in str(error)


def write_in_a_child():
    with FORK.Pool(1) as pool:
        return pool.apply(write)


def exit_in_a_child():
    if not (child := os.fork()):
        sys.exit(3)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def in_a_thread(batch: list[str]):
    note("done", *([name, globals()[name]()] for name in batch))


async def on_the_loop(batch: list[str]):
    await asyncio.sleep(0)
    in_a_thread(batch)


jobs = channel(globals()[sys.argv[1]], batch_size=1)
app = App()
app.add(jobs, transport=transport())
app.run()
