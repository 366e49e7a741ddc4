"""Each call of a handler runs in a context of its own.

So a `ContextVar` that it sets never reaches another batch, and a task that it leaves behind
writes as an outsider. A task for each call would do the same, at many times the cost.
"""

from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import Context, ContextVar, copy_context
from types import coroutine
from typing import Any, TypeAlias

from headrace._engine.batch import Batch

Call: TypeAlias = Callable[[Batch], Awaitable[object]]
"""Calls the handler on a batch, and raises if that failed."""

current_call: ContextVar[Batch | None] = ContextVar("headrace_call", default=None)

_set_call = current_call.set
_ENDED = object()


def handler_batch() -> Batch | None:
    """The batch on whose behalf the caller runs, while that call lasts."""
    batch = current_call.get()
    return None if batch is None or batch.ended or batch.slot.batch is None else batch


def isolated(call: Call) -> Call:
    async def run(batch: Batch) -> None:
        if (rest := begin(_awaited(call, batch), batch)) is not None:
            await rest

    return run


async def _awaited(call: Call, batch: Batch) -> None:
    await call(batch)


def begin(call: Coroutine[Any, Any, object], batch: Batch) -> Awaitable[None] | None:
    """Run a call until it first waits. Gives the rest of it to await, unless it has succeeded."""
    context, steps = copy_context(), call.__await__()
    context.run(_set_call, batch)
    try:
        waiting = context.run(next, steps, _ENDED)
    except BaseException:
        batch.ended = True
        raise
    if waiting is not _ENDED or batch.sends:
        return _rest(context, steps, waiting, batch)
    batch.ended = True
    return None


async def _rest(context: Context, steps: Any, waiting: object, batch: Batch) -> None:
    try:
        await _resume_in(context, steps, waiting)
        if batch.sends:
            await batch.confirm_sends()
    finally:
        batch.ended = True


@coroutine
def _resume_in(context: Context, steps: Any, waiting: object) -> Generator[object, None, None]:
    """What `await` does, but with every step made inside `context`."""
    while waiting is not _ENDED:
        try:
            yield waiting
        except BaseException as error:
            thrown = error
        else:
            waiting = context.run(next, steps, _ENDED)
            continue
        try:  # out here, or the error would become the `__context__` of all that follows
            waiting = context.run(steps.throw, thrown)
        except StopIteration:
            return
