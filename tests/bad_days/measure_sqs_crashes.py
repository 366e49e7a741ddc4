"""How many good messages a crashing one takes to SQS's redrive queue. It runs for minutes.

./ci/hatch run pytest -s tests/bad_days/measure_sqs_crashes.py
"""

import json
import time

import pytest


@pytest.mark.parametrize("fatal", [250, 1000, 1750])
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("server", ["sqs"])
def test_count_the_good_messages_that_are_given_up(make_queue, processes, workers, fatal):
    queue, jobs = make_queue(lease=5), set(range(2000))
    queue.send(sorted(jobs), int)
    options, began = json.dumps({"batch_size": 25, "concurrency": 4}), time.monotonic()
    for _ in range(workers):
        processes.start("crashing", queue, fatal, options, supervised=True)

    processes.until(lambda: time.sleep(0.2) or queue.unsettled() == 0, timeout=600)

    dead, crashes = set(map(int, queue.dead())), len(processes.noted("crashed"))
    seconds = time.monotonic() - began
    print(f"\n{workers} worker(s): {len(dead) - 1} good ones, {crashes} crashes, {seconds:.0f} s")
    assert fatal in dead
    assert dead | set(processes.noted("handled")) == jobs
