"""A service that handles each order once. Its arguments are the key store's URL, and a scope."""

import sys

from rig import note, transport

from headrace import App, Idempotency, channel
from headrace_sql import SqlStore


@channel
async def orders(batch: list[str]):
    note("handled", *batch)


_, url, *scope = sys.argv
once = Idempotency(SqlStore(url), key=str, scope=scope[0] if scope else None)
app = App()
app.add(orders, transport=transport(), idempotency=once)
app.run()
