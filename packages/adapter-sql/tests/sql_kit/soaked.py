"""The soak's app, with all that needs a database: an outbox, `within=`, a fleet and a schedule."""

from _probe.busy import BusyClient
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from headrace import Idempotency, Rate, channel
from headrace_sql import SqlStore

DRIVERS = {"sqlite": "sqlite+aiosqlite", "postgresql": "postgresql+asyncpg"}


@channel
async def ticks(batch: list[int]):
    pass


class Transacting(BusyClient):
    def __init__(self, job, transport, url):
        scheme, _, rest = url.partition(":")
        self._store, self._engine = SqlStore(url), create_async_engine(f"{DRIVERS[scheme]}:{rest}")
        super().__init__(job, transport, fleet=self._store)
        self.app.provide(AsyncConnection, self._begin, scope="batch")
        self.app.add(ticks, transport=self._store.queue("ticks"))
        self.app.schedule(ticks, name="often", every=1, item=1, store=self._store)

    async def _begin(self):
        async with self._engine.begin() as connection:
            yield connection

    def add(self, route, **wiring):
        once = Idempotency(self._store, within=AsyncConnection)
        rate = Rate(10_000, store=self._store)
        super().add(route, outbox=self._store, idempotency=once, rate=rate, **wiring)

    async def write(self, orders):
        async with self._engine.begin() as connection:
            await super().write(orders, transaction=connection)
