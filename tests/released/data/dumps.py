"""Each store's contents to text, and back."""

import asyncio
import json
import re
import sqlite3
import subprocess
from contextlib import closing

import asyncpg


def dump_sqlite(path):
    with closing(sqlite3.connect(path)) as database:
        [(mode,)] = database.execute("PRAGMA journal_mode")
        return "\n".join([f"PRAGMA journal_mode = {mode};", *database.iterdump(), ""])


def restore_sqlite(path, text):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(text)


def dump_postgres(url):
    """Without the schema's name and the session's settings, so that it fits any schema."""
    command = ["pg_dump", "--column-inserts", "--no-owner", "--no-privileges", url]
    lines = subprocess.check_output(command, text=True).splitlines(keepends=True)
    noise = re.compile(r"\n|--|\\|SET |SELECT pg_catalog\.set_config")
    return "".join(line.replace("public.", "") for line in lines if not noise.match(line))


def run_in_postgres(url, text):
    async def run():
        connection = await asyncpg.connect(url)
        try:
            await connection.execute(text)
        finally:
            await connection.close()

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:  # leaves the test's loop
        runner.run(run())


def create_table(dynamodb, table):
    keys = {"pk": "HASH", "sk": "RANGE"}
    dynamodb.create_table(
        TableName=table,
        AttributeDefinitions=[{"AttributeName": key, "AttributeType": "S"} for key in keys],
        KeySchema=[{"AttributeName": key, "KeyType": role} for key, role in keys.items()],
        BillingMode="PAY_PER_REQUEST",
    )


def dump_dynamodb(dynamodb, table):
    items = dynamodb.scan(TableName=table, ConsistentRead=True)["Items"]
    return "".join(sorted(json.dumps(item) + "\n" for item in items))


def restore_dynamodb(dynamodb, table, text):
    create_table(dynamodb, table)
    for line in text.splitlines():
        dynamodb.put_item(TableName=table, Item=json.loads(line))
