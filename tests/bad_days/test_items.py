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


@pytest.mark.parametrize("server", ["sqlite"])
def test_a_second_service_with_the_same_channel_name_is_told_to_set_a_scope(
    make_queue, processes, tmp_path
):
    keys = f"sqlite:///{tmp_path}/keys.db"

    def serve(queue, *scope):
        queue.send(map(str, range(20)), str)
        worker = processes.start("orders", queue, keys, *scope)
        processes.until(lambda: queue.unsettled() == 0)
        assert worker.stop() == 0
        return worker.output()

    billing, shipping = make_queue(), make_queue()
    assert "HR012" not in serve(billing) + serve(billing)
    assert "set Idempotency(scope=)" in serve(shipping)
    assert len(processes.noted("handled")) == 20
    assert "HR012" not in serve(shipping, "shipping")
    assert len(processes.noted("handled")) == 40
