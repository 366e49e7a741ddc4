from collections.abc import Sequence

from functions import totals
from functions.order_model import Order
from headrace import App, channel
from headrace_sqs import SqsQueue


@channel(batch_size=25)
async def orders(batch: Sequence[Order]) -> None:
    for order in batch:
        totals[0] += order.quantity


app = App()
app.add(orders, transport=SqsQueue("orders"))
handler = app.lambda_handler()
