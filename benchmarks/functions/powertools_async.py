import msgspec
from aws_lambda_powertools.utilities.batch import (
    AsyncBatchProcessor,
    EventType,
    async_process_partial_response,
)

from functions import totals
from functions.order_dataclass import Order

processor = AsyncBatchProcessor(EventType.SQS)
decode = msgspec.json.Decoder(Order).decode


async def handle(record) -> None:
    totals[0] += decode(record.body).quantity


def handler(event, context):
    return async_process_partial_response(event, handle, processor, context)
