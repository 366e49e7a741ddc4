"""What one batch leaves behind never reaches another, and no other thread reaches the loop."""

import asyncio
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context

import pytest
from kit.apps import Letters, Probe
from kit.broker import Queue
from kit.hosts import as_worker, every_host, in_invocation, in_lambda, in_process

from headrace import (
    App,
    BatchContext,
    BlockingWriter,
    HeadraceError,
    InvocationError,
    Parallel,
    Retry,
    SendError,
    Writer,
    channel,
    producer_channel,
)
from headrace.ports import Failure

tenant = ContextVar("tenant", default="nobody")


class Tenants(list):
    """Handlers and factories that note the tenant that they find, and leave another set."""

    def swap(self):
        self.append(tenant.get())
        tenant.set("a customer")

    async def plain(self, batch: Sequence[int]):
        self.swap()

    async def after_waiting(self, batch: Sequence[int]):
        await asyncio.sleep(0)
        self.swap()

    async def with_context(self, batch: Sequence[int], context: BatchContext):
        self.swap()

    async def failing(self, batch: Sequence[int]):
        self.swap()
        raise ValueError

    def in_a_thread(self, batch: Sequence[int]):
        self.swap()

    def function(self):
        self.swap()

    async def generator(self):
        self.swap()
        yield


@every_host
@pytest.mark.parametrize(
    "handler", ["plain", "after_waiting", "with_context", "failing", "in_a_thread"]
)
def test_a_context_variable_that_a_handler_sets_reaches_no_later_batch(run, handler):
    seen = Tenants()
    run(App(), channel(getattr(seen, handler)), [1, 2, 3], dead_letter=Letters())
    assert seen == ["nobody"] * 3


@every_host
@pytest.mark.parametrize(
    ("factory", "threaded"), [("function", False), ("function", True), ("generator", False)]
)
def test_a_context_variable_that_a_factory_sets_reaches_only_its_own_batch(run, factory, threaded):
    by_factory, by_handler = Tenants(), []

    def in_a_thread(batch: Sequence[int], session: object):
        by_handler.append(tenant.get())

    async def on_the_loop(batch: Sequence[int], session: object):
        in_a_thread(batch, session)

    app = App()
    app.provide(object, getattr(by_factory, factory))
    run(app, channel(in_a_thread if threaded else on_the_loop), [1, 2, 3])
    assert (by_factory, by_handler) == (["nobody"] * 3, ["a customer"] * 3)


@pytest.mark.parametrize("run", [in_process, as_worker, in_invocation, in_lambda])
@pytest.mark.parametrize(
    ("handler", "options"),
    [
        ("plain", {"key": str}),
        ("plain", {"timeout": 30}),
        ("plain", {"batch_size": 3, "parallel": Parallel(1, 1)}),
        ("failing", {"batch_size": 3, "retry": Retry(3, 0)}),
    ],
    ids=["keyed", "timed", "chunks", "retries"],
)
def test_every_call_starts_from_the_context_that_the_app_was_started_in(run, handler, options):
    seen, context = Tenants(), copy_context()
    context.run(tenant.set, "the app")
    handle = channel(getattr(seen, handler))
    context.run(run, App(), handle, [1, 2, 3], dead_letter=Letters(), **options)
    assert seen == ["the app"] * 3


@every_host
def test_a_context_variable_that_a_dead_letter_function_sets_reaches_no_later_batch(run):
    seen = Tenants()
    run(App(), channel(seen.failing), [1, 2, 3], dead_letter=seen.after_waiting)
    assert seen == ["nobody"] * 6


def refuses_every_send():
    async def refuse(operation, _):
        return {0: Failure("refused")} if operation == "send" else None

    queue = Queue("results")
    queue.fault = refuse
    return queue


@every_host
@pytest.mark.parametrize("first_batch", ["returns", "waits", "fails"])
def test_a_failed_write_by_a_task_that_a_batch_left_behind_fails_no_later_batch(run, first_batch):
    second_runs, tasks = asyncio.Event(), []

    async def write_late(out):
        await second_runs.wait()
        assert out.try_write("late")

    @channel
    async def items(batch: Sequence[int], out: Writer[str]):
        if batch == [2]:
            second_runs.set()
            await tasks[0]
            return
        tasks.append(asyncio.create_task(write_late(out)))
        if first_batch == "waits":
            await asyncio.sleep(0)
        assert first_batch != "fails"

    app, letters = App(), Letters()
    app.add(producer_channel(str), transport=refuses_every_send())
    with pytest.raises((SendError, InvocationError), match="refused"):  # the host hears of it
        run(app, items, [1, 2], dead_letter=letters)
    assert letters.items == ([1] if first_batch == "fails" else [])
    assert app.stats(items).processed == 2 - len(letters)


@every_host
def test_a_failed_write_by_a_thread_that_a_batch_left_behind_fails_no_later_batch(run):
    second_runs, writes = threading.Event(), []

    @channel
    def items(batch: Sequence[int], out: BlockingWriter[str]):
        if batch == [1]:
            writes.append(pool.submit(lambda: second_runs.wait(30) and out.try_write("late")))
        else:
            second_runs.set()
            assert writes[0].result()

    app, letters = App(), Letters()
    app.add(producer_channel(str), transport=refuses_every_send())
    with (
        ThreadPoolExecutor(1) as pool,
        pytest.raises((SendError, InvocationError), match="refused"),
    ):
        run(app, items, [1, 2], dead_letter=letters)
    assert (letters, app.stats(items).processed) == ([], 2)


async def try_write(writer):
    writer.try_write("stray")


CALLS = {
    "write": lambda writer: writer.write("stray"),
    "write_with_id": lambda writer: writer.write("stray", id="x"),
    "write_many": lambda writer: writer.write_many(["stray"]),
    "try_write": try_write,
}


@every_host
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.filterwarnings("ignore:HR018")
def test_a_write_from_another_loop_is_refused_though_a_batch_is_being_filled(run, call):
    refusals = []

    @channel
    async def items(batch: Sequence[int], out: Writer[str]):
        await out.write("first")
        await out.write("second")
        try:
            await asyncio.to_thread(asyncio.run, CALLS[call](out))
        except HeadraceError as error:
            refusals.append(str(error))

    side = Probe(None, str, name="side", batch_size=10, flush_interval=60)
    run(side.app, items, [1])
    assert ["use a BlockingWriter" in text for text in refusals] == [True]
    assert side.handled == ["first", "second"]
