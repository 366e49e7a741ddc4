"""`dispatch`: the engine alone."""

import asyncio
import math
from collections.abc import AsyncIterable, Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar, Unpack

from headrace._app import App
from headrace._declare.channel import HandlerChannel
from headrace._declare.options import ChannelOptions
from headrace._declare.policies import DeadLetterFunction, Idempotency
from headrace._errors import ShutdownTimeoutError
from headrace._hosts.status import Stats
from headrace.ports import Producer

T = TypeVar("T")


async def dispatch(
    items: Iterable[T] | AsyncIterable[T],
    handler: Callable[[list[T]], object],
    *,
    dead_letter: Producer | DeadLetterFunction | None = None,
    idempotency: Idempotency | None = None,
    **options: Unpack[ChannelOptions],
) -> Stats:
    """Drain an iterable or async iterable through a handler, in batches, with no app.

    The options are `channel`'s. As in any in-process channel, a batch that fails is logged and
    counted; pass `restart_on_fault=False` to have it raised.
    """
    channel: HandlerChannel[Any, ..., Any]
    if isinstance(handler, HandlerChannel):
        channel = handler
    else:
        channel = HandlerChannel(handler, {}, typed=False)
    app = App(shutdown_timeout=math.inf)
    app.add(channel, dead_letter=dead_letter, idempotency=idempotency, **options)
    writer = app.writer(channel)
    worker = app._worker(consume=True)
    await worker.start()
    try:
        if isinstance(items, AsyncIterable):
            async for item in items:
                await writer.write(item)
        else:
            await writer.write_many(items)
    except asyncio.CancelledError:
        worker.hurry()
        with suppress(ShutdownTimeoutError):  # it is logged, and the cancellation comes first
            await worker.stop()
        raise
    except BaseException:
        await worker.stop()
        raise
    await worker.stop()
    return app.stats(channel)
