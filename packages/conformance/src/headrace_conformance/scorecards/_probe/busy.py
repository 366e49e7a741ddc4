"""The app that the soak runs: one with the features on, and some items that fail."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Sequence
from contextvars import ContextVar
from typing import Any

from headrace import (
    App,
    BatchContext,
    DeadLetter,
    Json,
    Rate,
    Reject,
    Retry,
    RetryAfter,
    Router,
    channel,
)
from headrace.ports import Headers

from .workload import BATCH_SIZE, Job, Order

_tenant: ContextVar[str] = ContextVar("tenant")

# Of so many items, one meets each. They are primes, so that they fall on all keys and routes.
_REJECTED, _POSTPONED, _RETRIED = 97, 101, 103


class _AsyncJson:
    _json: Json[Order] = Json(Order)

    async def encode(self, item: Order) -> tuple[bytes | None, Headers]:
        return self._json.encode(item)

    async def decode(self, body: bytes | None, headers: Headers) -> Sequence[Order]:
        await asyncio.sleep(0)
        return self._json.decode(body, headers)


async def _middleware() -> AsyncIterator[None]:
    yield


async def _discard(letters: Sequence[DeadLetter[Order]]) -> None:
    pass


class BusyClient:
    """No tenant or group comes twice, so anything that is kept for each of them shows as a leak."""

    def __init__(self, job: Job, transport: Any, **app_options: Any) -> None:
        self._patience = job["patience"]
        self._tenants = itertools.count()
        self._tried: set[int] = set()
        self.app = App(propagate=[_tenant], **app_options)
        self.app.use(_middleware)
        self._routes = [self._declare("placed"), self._declare("paid")]
        router = Router(transport, field="type")
        self.add(self._routes[0], transport=router.route("placed"), codec=_AsyncJson())
        self.add(self._routes[1], transport=router.route("paid"))

    def _declare(self, name: str) -> Any:
        async def handle(batch: Sequence[Order], context: BatchContext) -> None:
            for order, message in zip(batch, context.messages, strict=True):
                if error := self._error_for(order.number):
                    message.fail(error)

        return channel(
            handle,
            name=name,
            batch_size=BATCH_SIZE,
            batch_bytes=10_000,
            batch_by=lambda order: order.number // 50,
            key=lambda order: order.customer,
            concurrency=2,
            timeout=60,
            retry=Retry(backoff=0.001),
            rate=Rate(10_000, per=0.1),
        )

    def _error_for(self, number: int) -> Exception | None:
        if not number % _REJECTED:
            return Reject("as the soak intends")
        if number % _POSTPONED and number % _RETRIED:
            return None
        self._tried ^= {number}
        if number not in self._tried:
            return None
        return OSError("as the soak intends") if number % _POSTPONED else RetryAfter(0)

    def add(self, route: Any, **wiring: Any) -> None:
        self.app.add(route, dead_letter=_discard, **wiring)

    async def write(self, orders: list[Order], **options: Any) -> None:
        _tenant.set(f"tenant-{next(self._tenants)}")
        for first, route in enumerate(self._routes):
            await self.app.writer(route).write_many(orders[first::2], **options)

    def _settled(self) -> int:
        stats = map(self.app.stats, self._routes)
        return sum(each.processed + each.dead_lettered for each in stats)

    async def settles(self, total: int) -> None:
        """Wait for this many in all, for as long as some keep coming."""
        seen, seen_at = 0, time.monotonic()
        while (settled := self._settled()) < total:
            if settled > seen:
                seen, seen_at = settled, time.monotonic()
            elif time.monotonic() > seen_at + self._patience:
                raise TimeoutError(f"{seen} of {total} messages were settled; {self.app.health()}")
            await asyncio.sleep(0.005)
