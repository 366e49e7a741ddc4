"""What the release stored opens whole, and work goes on from it. `data/scenario.py` stored it."""

import asyncio
import json
from unittest.mock import ANY

import pytest

from headrace.ports import Claim, JobCounts, JobState
from headrace.testing import FakeLambdaContext
from headrace_aws import DynamoDbStore
from headrace_memory import MemoryStore
from headrace_sql import SqlStore
from headrace_sqs import SqsQueue
from headrace_sqs.testing import handed_back, lambda_event

from .data import shop
from .data.shop import Handler, Note, Refund, until
from .history import recording

URGENT_HEADERS = {"tenant": "zoë", "trace": b"\x00\xff"}
BOUNCE = r"ValueError: no such mailbox: zo\xeb"

# State, number, id, body, headers, priority, deliveries, whether it is due, and error.
EMAILS = [
    ("archived", 1, "sent", b'{"text":"sent"}', {}, 0, 1, True, None),
    ("dead", 2, "bounced", b'{"text":"bounced"}', {"tenant": "b"}, 2, 1, True, BOUNCE),
    ("leased", 3, "running", b'{"text":"running"}', {}, 0, 1, True, None),
    ("scheduled", 4, "backing-off", b'{"text":"backing-off"}', {}, 0, 1, False, "rate limited"),
    ("waiting", 5, "retried", b'{"text":"retried"}', {}, 0, 1, True, "timed out"),
    ("leased", 6, "abandoned", b'{"text":"abandoned"}', {}, 0, 1, True, None),
    ("waiting", 7, "low", b'{"text":"low"}', {}, -1, 0, True, None),
    ("waiting", 8, "urgent", b'{"text":"urgent"}', URGENT_HEADERS, 7, 0, True, None),
    ("waiting", 9, "due", b'{"text":"due"}', {}, 3, 0, True, None),
    ("scheduled", 10, "later", b'{"text":"later"}', {}, 0, 0, False, None),
    ("waiting", 11, "tombstone", None, {}, 0, 0, True, None),
    ("waiting", 12, ANY, b'{"text":"unnamed"}', {}, 0, 0, True, None),
]

on_sql = pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)


@pytest.fixture(params=["sqlite", "postgres", "dynamodb"])
def store(request, release):  # `release` is named so that each test runs once for each
    kind = DynamoDbStore if request.param == "dynamodb" else SqlStore
    return kind(request.getfixturevalue(f"released_{request.param}"))


async def until_archived(store, queue, count):
    async def are_archived():
        return (await store.counts())[queue].archived >= count

    await until(are_archived)


@on_sql
async def test_every_job_opens_whole(store):
    def row(state, job):
        content = job.number, job.id, job.body, job.headers, job.priority
        return state, *content, job.deliveries, job.due_in == 0, job.error

    async with store:
        rows = [row(state, job) for state in JobState for job in await store.jobs("emails", state)]
        assert sorted(rows, key=lambda each: each[1]) == EMAILS
        assert await store.counts() == {
            "emails": JobCounts(waiting=6, scheduled=2, leased=2, archived=1, dead=1),
            "refunds": JobCounts(waiting=1),
        }


@on_sql
async def test_a_worker_drains_what_is_due_in_order(store):
    handler = Handler()
    async with store:
        async with shop.app_of(shop.email_channel(handler), transport=store.queue("emails")):
            await until_archived(store, "emails", 8)
        assert (await store.counts())["emails"] == JobCounts(
            scheduled=2, leased=1, archived=8, dead=1
        )
    handled = zip(handler.items, handler.messages, strict=True)
    assert [(item, each.id, each.attempt, each.headers) for item, each in handled] == [
        (Note("urgent"), "urgent", 1, URGENT_HEADERS),
        (Note("due"), "due", 1, {}),
        (Note("retried"), "retried", 2, {}),
        (Note("abandoned"), "abandoned", 2, {}),
        (None, "tombstone", 1, {}),
        (Note("unnamed"), ANY, 1, {}),
        (Note("low"), "low", 1, {}),
    ]


@on_sql
async def test_a_dead_job_is_requeued_and_handled(store):
    handler = Handler()
    async with store:
        assert await store.requeue("emails") == 1
        async with shop.app_of(shop.email_channel(handler), transport=store.queue("emails")):
            await until_archived(store, "emails", 9)
        assert await store.jobs("emails", "dead") == []
    message = handler.messages[handler.items.index(Note("bounced"))]
    assert (message.id, message.attempt, message.headers) == ("bounced", 1, {"tenant": "b"})


@on_sql
async def test_a_new_job_follows_the_old_and_a_pending_id_adds_none(store):
    emails = shop.email_channel(Handler())
    app = shop.app_of(emails, transport=store.queue("emails"))
    async with store, app.running(consume=False):
        for job_id in ("urgent", "later", "retried", "sent", "running", "new"):
            await app.writer(emails).write(Note("again"), id=job_id)
        added = await store.jobs("emails", "waiting", after=len(EMAILS))
    assert [job.id for job in added] == ["sent", "running", "new"]


@on_sql
async def test_a_tagged_and_compressed_job_is_decoded(store):
    handler = Handler()
    wiring = {"transport": store.queue("refunds"), "codec": shop.refund_codec()}
    async with store, shop.app_of(shop.refund_channel(handler), **wiring):
        await until_archived(store, "refunds", 1)
    assert handler.items == [Refund(250)]


async def test_every_idempotency_key_keeps_its_state(store):
    expected = {
        "paid:0": Claim.COMPLETED,
        "payé:0": Claim.COMPLETED,
        "by-text": Claim.COMPLETED,
        "held:0": Claim.HELD,
        "abandoned:0": Claim.GRANTED,
        "forgotten:0": Claim.GRANTED,
    }
    async with store:
        claims = await store.claim_keys("charges", list(expected), "a new worker", 60)
    assert dict(zip(expected, claims, strict=True)) == expected


@pytest.mark.parametrize(
    ("key", "written", "run"),
    [
        (
            None,
            ["paid", "payé", "abandoned", "forgotten", "new"],
            ["abandoned", "forgotten", "new"],
        ),
        (lambda note: note.text, ["by-text", "new"], ["new"]),
    ],
    ids=["the default key", "a key function"],
)
async def test_a_worker_skips_a_completed_key(store, key, written, run):
    handler, broker = Handler(), MemoryStore()
    app, writer = shop.charge_app(handler, store, broker.queue("charges"), key=key)
    async with broker, app:
        for text in written:
            await writer.write(Note(text), id=text)
        await until_archived(broker, "charges", len(written))
    assert handler.texts == run


async def test_lambda_skips_a_completed_key_and_hands_back_a_held_one(store):
    texts, handler = ["paid", "held", "new"], Handler()
    event = lambda_event("charges", map(Note, texts))
    for record, text in zip(event["Records"], texts, strict=True):
        record["messageId"] = text
    app, _ = shop.charge_app(handler, store, SqsQueue("charges"))
    try:
        response = await asyncio.to_thread(app.lambda_handler(), event, FakeLambdaContext())
    finally:
        await app.aclose()
    assert handler.texts == ["new"]
    assert handed_back(event, response) == [texts.index("held")]


async def test_every_lease_opens_whole(store, release):
    stream = json.loads(recording(release, "kinesis.json"))
    summary, (parent, left, right) = stream["summary"], stream["records"].values()
    scope = f"{summary['StreamARN']}@{int(summary['StreamCreationTimestamp'])}/billing"

    def handled(record, index=None):
        return {"version": 1, "handled": [record["SequenceNumber"], index]}

    async with store:
        leases = await store.list_leases(scope)
    assert {each.name: (bool(each.owner), json.loads(each.checkpoint)) for each in leases} == {
        "origin": (False, {"version": 1}),
        "shardId-000000000000": (False, {**handled(parent[0]), "finished": True}),
        "shardId-000000000001": (True, handled(left[1], index=0)),
        "shardId-000000000002": (True, handled(right[0])),
    }


@pytest.mark.parametrize(
    ("group", "left"),
    [
        # Its worker died within an aggregate, and still owns both shards.
        ("billing", ["packed-2", "packed-3", "left-2"]),
        # It began at "latest", and stopped before any record came.
        ("audit", ["packed-1", "packed-2", "packed-3", "left-2"]),
    ],
)
async def test_a_kinesis_group_resumes_from_its_checkpoints(store, released_stream, group, left):
    handler = Handler()

    async def is_at_the_end():
        return {"left-2", "right-2"} <= set(handler.texts)

    async with shop.click_app(handler, store, group, aws=released_stream):
        await until(is_at_the_end)
    assert handler.texts.count("right-2") == 1
    assert [text for text in handler.texts if text != "right-2"] == left
