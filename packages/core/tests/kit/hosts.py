"""Each function adds a channel to an app, and has one host handle the items, on the real clock."""

import asyncio

import pytest

from headrace.testing import FakeLambdaContext
from kit.broker import Queue


def in_process(app, channel, items, **options):
    async def main():
        async with app:
            await app.writer(channel).write_many(items)
            await app.writer(channel).flush()

    app.add(channel, **options)
    asyncio.run(main())


def in_thread(app, channel, items, **options):
    app.add(channel, **options)
    with app.in_thread():
        app.blocking_writer(channel).write_many(items)
        app.blocking_writer(channel).flush()


def as_worker(app, channel, items, **options):
    async def main():
        async with app:
            await queue.emptied(within=30)

    queue = Queue(poll=0.01).put(*items)
    app.add(channel, transport=queue, **options)
    asyncio.run(main())


def in_invocation(app, channel, items, **options):
    async def main():
        async with app.invocation(timeout=30) as call:
            await call.writer(channel).write_many(items)
        await app.aclose()

    app.add(channel, **options)
    asyncio.run(main())


def in_lambda(app, channel, items, **options):
    queue = Queue().put(*items)
    app.add(channel, transport=queue, **options)
    try:
        app.lambda_handler()(queue.event(), FakeLambdaContext())
    finally:
        asyncio.run(app.aclose())


every_host = pytest.mark.parametrize(
    "run", [in_process, in_thread, as_worker, in_invocation, in_lambda]
)
