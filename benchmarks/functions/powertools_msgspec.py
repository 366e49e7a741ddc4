import msgspec
from aws_lambda_powertools.utilities.batch import (
    BatchProcessor,
    EventType,
    process_partial_response,
)

from functions import totals
from functions.order_dataclass import Order

processor = BatchProcessor(EventType.SQS)
decode = msgspec.json.Decoder(Order).decode


def handle(record) -> None:
    totals[0] += decode(record.body).quantity


def handler(event, context):
    return process_partial_response(event, handle, processor, context)
