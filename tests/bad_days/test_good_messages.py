"""A message is given up only for its own failure."""

import sqlite3
import time
from contextlib import closing

import pytest


@pytest.mark.parametrize("server", ["sqlite", "postgres"])
def test_a_job_that_ends_its_workers_dies_alone(make_queue, processes):
    queue, jobs, fatal = make_queue(lease=2), set(range(200)), 102
    queue.send(sorted(jobs), int)
    for _ in range(2):
        processes.start("crashing", queue, fatal, supervised=True)

    processes.until(lambda: queue.unsettled() == 0, timeout=120)

    assert queue.dead() == [b"%d" % fatal]
    assert set(processes.noted("handled")) == jobs - {fatal}


@pytest.mark.parametrize("server", ["sqs"])
def test_a_message_that_ends_its_worker_runs_alone_at_last_and_none_is_lost(make_queue, processes):
    """SQS cannot refund a receive, so bad luck can still use up a good message's deliveries."""
    queue, jobs, fatal = make_queue(lease=2, max_deliveries=4), set(range(5)), 2
    queue.send(sorted(jobs), int)
    processes.start("crashing", queue, fatal, supervised=True)

    processes.until(lambda: queue.unsettled() == 0, timeout=120)

    dead, crashed = set(map(int, queue.dead())), processes.noted("crashed")
    assert len(crashed[0]) > 1
    assert crashed[-1] == [fatal]
    assert fatal in dead
    assert dead | set(processes.noted("handled")) == jobs


def test_an_outage_of_the_handlers_database_shows_and_kills_no_job(make_queue, processes, tmp_path):
    # With two deliveries, a worker at full speed would kill a job after one second.
    queue, jobs = make_queue(max_deliveries=2), set(range(100))
    queue.send(sorted(jobs), int)
    away, in_place = tmp_path / "away.db", tmp_path / "handler.db"
    run_sql(away, "CREATE TABLE jobs (number)")
    worker = processes.start("inserting", queue, in_place)

    processes.until(lambda: processes.health() == {"state": "failing", "error": "OperationalError"})
    time.sleep(2.5)  # the length of the outage
    away.rename(in_place)
    processes.until(lambda: queue.unsettled() == 0)

    assert queue.dead() == []
    assert {number for (number,) in run_sql(in_place, "SELECT * FROM jobs")} == jobs
    processes.until(lambda: processes.health()["state"] == "running")
    assert worker.stop() == 0


@pytest.mark.parametrize("server", ["sqs"])
def test_only_the_bad_first_message_of_a_fifo_group_is_given_up(make_queue, processes):
    queue, followers = make_queue(max_deliveries=4, fifo=True), list("12345")
    worker = processes.start("steps", queue)
    # Only a worker that knows its handler to be quick fetches a whole group at once.
    queue.send(["warm"], str, key=lambda step: "other")
    processes.until(lambda: processes.noted("handled"))

    queue.send(["bad", *followers], str, key=lambda step: "group")
    processes.until(lambda: queue.unsettled() == 0, timeout=120)

    assert queue.dead() == [b"bad"]
    assert processes.noted("failed") == ["bad"] * 4
    assert processes.noted("handled") == ["warm", *followers]
    assert worker.stop() == 0


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(statement).fetchall()
