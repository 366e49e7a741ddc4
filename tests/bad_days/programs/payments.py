"""A worker that notes each payment as its handler got it."""

from datetime import datetime
from decimal import Decimal

from pydantic import BaseModel, Field

from headrace import App, channel


class Payment(BaseModel):
    cents: int = Field(0, alias="amountCents")
    tip: int = Field(0, serialization_alias="tipCents")
    rate: float | None = None
    fee: Decimal = Decimal(0)
    at: datetime | None = None
    memo: str = ""
    card: str = Field("", exclude=True)


if __name__ == "__main__":
    from rig import note, transport

    @channel
    async def payments(batch: list[Payment]):
        note("handled", *map(repr, batch))

    app = App()
    app.add(payments, transport=transport())
    app.run()
