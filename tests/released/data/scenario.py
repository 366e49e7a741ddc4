"""Run the shop against real servers, and dump its stores while workers still hold keys and shards.

`record.py` runs this with a commit's packages on the path.
"""

import asyncio
import hashlib
import os
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from msgspec import json

from headrace.ports import Release
from headrace_aws import DynamoDbStore
from headrace_conformance.servers import localstack_server, postgres_process
from headrace_memory import MemoryStore
from headrace_sql import SqlStore

from . import dumps, shop
from .shop import FOREVER, STREAM, Handler, Note, Refund
from .stream import dump_stream

MOMENT = 0.01


async def store_jobs(store):
    async def send(batch, context):
        if Note("bounced") in batch:
            raise ValueError("no such mailbox: zoë")

    async def are_settled():
        counts = (await store.counts())["emails"]
        return (counts.archived, counts.dead) == (1, 1)

    emails, refunds = shop.email_channel(send), shop.refund_channel(Handler())
    app = shop.app_of(emails, transport=store.queue("emails", max_deliveries=1))
    app.add(refunds, transport=store.queue("refunds"), codec=shop.refund_codec())

    async def write(text, **options):
        await app.writer(emails).write(Note(text), id=text, **options)

    async def take(lease):
        [delivery] = (await store.take_jobs("emails", 1, lease, 5)).deliveries
        return delivery.receipt

    async with app:
        await write("sent")
        await write("bounced", headers={"tenant": "b"}, priority=2)
        await shop.until(are_settled)

    async with app.running(consume=False):
        await write("running")
        await take(FOREVER)
        await write("backing-off")
        await store.release_jobs("emails", [Release(await take(60), FOREVER, "rate limited")], 5)
        await write("retried")
        retried = await take(60)
        await write("abandoned")
        await take(MOMENT)  # the last take, since another would reclaim this job
        await store.release_jobs("emails", [Release(retried, 0, "timed out")], 5)
        await write("low", priority=-1)
        await write("urgent", priority=7, headers={"tenant": "zoë", "trace": b"\x00\xff"})
        await write("due", delay=MOMENT, priority=3)
        await write("later", delay=FOREVER)
        await app.writer(emails).write(None, id="tombstone")
        await app.writer(emails).write(Note("unnamed"))
        await app.writer(refunds).write(Refund(250), id="refund")


async def store_keys(store, running):
    async def charge(*texts, **options):
        handler = Handler()
        app, writer = shop.charge_app(handler, store, MemoryStore().queue("charges"), **options)
        async with app:
            for text in texts:
                await writer.write(Note(text), id=text)
            await handler.wait_for(len(texts))

    await charge("paid", "payé")
    await charge("by-text", key=lambda note: note.text)
    await charge("forgotten", seconds=MOMENT)
    await store.claim_keys("charges", ["abandoned:0"], "a dead worker", MOMENT)

    stuck = Handler(stuck_on="held")
    app, writer = shop.charge_app(stuck, store, MemoryStore().queue("charges"))
    await running.enter_async_context(app)
    running.callback(stuck.freed.set)
    await writer.write(Note("held"), id="held")
    await stuck.wait_for(1)


def aggregate(*texts):
    """One record that holds several, as the Kinesis Producer Library packs them."""

    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    first_key = b"\x08\x00"
    records = [field(3, first_key + field(3, json.encode(Note(text)))) for text in texts]
    message = field(1, b"key") + b"".join(records)
    return b"\xf3\x89\x9a\xc2" + message + hashlib.md5(message).digest()


async def store_leases(stores, kinesis, running):
    left, right = "0", str(2**128 - 1)

    def put(hash_key, data):
        body = data if isinstance(data, bytes) else json.encode(Note(data))
        kinesis.put_record(
            StreamName=STREAM, PartitionKey="key", ExplicitHashKey=hash_key, Data=body
        )

    def change(call, **parameters):
        call(StreamName=STREAM, **parameters)
        kinesis.get_waiter("stream_exists").wait(StreamName=STREAM, WaiterConfig={"Delay": 0.1})

    change(kinesis.create_stream, ShardCount=1)
    put(left, "parent")
    change(kinesis.split_shard, ShardToSplit="shardId-000000000000", NewStartingHashKey=str(2**127))
    put(left, "left-1")
    put(right, "right-1")
    await asyncio.sleep(2)  # "latest" is rounded down to a second

    # The group "audit" begins here, handles nothing, and stops in order.
    for store in stores:
        async with shop.click_app(Handler(), store, "audit", start="latest"):
            await asyncio.sleep(3)

    # The group "billing" is still running at the dump, in the middle of an aggregate.
    handlers = [Handler(stuck_on="packed-2") for _ in stores]
    for handler, store in zip(handlers, stores, strict=True):
        await running.enter_async_context(shop.click_app(handler, store, "billing"))
        running.callback(handler.freed.set)
        await handler.wait_for(3)
    put(left, aggregate("packed-1", "packed-2", "packed-3"))
    for handler in handlers:
        await handler.wait_for(5)
    put(left, "left-2")
    put(right, "right-2")
    await asyncio.sleep(3)  # for the checkpoints to be saved


async def record(folder, sqlite_path, postgres_url, localstack):
    dynamodb, kinesis = localstack.client("dynamodb"), localstack.client("kinesis")
    dumps.create_table(dynamodb, "shop")
    job_stores = [SqlStore(f"sqlite:///{sqlite_path}"), SqlStore(postgres_url)]
    stores = [*job_stores, DynamoDbStore("shop")]
    async with AsyncExitStack() as running:
        for store in stores:
            await running.enter_async_context(store)
            await store_keys(store, running)
        for store in job_stores:
            await store_jobs(store)
        await store_leases(stores, kinesis, running)
        texts = {
            "sqlite.sql": dumps.dump_sqlite(sqlite_path),
            "postgres.sql": dumps.dump_postgres(postgres_url),
            "dynamodb.jsonl": dumps.dump_dynamodb(dynamodb, "shop"),
            "kinesis.json": dump_stream(kinesis, STREAM),
        }
    for name, text in texts.items():
        (folder / name).write_text(text, "utf-8")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as scratch,
        postgres_process() as postgres,
        localstack_server() as localstack,
    ):
        os.environ["AWS_ENDPOINT_URL"] = localstack.endpoint
        asyncio.run(record(Path(sys.argv[1]), Path(scratch, "shop.db"), postgres.url, localstack))
