"""The function that Lambda calls, which runs its event loop only while it has work."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar, copy_context
from types import SimpleNamespace

import pytest
from kit.apps import Probe, fails_on, takes
from kit.broker import Queue, now

from headrace import (
    App,
    BlockingWriter,
    ChannelClosedError,
    CircuitBreaker,
    InvocationError,
    channel,
    producer_channel,
)
from headrace._hosts import aws_lambda
from headrace.ports import Failure
from headrace.testing import FakeLambdaContext
from headrace_conformance.clock import VirtualClockLoop


@pytest.fixture
def loop(monkeypatch):
    """Puts the process's loop on the virtual clock, and fails on any error that the loop logs."""
    loop, errors = VirtualClockLoop(), []
    loop.set_exception_handler(lambda _, context: errors.append(context))
    monkeypatch.setattr(aws_lambda, "_loop_of", lambda process: loop)
    yield loop
    left = asyncio.all_tasks(loop)
    loop.close()
    assert (errors, left) == ([], set())


def call(app, *items, timeout=30):
    """Gives the items that were not acknowledged."""
    context = SimpleNamespace(get_remaining_time_in_millis=lambda: timeout * 1000)
    response = app.lambda_handler()(Queue().put(*items).event(), context)
    return [items[int(name[1:])] for name in response["unacked"]]


@pytest.fixture(params=["cold", "warm"])
def fed(request, loop):
    """Makes a probe that takes events. A warm one has had an event, and so skips the start."""

    def make(behave=None, **options):
        probe = Probe(behave, transport=Queue(), **options)
        if request.param == "warm":
            assert call(probe.app) == []
        return probe

    return make


def sleeps_for_its_item(batch, context):
    return asyncio.sleep(batch[0])


def test_the_deadline_cancels_the_running_batch_and_lets_it_clean_up(fed, loop):
    cleaned = []

    async def behave(batch, context):
        try:
            await asyncio.sleep(batch[0])
        finally:
            await asyncio.sleep(0.25)
            cleaned.append((now(), context.cancelled))

    probe = fed(behave, safety_margin=2)
    assert call(probe.app, 1, 60, 2, timeout=10) == [60, 2]
    assert (cleaned, loop.time()) == ([(1.25, False), (8.25, True)], 8.25)


@pytest.mark.parametrize("timeout", [0, 0.4])
def test_an_event_that_comes_too_late_is_handed_back_at_once(loop, timeout):
    probe = Probe(transport=Queue())
    assert call(probe.app, 1) == []
    assert call(probe.app, 2, 3, timeout=timeout) == [2, 3]
    assert call(probe.app, 4) == []
    assert (probe.handled, loop.time()) == ([1, 4], 0)


def test_the_deadline_of_one_invocation_does_not_cut_the_next_short(fed, loop):
    probe = fed(sleeps_for_its_item)
    assert call(probe.app, 1, timeout=3) == []
    assert call(probe.app, 20) == []
    assert loop.time() == 21


@pytest.mark.parametrize("ending", ["returns", "raises", "writes"])
def test_a_stuck_handler_is_left_behind_and_its_end_does_not_touch_the_next_invocation(
    fed, loop, ending
):
    refused = []

    async def behave(batch, context):
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(batch[0])
        if context.cancelled:
            await asyncio.sleep(5)
            assert ending != "raises"
            if ending == "writes":
                try:
                    await side.writer.write("late")
                except ChannelClosedError:
                    refused.append(now())

    side = Probe(name="side")
    probe = fed(behave, app=side.app, safety_margin=2)
    assert (call(probe.app, 60, 1, timeout=10), loop.time()) == ([60, 1], 9)
    assert (call(probe.app, 20), loop.time()) == ([], 29)
    assert (probe.stats.processed, side.calls) == (1, [])
    assert refused == ([13] if ending == "writes" else [])


@pytest.mark.parametrize("how", ["write", "try_write"])
@pytest.mark.parametrize("where", ["in_process", "broker"])
def test_what_a_handler_writes_is_through_before_each_response(fed, loop, where, how):
    async def behave(batch, context):
        if how == "write":
            await side.writer.write(batch[0])
        else:
            assert side.writer.try_write(batch[0])

    target = Queue("target", latency=1)
    if where == "broker":
        side = Probe(name="side", producer=target)
    else:
        side = Probe(takes(1), name="side", batch_size=10, flush_interval=60)
    probe = fed(behave, app=side.app)
    for count in (1, 2, 3):
        assert call(probe.app, count) == []
        assert (target.items if where == "broker" else side.handled) == [1, 2, 3][:count]
    assert len(target.called("open_sender")) == (where == "broker")


def test_a_chain_of_in_process_writes_is_followed_to_its_end(fed, loop):
    async def count_down(batch, context):
        await asyncio.sleep(1)
        if batch[0]:
            await side.writer.write(batch[0] - 1)

    side = Probe(count_down, name="side")
    probe = fed(lambda batch, _: side.writer.write(batch[0]), app=side.app)
    assert (call(probe.app, 2), side.handled, loop.time()) == ([], [2, 1, 0], 3)


@pytest.mark.parametrize("trouble", [fails_on(60), sleeps_for_its_item], ids=["fails", "hangs"])
def test_after_a_written_item_was_not_handled_the_next_invocation_starts_afresh(fed, trouble):
    side = Probe(trouble, name="side")
    probe = fed(lambda batch, _: side.writer.write(batch[0]), app=side.app)
    with pytest.raises(InvocationError, match=r"nothing is acknowledged.*'side'"):
        call(probe.app, 60)
    assert (call(probe.app, 1), side.handled) == ([], [1])


@pytest.mark.parametrize("trouble", ["refuses", "hangs"])
def test_after_a_send_went_wrong_the_next_invocation_sends_only_its_own_items(fed, trouble):
    async def spoil_the_first_send(operation, _):
        if operation == "send" and len(target.called("send")) == 1:
            await asyncio.sleep(60 * (trouble == "hangs"))
            return {0: Failure("refused")}
        return None

    target = Queue("target")
    target.fault = spoil_the_first_send
    side = Probe(name="side", producer=target)
    probe = fed(lambda batch, _: side.writer.try_write(batch[0]), app=side.app)
    if trouble == "refuses":
        assert call(probe.app, 1) == [1]
    else:
        with pytest.raises(InvocationError, match="no broker confirmed 1 item"):
            call(probe.app, 1)
    assert (call(probe.app, 2), target.items) == ([], [2])


def test_a_def_handler_writes_from_its_thread_in_cold_and_warm_invocations():
    @channel
    def items(batch: Sequence[int], out: BlockingWriter[str]):
        out.write(str(batch[0]))

    app, target = App(), Queue("target")
    app.add(items, transport=Queue())
    app.add(producer_channel(str), transport=target)
    assert [call(app, item) for item in (1, 2)] == [[], []]
    assert [message.body for message in target.messages] == [b"1", b"2"]


@pytest.mark.parametrize("waits", [False, True])
@pytest.mark.parametrize("error", [ValueError, asyncio.CancelledError, SystemExit])
def test_after_a_handler_raised_the_next_invocation_runs_in_full(fed, loop, error, waits):
    async def behave(batch, context):
        if waits or batch != [1]:
            await asyncio.sleep(1)
        if batch == [1]:
            raise error

    probe = fed(behave)
    if error is SystemExit:
        with pytest.raises(SystemExit):
            call(probe.app, 1)
    else:
        assert call(probe.app, 1) == [1]
    assert (call(probe.app, 2, 3), probe.handled) == ([], [2, 3])


def test_after_an_event_that_nothing_takes_the_next_invocation_runs(fed):
    probe = fed(takes(1))
    with pytest.raises(InvocationError, match="no channel takes"):
        probe.app.lambda_handler()({}, FakeLambdaContext())
    assert (call(probe.app, 1), probe.handled) == ([], [1])


@pytest.mark.parametrize(("trouble", "error"), [("fails", OSError), ("hangs", InvocationError)])
def test_an_app_scoped_value_that_could_not_be_made_is_tried_again(loop, trouble, error):
    tries = []

    async def connect():
        tries.append(now())
        if len(tries) == 1:
            await asyncio.sleep(60 * (trouble == "hangs"))
            raise OSError

    @channel
    async def items(batch: Sequence[int], connection: object):
        await asyncio.sleep(1)

    app = App()
    app.provide(object, connect, scope="app")
    app.add(items, transport=Queue())
    with pytest.raises(error):
        call(app, 1)
    assert (call(app, 2), call(app, 3), len(tries)) == ([], [], 2)


def test_a_breaker_tells_before_the_response_and_stays_open_until_it_has_cooled(fed, loop):
    told = []

    async def on_open():
        await asyncio.sleep(1)
        told.append(now())

    probe = fed(fails_on(1), breaker=CircuitBreaker(1, cooldown=60, on_open=on_open))
    assert (call(probe.app, 1, 2), told) == ([1, 2], [1])
    assert (call(probe.app, 3), loop.time()) == ([3], 1)
    loop.run_until_complete(asyncio.sleep(60))
    assert (call(probe.app, 4, 5), probe.handled) == ([], [4, 5])


def test_a_handler_runs_in_a_task_on_the_loop_before_and_after_it_waits(fed, loop):
    seen = []

    async def behave(batch, context):
        for _ in range(2):
            seen.append((asyncio.get_running_loop(), asyncio.current_task()))
            await asyncio.sleep(1)

    assert call(fed(behave).app, 1) == []
    assert seen == [(loop, seen[0][1])] * 2
    assert isinstance(seen[0][1], asyncio.Task)


def test_a_handlers_own_timeout_fails_only_the_batch_that_ran_past_it(fed, loop):
    async def behave(batch, context):
        async with asyncio.timeout(3):
            await asyncio.sleep(batch[0])

    assert (call(fed(behave).app, 1, 5, 2, 6, 1), loop.time()) == ([5, 6], 10)


def test_a_handlers_own_timeout_does_not_hide_the_deadline(fed, loop):
    async def behave(batch, context):
        with suppress(TimeoutError):
            async with asyncio.timeout(50):
                await asyncio.sleep(60)

    assert (call(fed(behave).app, 1, timeout=10), loop.time()) == ([1], 9.5)


def test_a_task_group_in_a_handler_fails_only_its_own_batch(fed):
    async def divide(item):
        await asyncio.sleep(1)
        return 1 / item

    async def behave(batch, context):
        async with asyncio.TaskGroup() as group:
            group.create_task(divide(batch[0]))
            group.create_task(divide(1))

    assert call(fed(behave).app, 1, 0, 2) == [0]


def test_a_task_that_a_handler_leaves_is_not_waited_for_and_goes_on_in_the_next_invocation(
    fed, loop
):
    tasks = []

    async def behave(batch, context):
        if tasks:
            await asyncio.sleep(10)
        else:
            tasks.append(asyncio.create_task(asyncio.sleep(5, "done")))

    probe = fed(behave)
    assert (call(probe.app, 1), loop.time(), tasks[0].done()) == ([], 0, False)
    assert (call(probe.app, 2), loop.time(), tasks[0].result()) == ([], 10, "done")


def test_each_invocation_sees_its_callers_context_and_changes_nothing_in_it(fed):
    request, seen = ContextVar("request"), []

    def behave(batch, context):
        seen.append(request.get())
        request.set("the handler's")

    def invoke(name):
        request.set(name)
        call(probe.app, 1, 2)
        return request.get()

    probe = fed(behave)
    assert [copy_context().run(invoke, name) for name in "ab"] == ["a", "b"]
    assert seen == ["a", "a", "b", "b"]


def test_a_handler_that_is_cancelled_at_the_cutoff_unwinds_before_the_function_returns(fed):
    unwound = []

    async def hangs(batch, context):
        try:
            await asyncio.sleep(60)
        finally:
            unwound.append(batch[0])

    side = Probe(hangs, name="side")
    probe = fed(lambda batch, context: side.writer.write(7), app=side.app)
    with pytest.raises(InvocationError, match="not handled in time"):
        call(probe.app, 1)
    assert unwound == [7]


def test_a_task_that_a_handler_starts_begins_in_the_same_invocation(fed):
    tasks = []
    probe = fed(lambda batch, context: tasks.append(asyncio.create_task(asyncio.sleep(0))))
    assert call(probe.app, 1) == []
    assert [task.done() for task in tasks] == [True]
