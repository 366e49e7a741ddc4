"""The program that wrote the recordings, and that the tests start again on top of them."""

import asyncio
from collections.abc import Sequence

from msgspec import Struct

from headrace import App, BatchContext, Gzip, Idempotency, Tagged, channel
from headrace_kinesis import KinesisStream

FOREVER = 1000 * 365 * 86400
"""What had not run out when it was recorded, has not run out on any date of a test."""

STREAM = "clicks"


class Note(Struct, frozen=True):
    text: str


class Refund(Struct, frozen=True):
    cents: int


def refund_codec():
    return Gzip(Tagged({"Note": Note, "Refund": Refund}))


async def until(condition):
    """Wait for a state of a store, of which nothing tells."""
    async with asyncio.timeout(60):
        while not await condition():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


class Handler:
    """Keeps what it is given. It never gets past the note `stuck_on`, until `freed` is set."""

    def __init__(self, stuck_on=None):
        self.items, self.messages = [], []
        self.freed = asyncio.Event()
        self._stuck_on = stuck_on

    @property
    def texts(self):
        return [item.text for item in self.items]

    async def __call__(self, batch, context):
        self.items += batch
        self.messages += context.messages
        if self._stuck_on and Note(self._stuck_on) in batch:
            await self.freed.wait()

    async def wait_for(self, count):
        async def has_enough():
            return len(self.items) >= count

        await until(has_enough)


def app_of(declared, **wiring):
    app = App()
    app.add(declared, **wiring)
    return app


def email_channel(handler):
    @channel
    async def emails(batch: Sequence[Note | None], context: BatchContext) -> None:
        await handler(batch, context)

    return emails


def refund_channel(handler):
    @channel
    async def refunds(batch: Sequence[Note | Refund], context: BatchContext) -> None:
        await handler(batch, context)

    return refunds


def charge_app(handler, store, transport, *, seconds=FOREVER, key=None):
    """Nothing here names the scope of the keys, so core's default decides it."""

    @channel
    async def charges(batch: Sequence[Note], context: BatchContext) -> None:
        await handler(batch, context)

    idempotency = Idempotency(store, key=key, ttl=seconds, lease=FOREVER)
    app = app_of(charges, transport=transport, idempotency=idempotency)
    return app, app.writer(charges)


def click_app(handler, store, group, *, start="earliest", aws=None):
    @channel
    async def clicks(batch: Sequence[Note], context: BatchContext) -> None:
        await handler(batch, context)

    timing = {"lease_timeout": 1, "poll_interval": 0.2}
    stream = KinesisStream(STREAM, leases=store, group=group, start=start, aws=aws, **timing)
    return app_of(clicks, transport=stream)
