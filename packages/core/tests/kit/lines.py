"""One worker's connection to a queue. It can fail while the queue, and other workers, go on."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial
from types import SimpleNamespace

from headrace import TransportError
from headrace.ports import Delivery, Release

_CALLS = ("receive", "receive_within", "ack", "release", "extend", "ping")


class Line:
    """A consumer that passes each call on to another, while the line is up."""

    def __init__(self, consumer):
        self._consumer = consumer
        self._calls = set()
        self._up = asyncio.Event()
        self._up.set()
        self._silent = False
        self.delivered_bytes = 0
        self.held = {}
        """The deliveries that the worker has not yet tried to settle, by their receipts."""

    def cut(self, *, silently=False):
        """Calls fail from now on. If `silently`, they hang instead, and fail when it is mended."""
        self._up.clear()
        self._silent = silently
        for call in self._calls:
            call.cancel()

    def mend(self):
        self._up.set()

    @asynccontextmanager
    async def subscribe(self, context):
        async with self._consumer.subscribe(context) as inner:
            offered = {name: getattr(inner, name) for name in _CALLS if hasattr(inner, name)}
            calls = {name: partial(self._call, method) for name, method in offered.items()}
            yield SimpleNamespace(limits=inner.limits, interrupt=inner.interrupt, **calls)

    async def _call(self, method, *arguments):
        if method.__name__ in ("ack", "release"):
            for each in arguments[0]:
                self.held.pop(each.receipt if isinstance(each, Release) else each, None)
        if self._up.is_set():
            self._calls.add(call := asyncio.create_task(method(*arguments)))
            try:
                return self._count(await call)
            except asyncio.CancelledError:
                if asyncio.current_task().cancelling():
                    raise
            finally:
                self._calls.discard(call)
        if self._silent:
            await self._up.wait()
        raise TransportError("the line is cut")

    def _count(self, reply):
        deliveries = [each for each in reply or () if isinstance(each, Delivery)]
        self.delivered_bytes += sum(len(each.body) for each in deliveries)
        self.held.update((each.receipt, each) for each in deliveries)
        return reply
