"""Making the values of one scope, and closing them in reverse."""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from headrace._declare.injection import Argument, Recipe, Value, as_context_manager

RunSync = Callable[[Callable[[], Any]], Awaitable[Any]]


async def run_here(function: Callable[[], Any]) -> Any:
    return function()


class Scope:
    """`outside` gives what this scope does not make. `run_sync` runs its sync steps."""

    def __init__(
        self,
        makes: Callable[[Recipe], bool],
        outside: Callable[[Argument], Any],
        run_sync: RunSync = run_here,
    ) -> None:
        self.values: dict[object, Any] = {}
        self.stack = AsyncExitStack()
        self._makes = makes
        self._outside = outside
        self._run_sync = run_sync

    async def bind(self, recipe: Recipe, *first: object) -> Callable[[], Any]:
        """The recipe's function, with all its arguments."""
        positional = [await self.get(argument) for argument in recipe.positional]
        named = {name: await self.get(argument) for name, argument in recipe.named.items()}
        return partial(recipe.function, *first, *positional, **named)

    async def get(self, argument: Argument) -> Any:
        if isinstance(argument, Value):
            return argument.value
        if not (isinstance(argument, Recipe) and self._makes(argument)):
            return self._outside(argument)
        if argument.provider not in self.values:
            self.values[argument.provider] = await self._make(argument)
        return self.values[argument.provider]

    async def _make(self, recipe: Recipe) -> Any:
        factory = await self.bind(recipe)
        made = as_context_manager(factory() if recipe.is_async else await self._run_sync(factory))
        if hasattr(type(made), "__aenter__"):
            value = await made.__aenter__()
            self._on_exit(made.__aexit__)
        elif inspect.isawaitable(made):
            return await made
        elif hasattr(type(made), "__enter__"):
            value = await self._run_sync(made.__enter__)
            self._on_exit(lambda *exc_info: self._run_sync(partial(made.__exit__, *exc_info)))
        else:
            return made
        return value

    def _on_exit(self, close: Callable[..., Awaitable[object]]) -> None:
        async def close_without_suppressing(*exc_info: object) -> None:
            # A factory that swallowed the handler's error would get a failed batch acknowledged.
            await close(*exc_info)

        self.stack.push_async_exit(close_without_suppressing)
