"""Stopping, when the program ends, what it left running."""

import atexit
import threading
from collections.abc import Callable
from contextlib import suppress

from headrace._log import logger

left_running: set[Callable[[], None]] = set()
"""For each app, the function that stops it and takes itself out of this set."""

_POOLS = ("concurrent.futures.process", "concurrent.futures.thread")


def _stop_all() -> None:
    for stop in tuple(left_running):
        try:
            stop()
        except Exception:
            logger.exception("the app did not shut down cleanly when the program ended")


def _stop_unless_in_use() -> None:
    if not any(map(_keeps_the_program_running, threading.enumerate())):
        _stop_all()


def _keeps_the_program_running(thread: threading.Thread) -> bool:
    runs = getattr(thread, "_target", None) or thread
    in_pool = getattr(runs, "__module__", None) in _POOLS
    return not (thread.daemon or in_pool or thread is threading.current_thread())


# Python closes its thread and process pools before it calls `atexit` functions, and a drain needs
# them, if only to look up a host. No public hook runs earlier. The pools use this one too, and it
# calls the latest function first, which is why they are imported before it.
with suppress(RuntimeError):  # the main thread has ended already
    import concurrent.futures.process
    import concurrent.futures.thread  # noqa: F401

    threading._register_atexit(_stop_unless_in_use)  # type: ignore[attr-defined]
atexit.register(_stop_all)
