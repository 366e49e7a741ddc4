from aws_lambda_powertools.utilities.batch import (
    BatchProcessor,
    EventType,
    process_partial_response,
)

from functions import totals
from functions.order_model import Order

processor = BatchProcessor(EventType.SQS)


def handle(record) -> None:
    totals[0] += Order.model_validate_json(record.body).quantity


def handler(event, context):
    return process_partial_response(event, handle, processor, context)
