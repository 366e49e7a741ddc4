import multiprocessing
import os
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import wait
from multiprocessing.context import SpawnProcess
from typing import TextIO

import pytest
from kit.apps import Letters
from kit.broker import Queue
from kit.in_processes import Declined, awkward, note_process, open_journal

from headrace import App, BatchContext, ConfigurationError, HeadraceWarning, Parallel, channel
from headrace.testing import FakeLambdaContext


def make_app(folder, executor="process", **options):
    app = App()
    app.provide(str, lambda: str(folder), scope="app")
    app.provide(TextIO, open_journal)
    app.add(note_process, parallel=Parallel(2, 2, executor), **options)
    return app


def journals(folder):
    return {int(path.name): path.read_text().split() for path in folder.iterdir()}


@pytest.mark.parametrize("own_pool", [False, True])
async def test_a_pool_process_that_dies_fails_its_batch_and_not_the_worker(tmp_path, own_pool):
    letters = Letters()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        app = make_app(tmp_path, pool if own_pool else "process", dead_letter=letters)
        async with app:
            await app.writer(note_process).write_many(["a", "b", "die", "c", "raise", "d", "e"])
    assert [type(letter.error).__name__ for letter in letters[::2]] == [
        "BrokenProcessPool",
        "KeyError",
    ]
    assert sorted(item for each in journals(tmp_path).values() for item in each) == ["a", "b", "e"]
    assert os.getpid() not in journals(tmp_path)


async def test_the_pool_that_replaces_a_broken_one_keeps_max_tasks_per_child(tmp_path):
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        app = make_app(tmp_path, pool, batch_size=1)
        async with app:
            await app.writer(note_process).write_many(["die", "a", "b"])
    assert sorted(filter(None, journals(tmp_path).values())) == [["a"], ["b"]]


async def test_a_signal_to_the_whole_service_lets_the_chunks_finish(tmp_path):
    app = make_app(tmp_path)
    async with app:
        await app.writer(note_process).write("signal")
    assert list(journals(tmp_path).values()) == [["signal"]]


async def test_what_cannot_be_unpickled_fails_alone_with_its_own_text():
    app, letters = App(), Letters()
    app.add(awkward, parallel=Parallel(1, 1, "process"), dead_letter=letters)
    bad = ["two arguments", "prefixed", "locked", "local", Declined("an item", "unreadable")]
    async with app:
        await app.writer(awkward).write_many(item for each in bad for item in (each, "good"))
    assert letters.items == bad
    *raised, unreadable = [letter.error for letter in letters]
    assert [(type(error).__name__, str(error)) for error in raised] == [
        ("Declined", "visa was declined: expired"),
        ("Prefixed", "declined: expired"),
        ("Locked", "it holds a lock"),
        ("HeadraceError", "Local: no module has it"),
    ]
    assert raised[0].reason == "expired"
    assert all("in awkward" in str(error.__cause__) for error in raised)
    assert "Declined.__init__() missing" in str(unreadable)
    assert app.stats(awkward).processed == 5


async def test_a_pool_process_can_end_a_child_that_it_forked():
    app = App()
    app.add(awkward, parallel=Parallel(executor="process"))
    async with app:
        await app.writer(awkward).write("fork")
    assert app.stats(awkward).processed == 1


def test_in_lambda_the_chunks_run_in_threads(tmp_path):
    queue = Queue().put(b"a")
    handler = make_app(tmp_path, transport=queue).lambda_handler()
    with pytest.warns(HeadraceWarning, match="HR011.*threads"):
        assert handler(queue.event(), FakeLambdaContext()) == {"unacked": []}
    assert journals(tmp_path) == {os.getpid(): ["a"]}


async def on_the_loop(batch: Sequence[int]): ...
def with_context(batch: Sequence[int], context: BatchContext): ...
def with_a_lock(batch: Sequence[int], locks: list): ...


async def test_hr011_what_cannot_cross_to_a_process():
    def nested(batch: Sequence[int]): ...

    cases = {on_the_loop: "async", with_context: "'context'", with_a_lock: "'locks'", nested: "top"}
    for handler, text in cases.items():
        app = App()
        app.provide(list, lambda: [threading.Lock()], scope="app")
        app.add(channel(handler), parallel=Parallel(executor="process"))
        with pytest.raises(ConfigurationError, match=rf"HR011.*{text}.*\.py:\d+"):
            async with app:
                pass


@pytest.mark.skipif(
    sys.version_info < (3, 11, 6), reason="such a pool cannot break while it starts a process"
)
async def test_a_process_that_was_starting_as_its_pool_broke_is_ended(tmp_path, monkeypatch):
    started, start, others = [], SpawnProcess.start, set(threading.enumerate())

    def break_the_pool_as_the_second_starts(process):
        start(process)
        started.append(process)
        if len(started) == 2:
            started[0].kill()
            for thread in set(threading.enumerate()) - others:
                thread.join(timeout=2)  # the pool's own, which ends the processes that it knows

    monkeypatch.setattr(SpawnProcess, "start", break_the_pool_as_the_second_starts)
    app = make_app(tmp_path, batch_size=4)
    async with app:
        await app.writer(note_process).write_many("abcd")
    try:
        assert app.stats(note_process).failed == 4
        assert wait([started[1].sentinel], timeout=10)
    finally:
        started[1].kill()
