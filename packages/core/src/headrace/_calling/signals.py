"""Signal handlers that a forked child does not inherit.

A child that kept ours would ignore the SIGTERM by which its parent ends it, as a
`multiprocessing.Pool` does, and the parent would wait for it for ever.
"""

import os
import signal
import threading
from collections.abc import Callable
from typing import Any

STOPS = (signal.SIGTERM, signal.SIGINT)

_replaced: dict[signal.Signals, tuple[object, Any]] = {}  # our handler, and the one before it
_masks: dict[int, set[int | signal.Signals]] = {}  # of the threads that are forking


def take_over(number: signal.Signals, handler: Callable[[int, Any], object], previous: Any) -> None:
    """Handle a signal in this process only. A forked child gets the `previous` handler."""
    _replaced[number] = handler, previous or signal.SIG_DFL
    signal.signal(number, handler)


def give_back() -> None:
    while _replaced:
        number, (_, previous) = _replaced.popitem()
        signal.signal(number, previous)


def _hold_signals() -> None:
    """Python discards a signal that reaches a child before the child has run its fork hooks."""
    if _replaced:
        _masks[threading.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, STOPS)


def _let_signals_in() -> None:
    if (mask := _masks.pop(threading.get_ident(), None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _reset_in_child() -> None:
    if _replaced:
        signal.set_wakeup_fd(-1)  # it leads to the parent's loop
    while _replaced:
        number, (ours, previous) = _replaced.popitem()
        if signal.getsignal(number) is ours:
            signal.signal(number, previous)
    _let_signals_in()


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(
        before=_hold_signals, after_in_parent=_let_signals_in, after_in_child=_reset_in_child
    )
