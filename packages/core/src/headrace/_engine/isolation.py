"""Each call of a handler runs in a context of its own.

So a `ContextVar` that it sets never reaches another batch, and a task that it leaves behind
writes as an outsider. A task for each call would do the same, at many times the cost.
"""

from collections.abc import Awaitable, Callable
from contextvars import Context, ContextVar, copy_context
from types import coroutine
from typing import Any, TypeAlias

from headrace._engine.batch import Batch

Call: TypeAlias = Callable[[Batch], Awaitable[object]]
"""Calls the handler on a batch, and raises if that failed."""

current_call: ContextVar[Batch | None] = ContextVar("headrace_call", default=None)

ENDED = object()


def handler_batch() -> Batch | None:
    """The batch on whose behalf the caller runs, while that call lasts."""
    batch = current_call.get()
    return None if batch is None or batch.ended or batch.slot.batch is None else batch


async def call_isolated(call: Call, batch: Batch) -> None:
    context = copy_context()
    context.run(current_call.set, batch)
    try:
        steps = context.run(call, batch).__await__()
        if (waiting := context.run(next, steps, ENDED)) is not ENDED or batch.sends:
            await rest_of(context, steps, waiting, batch)
    finally:
        batch.ended = True


@coroutine
def rest_of(context: Context, steps: Any, waiting: object, batch: Batch) -> Any:
    """What `await` does with a call that has begun, but with every step made inside `context`."""
    while waiting is not ENDED:
        try:
            yield waiting
        except BaseException as error:
            thrown = error
        else:
            waiting = context.run(next, steps, ENDED)
            continue
        try:  # out here, or the error would become the `__context__` of all that follows
            waiting = context.run(steps.throw, thrown)
        except StopIteration:
            break
    if batch.sends:
        yield from batch.confirm_sends().__await__()
