import asyncio
import os
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from headrace import ConfigurationError, TransportError
from headrace.ports import JobCounts, Outgoing
from headrace_sql import SqlStore, _sqlite


@contextmanager
def write_lock(url):
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


async def test_a_relative_path_is_fixed_when_the_store_is_made(tmp_path, monkeypatch, sql):
    monkeypatch.chdir(tmp_path)
    store = SqlStore("sqlite:///jobs.db")
    assert os.listdir(tmp_path) == []
    monkeypatch.chdir(tmp_path.parent)
    async with store:
        assert "jobs.db-wal" in os.listdir(tmp_path)
    assert os.listdir(tmp_path) == ["jobs.db"]  # so no connection is left open
    assert sql(f"sqlite:///{tmp_path}/jobs.db", "PRAGMA journal_mode") == [("wal",)]


def test_a_block_that_outlives_its_loop_leaves_no_connection(tmp_path, sqlite_url):
    store = SqlStore(sqlite_url)
    asyncio.run(store.__aenter__())
    assert "jobs.db-wal" in os.listdir(tmp_path)
    asyncio.run(store.__aexit__(None, None, None))
    assert os.listdir(tmp_path) == ["jobs.db"]


def test_the_next_loop_closes_what_a_closed_loop_left_open(tmp_path, sqlite_url):
    store = SqlStore(sqlite_url)
    asyncio.run(store.__aenter__())
    assert asyncio.run(store.counts()) == {}
    assert os.listdir(tmp_path) == ["jobs.db"]


async def test_a_missing_folder_is_named(tmp_path):
    store = SqlStore(f"sqlite:///{tmp_path}/missing/jobs.db")
    with pytest.raises(ConfigurationError, match=r"HR019.*missing/jobs.db.*folder"):
        await store.counts()
    (tmp_path / "missing").mkdir()
    assert await store.counts() == {}


async def test_a_file_that_is_no_database_is_left_alone(tmp_path, sqlite_url):
    (tmp_path / "jobs.db").write_text("notes " * 100)
    with pytest.raises(TransportError, match=r"jobs\.db: file is not a database") as caught:
        await SqlStore(sqlite_url).counts()
    assert not caught.value.retryable
    assert (tmp_path / "jobs.db").read_text() == "notes " * 100


async def test_a_file_that_stays_locked_fails_the_write(sqlite_url, monkeypatch):
    monkeypatch.setattr(_sqlite, "LOCK_TIMEOUT", 0.05)
    async with SqlStore(sqlite_url) as store:
        with write_lock(sqlite_url):
            with pytest.raises(TransportError, match=r"jobs\.db: database is locked") as caught:
                await store.put_jobs("q", [Outgoing(b"")])
            assert await SqlStore(sqlite_url).counts() == {}
        assert caught.value.retryable
        await store.put_jobs("q", [Outgoing(b"")])
        assert await store.counts() == {"q": JobCounts(waiting=1)}


async def test_waiting_for_the_lock_blocks_no_loop_and_shortens_no_lease(sqlite_url):
    async with SqlStore(sqlite_url) as store:
        await store.put_jobs("q", [Outgoing(b"")])
        with write_lock(sqlite_url):
            taking = asyncio.create_task(store.take_jobs("q", 1, 3600, 5))
            await asyncio.sleep(0.3)
            assert not taking.done()
            unlocked = asyncio.get_running_loop().time()
        assert len((await taking).deliveries) == 1
        lease_left = (await store.take_jobs("q", 1, 3600, 5)).retry_in
        assert lease_left + asyncio.get_running_loop().time() - unlocked > 3599.9


async def test_a_full_disk_fails_whole_batches_until_there_is_room(sqlite_url, monkeypatch):
    def connect_to_a_small_disk(*args, real=sqlite3.connect, **options):
        connection = real(*args, **options)
        connection.execute("PRAGMA max_page_count = 100")
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_to_a_small_disk)
    batch = [Outgoing(bytes(25_000))] * 10
    async with SqlStore(sqlite_url) as store:
        await store.put_jobs("q", batch)
        with pytest.raises(TransportError, match="disk is full; free some space") as caught:
            await store.put_jobs("q", batch)
        assert caught.value.retryable
        assert await store.purge("q", "waiting") == 10
        await store.put_jobs("q", batch)


WRITE_UNTIL_REFUSED = """
import asyncio, itertools, resource, sys
from headrace import TransportError
from headrace.ports import Outgoing
from headrace_sql import SqlStore

async def main():
    async with SqlStore(sys.argv[1]) as store:
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
        for accepted in itertools.count(step=10):
            try:
                await store.put_jobs("q", [Outgoing(bytes(5000))] * 10)
            except TransportError as error:
                return print(accepted, error)

asyncio.run(main())
"""


def test_a_commit_that_the_system_refuses_is_not_reported_accepted(sqlite_url, sql):
    output = subprocess.check_output([sys.executable, "-c", WRITE_UNTIL_REFUSED, sqlite_url])
    accepted, error = output.decode().split(maxsplit=1)
    assert "space" in error
    assert sql(sqlite_url, "SELECT count(*) FROM headrace_jobs") == [(int(accepted),)]
    assert int(accepted) > 0


@pytest.mark.parametrize("replaced", [False, True])
async def test_a_ping_tells_that_the_open_file_is_gone(tmp_path, sqlite_url, replaced):
    async with SqlStore(sqlite_url) as store:
        await store.ping()
        (tmp_path / "jobs.db").unlink()
        if replaced:
            (tmp_path / "jobs.db").touch()
        with pytest.raises(TransportError, match="deleted or replaced"):
            await store.ping()
