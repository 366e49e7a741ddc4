"""Just the imports that Headrace cannot do without, beside a pydantic item."""

import asyncio

import msgspec  # noqa: F401

from functions import totals
from functions.order_model import Order


async def orders(event):
    for record in event["Records"]:
        totals[0] += Order.model_validate_json(record["body"]).quantity
    return {"batchItemFailures": []}


def handler(event, context):
    return asyncio.new_event_loop().run_until_complete(orders(event))
