"""Dead letters in SQS queues, on LocalStack."""

import asyncio
import json
from collections.abc import Sequence

import pytest

from headrace import App, Backoff, BatchContext, UnsupportedError, channel
from headrace.operations import Operations, Selection

ALL = Selection()


def app_of(transport, seen=None, **options):
    @channel
    async def numbers(batch: Sequence[int], context: BatchContext):
        seen.extend(zip(batch, context.messages, strict=True))
        raise ValueError("not today")

    app = App()
    app.add(numbers, transport=transport, redelivery=Backoff(first=0.01), **options)
    return app, app.writer(numbers)


def feeding(dead):
    target = f"arn:aws:sqs:us-east-1:000000000000:{dead.name}"
    return {"RedrivePolicy": json.dumps({"deadLetterTargetArn": target, "maxReceiveCount": 1})}


@pytest.mark.parametrize("fifo", [False, True], ids=["standard", "fifo"])
async def test_what_a_redrive_policy_moved_goes_back_as_it_was(make_queue, proxy, until, fifo):
    dead = make_queue(fifo=fifo)
    queue, seen = make_queue(fifo=fifo, **feeding(dead)), []
    app, writer = app_of(queue.transport(), seen)
    async with app:
        await writer.write(7, id="order-7", key="customer", headers={"tenant": "acme"})
        await until(lambda: dead.counts() == (1, 0))
    async with Operations(app) as operations:
        before = len(proxy.requests("ReceiveMessage"))
        status = (await operations.status()).channels["numbers"]
        assert (status.waiting, status.dead, status.oldest_seconds) == (0, 1, None)
        [place] = await operations.places("numbers")
        assert len(proxy.requests("ReceiveMessage")) == before
        assert [each.id for each in await place.find()] == ["order-7"]
        assert (await place.redrive(ALL, user="ops")).done == 1
    assert (dead.counts(), queue.counts()) == ((0, 0), (1, 0))
    async with app:
        await until(lambda: len(seen) == 2)
    first, again = ((item, e.id, e.key, e.headers) for item, e in seen[:2])
    assert first == again == (7, "order-7", "customer", {"tenant": "acme"})


async def test_a_letter_stays_if_its_write_fails(make_queue, proxy):
    dead = make_queue()
    dead.send([1, 2, 3])
    app, _ = app_of((queue := make_queue()).transport(), dead_letter=dead.transport())
    proxy.fail_entries("SendMessageBatch", [0], "InvalidMessageContents", sender_fault=True)
    async with Operations(app) as operations:
        [place] = await operations.places("numbers")
        progress = await place.redrive(ALL, user="ops")
    assert (progress.done, progress.failed) == (2, 1)
    left, sent = dead.drain(), queue.drain()
    assert (len(left), sorted(each["Body"] for each in left + sent)) == (1, ["1", "2", "3"])


async def test_a_purge_goes_past_what_it_leaves(make_queue):
    dead = make_queue()
    dead.send([*range(24), "unwanted"])  # a word, since a random id may hold any short number
    app, _ = app_of(make_queue().transport(), dead_letter=dead.transport())
    async with Operations(app) as operations:
        [place] = await operations.places("numbers")
        assert (await place.purge(Selection(text="unwanted"), user="ops")).done == 1
    assert await asyncio.to_thread(dead.counts) == (24, 0)


async def test_a_queue_that_the_app_consumes_is_never_sampled(make_queue, proxy):
    @channel
    async def retries(batch: Sequence[int]): ...

    dead = make_queue()
    app, _ = app_of(make_queue(**feeding(dead)).transport())
    app.add(retries, transport=dead.transport())
    async with Operations(app) as operations:
        [place] = await operations.places("numbers")
        with pytest.raises(UnsupportedError, match="'retries' consumes it"):
            await place.find()
    assert not proxy.requests("ReceiveMessage")


async def test_a_letter_that_could_not_be_deleted_is_reported(make_queue, proxy):
    dead = make_queue()
    dead.send([1])
    app, _ = app_of(make_queue().transport(), dead_letter=dead.transport())
    proxy.fail_entries("DeleteMessageBatch", [0], "InternalError")
    async with Operations(app) as operations:
        [place] = await operations.places("numbers")
        progress = await place.redrive(ALL, user="ops")
    assert (progress.done, progress.failed) == (0, 1)
    assert "could not be deleted" in progress.reasons[0]


@pytest.mark.parametrize("fifo", [False, True], ids=["standard", "fifo"])
async def test_a_sample_says_if_it_may_be_short_and_counts_no_attempt(make_queue, fifo):
    dead = make_queue(fifo=fifo)
    dead.send(range(25))
    app, _ = app_of(make_queue().transport(), dead_letter=dead.transport())
    async with Operations(app) as operations:
        [place] = await operations.places("numbers")
        await place.find()
        found = await place.find()
    assert (len(found), place.may_hold_more) == ((10, True) if fifo else (25, False))
    assert {each.attempts for each in found} == {None}
