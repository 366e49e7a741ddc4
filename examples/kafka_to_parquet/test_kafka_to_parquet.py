import json
import os
import runpy
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from confluent_kafka import Consumer, TopicPartition

from headrace_conformance.servers import child_process, schema_registry_server

HERE = Path(__file__).parent
QUICK_GROUP = {"session_timeout_ms": 2000, "heartbeat_interval_ms": 100, "fetch_max_wait_ms": 20}

# main.py, which says when it has made a file, and can die before it commits that.
WORKER = """
import os, signal, sys
from main import app

def link(*paths, link=os.link):
    link(*paths)
    os.write(2, b"made a file")
    if "die" in sys.argv:
        os.kill(os.getpid(), signal.SIGKILL)

os.link = link
app.run()
"""


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_demo_cuts_each_partition_into_files():
    output = subprocess.check_output([sys.executable, HERE / "demo.py"], text=True)
    files = [line.split() for line in output.splitlines() if line.endswith(" rows")]
    rows = [int(count) for _, count, _ in files]
    assert len({path.partition("/")[0] for path, _, _ in files}) == 4
    assert sum(rows) == 20_000
    assert max(rows) <= 64_000 // 24  # the least that a click takes


def test_no_row_is_lost_or_doubled_across_a_kill_and_rebalances(kafka, tmp_path):
    demo = runpy.run_path(HERE / "demo.py")
    with schema_registry_server() as registry, ExitStack() as stack:
        settings = demo["set_up"](kafka, registry, tmp_path)
        settings |= {"CONSUMER_OPTIONS": json.dumps(QUICK_GROUP), "FILE_SECONDS": "0.3"}
        ids = []

        def produce(count, fields="NEWER_FIELDS"):
            ids.extend(range(len(ids), len(ids) + count))
            demo["produce"](settings, ids[-count:], demo[fields])

        def start(*arguments, file_bytes):
            environment = os.environ | settings | {"FILE_BYTES": str(file_bytes)}
            command = [sys.executable, "-c", WORKER, *arguments]
            return stack.enter_context(
                child_process("A worker", command, env=environment, cwd=HERE)
            )

        produce(4000, "FIELDS")
        assert start("die", file_bytes=5000).process.wait(60) == -signal.SIGKILL
        assert list(tmp_path.glob("*/*.parquet"))
        # Other sizes, so that what comes again is cut differently.
        first = start(file_bytes=7000)
        until(lambda: "made a file" in first.output())
        second = start(file_bytes=9000)
        until(lambda: produce(100) or "made a file" in second.output())
        produce(2000)
        first.process.terminate()
        assert first.process.wait(60) == 0

        group = Consumer({"bootstrap.servers": kafka.bootstrap_servers, "group.id": "parquet"})
        stack.callback(group.close)
        partitions = [TopicPartition(settings["TOPIC"], number) for number in range(4)]
        until(lambda: sum(each.offset for each in group.committed(partitions, 30)) == len(ids))

    table = pq.read_table(tmp_path).sort_by("id")
    assert table["id"].to_pylist() == ids
    assert table["referrer"].to_pylist() == [None] * 4000 + ["mail"] * (len(ids) - 4000)


def test_a_worker_that_loses_a_race_writes_only_what_the_other_did_not(tmp_path, monkeypatch):
    lake = runpy.run_path(HERE / "lake.py")["Lake"]

    def link_too_late(*paths):
        monkeypatch.undo()
        lake(tmp_path).append("p", pa.table({"offset": [1, 3]}))
        os.link(*paths)

    monkeypatch.setattr(os, "link", link_too_late)
    ours = lake(tmp_path)
    for offsets in [0, 1, 2], [2, 3], [4, 3]:
        ours.append("p", pa.table({"offset": offsets}))
    files = sorted((tmp_path / "p").iterdir())
    assert [pq.read_table(path)["offset"].to_pylist() for path in files] == [[1, 3], [0, 2], [4]]


def test_no_row_is_doubled_once_an_old_file_is_removed(tmp_path):
    lake = runpy.run_path(HERE / "lake.py")["Lake"](tmp_path)
    for offsets in [0, 1], [2, 3]:
        lake.append("p", pa.table({"offset": offsets}))
    min((tmp_path / "p").iterdir()).unlink()
    lake.append("p", pa.table({"offset": [2, 3, 4]}))
    assert sorted(pq.read_table(tmp_path / "p")["offset"].to_pylist()) == [2, 3, 4]
