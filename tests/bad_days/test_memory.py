"""Memory is bounded in bytes."""

import sys

import pytest

MIB = 2**20


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak of memory from /proc")
@pytest.mark.parametrize(
    ("server", "count", "capacity_bytes", "most_growth"),
    [
        pytest.param("sqlite", 400, [], 256 * MIB, id="sqlite"),
        pytest.param("postgres", 400, [], 256 * MIB, id="postgres"),
        # LocalStack is too slow for a backlog of many times the default bound.
        pytest.param("sqs", 120, [8 * MIB], 80 * MIB, id="sqs"),
    ],
)
def test_a_backlog_of_large_jobs_grows_the_worker_by_a_bounded_amount(
    queue, processes, count, capacity_bytes, most_growth
):
    large = b"x" * (MIB - 1024)  # SQS counts the headers too
    queue.send([large] * count)
    worker = processes.start("uploads", queue, *capacity_bytes)

    processes.until(lambda: queue.unsettled() == 0, timeout=120)

    [at_start], handled = processes.noted("started"), processes.noted("handled")
    assert [each["size"] for each in handled] == [len(large)] * count
    assert handled[-1]["peak"] - at_start < most_growth
    assert (queue.dead(), worker.status) == ([], None)
