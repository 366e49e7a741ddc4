"""Which messages `Idempotency` takes for duplicates of each other."""

import asyncio
import hashlib
import json
from collections.abc import Sequence

import pytest

from headrace import App, Idempotency, channel
from headrace.ports import ID_HEADER
from headrace.testing import FakeLambdaContext
from headrace_memory import MemoryStore
from headrace_sqs import SqsQueue
from headrace_sqs.testing import handed_back, lambda_event


def app_with_idempotency(transport, store=None):
    handled = []

    @channel(batch_size=10)
    async def orders(batch: Sequence[int]) -> None:
        handled.extend(batch)

    app = App()
    app.add(orders, consumer=transport, idempotency=Idempotency(store or MemoryStore()))
    return app, handled


def fifo_record(number, group, deduplication_id, **options):
    [record] = lambda_event("orders.fifo", [number], key=lambda _: group, **options)["Records"]
    record["attributes"]["MessageDeduplicationId"] = deduplication_id
    return record


def handled_in_lambda(events, transport=None, store=None):
    app, handled = app_with_idempotency(transport or SqsQueue("orders.fifo"), store)
    handler = app.lambda_handler()
    for records in events:
        event = {"Records": records}
        assert handed_back(event, handler(event, FakeLambdaContext())) == []
    return sorted(handled)


async def test_a_worker_runs_both_groups_that_share_a_deduplication_id(make_queue, until):
    queue = make_queue(
        fifo=True, DeduplicationScope="messageGroup", FifoThroughputLimit="perMessageGroupId"
    )
    for number in "12":
        queue.client.send_message(
            QueueUrl=queue.url,
            MessageBody=number,
            MessageGroupId=f"group-{number}",
            MessageDeduplicationId="shared",
        )
    assert queue.counts() == (2, 0)
    app, handled = app_with_idempotency(queue.transport())
    async with app:
        await until(lambda: queue.counts() == (0, 0))
    assert sorted(handled) == [1, 2]


@pytest.mark.parametrize("together", [True, False])
def test_in_lambda_an_id_is_a_duplicate_only_within_its_group(together):
    records = [fifo_record(n, group, "shared") for n, group in enumerate("aba")]
    assert handled_in_lambda([records] if together else [[each] for each in records]) == [0, 1]


def test_dead_letters_keep_their_ids_apart_by_group():
    headers = {ID_HEADER: "shared"}
    records = [fifo_record(n, group, f"{n}", headers=headers) for n, group in enumerate("aba")]
    assert handled_in_lambda([records]) == [0, 1]


def test_a_group_and_an_id_do_not_run_together():
    assert handled_in_lambda([[fifo_record(0, "a:b", "c"), fifo_record(1, "a", "b:c")]]) == [0, 1]


def store_that_completed(message_id):
    """With the key in the form that the first release stored."""
    store = MemoryStore()
    asyncio.run(store.complete_keys("orders", [f"{message_id}:0"], 3600))
    return store


def test_a_stored_key_counts_for_an_id_that_sqs_chose():
    record = fifo_record(1, "a", hashlib.sha256(b"1").hexdigest())
    assert handled_in_lambda([[record]], store=store_that_completed(record["messageId"])) == []


def test_a_stored_key_counts_for_the_id_of_an_envelope():
    envelope = json.dumps({"Type": "Notification", "MessageId": "from-sns", "Message": "1"})
    queue, store = SqsQueue("orders.fifo", "sns"), store_that_completed("from-sns")
    assert handled_in_lambda([[fifo_record(envelope, "a", "shared")]], queue, store) == []


def test_a_stored_key_counts_for_every_tenant_of_a_standard_queue():
    event = lambda_event("orders", [1, 2], key=str, headers={ID_HEADER: "mine"})
    store = store_that_completed("mine")
    assert handled_in_lambda([event["Records"]], SqsQueue("orders"), store) == []


def test_a_stored_key_that_names_no_group_skips_no_groups_message():
    record = fifo_record(1, "a", "shared", attempt=2)
    assert handled_in_lambda([[record]], store=store_that_completed("shared")) == [1]
