"""Nothing hangs in silence: after a fork, at the program's end, or in a handler's own child."""

import signal

import pytest

on_sqlite = pytest.mark.parametrize("server", ["sqlite"])

OUTCOMES = {
    "leave_a_busy_pool": 1,
    "terminate_at_once": [-signal.SIGTERM],
    "write_in_a_child": True,
    "exit_in_a_child": 3,
}


def test_a_forked_child_is_refused_and_its_parent_drains_at_the_end(queue, processes):
    assert processes.start("web", queue, "fork").wait() == 0

    refusals = processes.noted("refused")
    assert len(refusals) == 4
    assert all("was forked while the app was running" in each for each in refusals)
    assert (processes.noted("health"), processes.noted("child")) == (["stopped"], [0])
    assert queue.unsettled() == 6


@on_sqlite
def test_an_idle_thread_pool_does_not_keep_the_end_from_draining(queue, processes):
    web = processes.start("web", queue, "end")
    assert (web.wait(), web.output().strip(), queue.unsettled()) == (0, "", 5)


@on_sqlite
def test_the_app_serves_a_thread_that_outlives_the_main_one_and_then_ends(queue, processes):
    assert processes.start("web", queue, "end_before_a_thread").wait() == 0
    assert (processes.noted("late"), queue.unsettled()) == ([5], 5)


@pytest.mark.parametrize(
    ("server", "handler"),
    [*((each, "in_a_thread") for each in ("sqlite", "postgres", "sqs")), ("sqlite", "on_the_loop")],
)
def test_a_handlers_children_end_and_leave_the_worker_unharmed(queue, processes, handler):
    queue.send(OUTCOMES, str)
    worker = processes.start("forking", queue, handler)

    processes.until(lambda: queue.unsettled() == 0)

    expected = [OUTCOMES]
    if handler == "on_the_loop":  # asyncio may fail in the child before that can exit
        expected.append(OUTCOMES | {"exit_in_a_child": 1})
    assert len(processes.noted("done")) == len(OUTCOMES)
    assert dict(processes.noted("done")) in expected
    assert (worker.status, worker.stop()) == (None, 0)
