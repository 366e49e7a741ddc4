"""The least that runs an async handler under a deadline: no library, and no failure handling."""

import asyncio

import msgspec

from functions import totals
from functions.order_dataclass import Order

loop = asyncio.new_event_loop()
decode = msgspec.json.Decoder(Order).decode


async def invoke(event, context):
    async with asyncio.timeout(context.get_remaining_time_in_millis() / 1000):
        # A task of its own, so that a handler that will not stop can be left behind.
        await asyncio.wait(
            [loop.create_task(orders([decode(r["body"]) for r in event["Records"]]))]
        )
    return {"batchItemFailures": []}


async def orders(batch) -> None:
    for order in batch:
        totals[0] += order.quantity


def handler(event, context):
    return loop.run_until_complete(invoke(event, context))
