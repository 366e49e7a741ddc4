"""A call in a process pool, packed so that what cannot be unpickled fails that call alone.

The pool unpickles arguments and exceptions in its own loops, where any error breaks it for all.
"""

import pickle
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

from headrace._calling.forks import call_and_end_forks
from headrace._errors import HeadraceError
from headrace._log import describe


class Packed:
    """A call that arrives as bytes. The pool's own thread pickles it, and not the event loop."""

    def __init__(self, call: Callable[[], object]) -> None:
        self._call = call

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (bytes(ForkingPickler.dumps(self._call)),)


class ChildTraceback(Exception):
    """Shows where in the other process an exception was raised."""


class Raised(NamedTuple):
    """An exception on its way back."""

    copy: bytes | None
    description: str
    traceback: str

    def unpack(self) -> BaseException:
        error: BaseException = HeadraceError(self.description)
        if self.copy is not None:
            with suppress(Exception):  # its class may exist only in the child
                error = pickle.loads(self.copy)
        error.__cause__ = ChildTraceback(f"\n{self.traceback}")
        return error


def run_packed(call: Any) -> Raised | None:
    try:
        call_and_end_forks(pickle.loads(call))
    except BaseException as error:
        return Raised(_copy_of(error), describe(error), traceback.format_exc())
    return None


def _copy_of(error: BaseException) -> bytes | None:
    """The fullest pickle that comes back with the same class and text."""
    for form in (error, _WithoutInit(error, vars(error)), _WithoutInit(error, {})):
        with suppress(Exception):
            copy = pickle.loads(pickled := bytes(ForkingPickler.dumps(form)))
            if type(copy) is type(error) and str(copy) == str(error):
                return pickled
    return None


class _WithoutInit:
    """pickle would call the class with `args`, which its `__init__` may not take."""

    def __init__(self, error: BaseException, attributes: dict[str, Any]) -> None:
        self._parts = type(error), error.args, attributes

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, self._parts


def _rebuild(
    kind: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]
) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    return error
