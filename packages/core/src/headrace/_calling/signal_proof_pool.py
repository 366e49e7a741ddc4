"""A process pool that only its owner stops.

Ctrl-C and systemd signal every process of a service, but its running batches must still finish.
"""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.context import SpawnContext, SpawnProcess

from headrace._calling.signals import STOPS, take_over

_mask = getattr(signal, "pthread_sigmask", None)  # Windows has none


class _Child(SpawnProcess):
    def start(self) -> None:
        if _mask is None:
            return super().start()
        # The child inherits the mask, which covers it until it has handlers of its own.
        previous = _mask(signal.SIG_BLOCK, STOPS)
        try:
            return super().start()
        finally:
            _mask(signal.SIG_SETMASK, previous)

    def terminate(self) -> None:
        self.kill()  # a broken pool ends its other processes this way, and waits for them


class _Context(SpawnContext):
    """Spawns, since forking a process that has threads and an event loop is not safe."""

    Process = _Child


def _start_child() -> None:
    for number in STOPS:
        # Not SIG_IGN, which a subprocess would inherit.
        take_over(number, lambda *_: None, signal.getsignal(number))
    if _mask is not None:
        _mask(signal.SIG_UNBLOCK, STOPS)
    parent = multiprocessing.parent_process()
    assert parent is not None

    def die_with_parent() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=die_with_parent, daemon=True).start()


class SignalProofPool(ProcessPoolExecutor):
    def __init__(self, size: int) -> None:
        super().__init__(size, _Context(), _start_child)
