"""The handler gets the item that was written."""

from datetime import datetime
from decimal import Decimal

import pytest

from headrace import SendError

from .programs.payments import Payment


def test_another_process_gets_an_equal_item_or_the_write_is_refused(queue, processes):
    carried = [
        Payment(amountCents=500, rate=0.1, fee=Decimal("0.10"), memo="caf\u00e9 \0 \U0001f4b6"),
        Payment(amountCents=2**63, at=datetime(2024, 2, 29, 23, 59, 59, 999_999)),
    ]
    changed = [Payment(tip=500), Payment(rate=float("nan"))]
    worker = processes.start("payments", queue)

    with pytest.raises(SendError) as raised:
        queue.send([*changed, *carried, Payment(amountCents=1, card="4111")], Payment)
    processes.until(lambda: queue.unsettled() == 0)

    tip, rate = raised.value.failures
    assert (tip.index, rate.index) == (0, 1)
    assert "`$.tip`" in str(tip.error)
    assert "`$.rate`" in str(rate.error)
    expected = [*carried, Payment(amountCents=1)]  # the card is excluded
    assert sorted(processes.noted("handled")) == sorted(map(repr, expected))
    assert (queue.dead(), worker.stop()) == ([], 0)
