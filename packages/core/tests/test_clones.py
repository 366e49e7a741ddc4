"""Copies of one process, such as Lambda SnapStart makes from a snapshot."""

import subprocess
import sys
from pathlib import Path

# A clone has the same memory, and gets no word of being one. So this forks without Python's hooks.
PROGRAM = """
import asyncio, ctypes, os
from kit.apps import Probe
from kit.broker import Queue

queue = Queue(fifo=True)
probe = Probe(producer=queue, key=str)

async def write():
    async with probe.app.invocation(timeout=30):
        await probe.writer.write(1)
        await probe.writer.write_many([1, 1])
    tokens = [message.token for batch in queue.called("send") for message in batch]
    print(*tokens[-3:], flush=True)

asyncio.run(write())
for _ in range(2):
    if not ctypes.PyDLL(None).fork():
        asyncio.run(write())
        os._exit(0)
    os.wait()
"""


def test_two_clones_send_different_deduplication_ids_after_a_write_during_init():
    command = [sys.executable, "-c", PROGRAM]
    tokens = subprocess.check_output(command, cwd=Path(__file__).parent, text=True).split()
    assert len(set(tokens)) == len(tokens) == 9
