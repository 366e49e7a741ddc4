"""A virtual clock on which a handler can block the loop."""

import asyncio

from headrace_conformance.clock import VirtualClockLoop


class BlockableLoop(VirtualClockLoop):
    blocked_for = 0.0

    def time(self):
        return super().time() + self.blocked_for


def block_the_loop(seconds):
    """Time passes, and no other task or timer runs."""
    asyncio.get_running_loop().blocked_for += seconds


def run_blockable(coroutine):
    with asyncio.Runner(loop_factory=BlockableLoop) as runner:
        return runner.run(coroutine)
