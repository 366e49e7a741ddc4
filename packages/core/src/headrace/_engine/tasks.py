"""Starting and ending the app's own tasks."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import Context, copy_context
from typing import Any, TypeVar

T = TypeVar("T")


def spawn(
    loop: asyncio.AbstractEventLoop,
    work: Coroutine[Any, Any, T],
    name: str,
    context: Context | None = None,
) -> asyncio.Task[T]:
    """Start a task on the loop's next turn.

    It passes the loop's task factory by. An eager one would run the task, and so a handler, in the
    middle of whatever started it.
    """
    return asyncio.Task(work, loop=loop, name=name, context=context)


class Tasks(set[asyncio.Task[None]]):
    """The running tasks of one kind. They get the context that this was made in, not a batch's."""

    def __init__(
        self, name: str, on_end: Callable[[asyncio.Task[None]], None] | None = None
    ) -> None:
        self._name = f"headrace:{name}"
        self._on_end = on_end
        self._context = copy_context()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = spawn(asyncio.get_running_loop(), work, self._name, self._context.copy())
        self.add(task)
        task.add_done_callback(self._ended, context=self._context)
        return task

    def _ended(self, task: asyncio.Task[None]) -> None:
        self.discard(task)
        if self._on_end is not None:
            self._on_end(task)

    async def cancel(self) -> None:
        """Cancel them all, and wait for them to end."""
        if running := [task for task in self if task.cancel()]:
            await asyncio.wait(running)
