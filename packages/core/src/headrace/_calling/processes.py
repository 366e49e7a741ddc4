"""Calling a `def` handler in another process. Imported only by channels that do."""

import inspect
from collections.abc import AsyncIterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from typing import Any

from headrace._calling.crossing import Packed, Raised, run_packed
from headrace._calling.signal_proof_pool import SignalProofPool
from headrace._calling.threads import outlast
from headrace._declare.injection import Recipe, Value, as_context_manager
from headrace._engine.batch import Batch
from headrace._engine.isolation import Call

_POOL_SETTINGS = ("max_workers", "mp_context", "initializer", "initargs", "max_tasks_per_child")


def _call_in_child(handler: Recipe, items: list[Any]) -> None:
    values: dict[Recipe, Any] = {}

    def call(recipe: Recipe, *first: object) -> Any:
        named = {name: get(argument) for name, argument in recipe.named.items()}
        return recipe.function(*first, *map(get, recipe.positional), **named)

    def get(argument: Any) -> Any:
        if isinstance(argument, Value):
            return argument.value
        if argument not in values:
            values[argument] = made = as_context_manager(call(argument))
            if hasattr(type(made), "__enter__"):
                values[argument] = made.__enter__()
                stack.push(lambda *exc_info: made.__exit__(*exc_info) and None)  # never suppress
        return values[argument]

    with ExitStack() as stack:
        if inspect.isawaitable(call(handler, items)):
            raise TypeError("a handler in a process pool returned an awaitable; use a plain def")


class ProcessPool:
    """An executor that is replaced when one of its processes dies."""

    def __init__(self, given: Executor | None, size: int) -> None:
        self._given = given
        self._size = size
        self._executor = given or self._make()

    def _make(self) -> Executor:
        if self._given is None:
            return SignalProofPool(self._size)
        # A broken executor cannot be revived, and has no public way to be copied.
        settings = {name: getattr(self._given, f"_{name}") for name in _POOL_SETTINGS}
        return ProcessPoolExecutor(**settings)

    def _submit(self, handler: Recipe, items: list[Any]) -> Future[Raised | None]:
        if not isinstance(self._executor, ProcessPoolExecutor):  # it may have a pickler of its own
            return self._executor.submit(_call_in_child, handler, items)
        return self._executor.submit(run_packed, Packed(partial(_call_in_child, handler, items)))

    def caller(self, handler: Recipe) -> Call:
        async def call(batch: Batch) -> None:
            try:
                future = self._submit(handler, batch.items)
            except BrokenExecutor:
                self._close()
                self._executor = self._make()
                future = self._submit(handler, batch.items)
            if raised := await outlast(future, batch.slot, optional=True):
                raise raised.unpack()

        return call

    def _close(self) -> None:
        if self._executor is not self._given:
            # Python would wait at exit for a process that is stuck in a handler.
            stuck = getattr(self._executor, "_pending_work_items", None)
            children = list(getattr(self._executor, "_processes", {}).values()) if stuck else []
            self._executor.shutdown(wait=False, cancel_futures=True)
            for child in children:
                child.kill()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator["ProcessPool"]:
        try:
            yield self
        finally:
            self._close()
