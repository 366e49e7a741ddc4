"""Ending a child of `os.fork` where it leaves the user's code."""

import os
import sys
import traceback
from collections.abc import Callable
from typing import NoReturn, TypeVar

T = TypeVar("T")


def call_and_end_forks(function: Callable[[], T]) -> T:
    """A child that `function` forks must not return into Headrace, whose threads it lacks."""
    process, error = os.getpid(), None
    try:
        return function()
    except BaseException as raised:
        error = raised
        raise
    finally:
        if os.getpid() != process:
            _exit_with(error)
        del error  # its traceback holds this frame


def _exit_with(error: BaseException | None) -> NoReturn:
    """End the process as this outcome of a main program would, but run no exit hooks."""
    status = error.code if isinstance(error, SystemExit) else error
    try:
        if not isinstance(status, int | None):
            traceback.print_exception(error)
        sys.stdout.flush()
    finally:
        os._exit(status if isinstance(status, int) else int(status is not None))
