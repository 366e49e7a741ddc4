"""Real processes on real queues. The programs that the tests start are in `programs/`."""

import json
import os
import signal
import sys
import time
import uuid
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

from headrace_conformance.servers import child_process

from ..released.data.dumps import run_in_postgres
from .queues import JobQueue, RedrivenQueue

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture(params=["sqlite", "postgres", "sqs"])
def server(request):
    """To run a test on fewer, use `@pytest.mark.parametrize("server", [...])`."""
    return request.param


@pytest.fixture
def make_queue(server, request, tmp_path):
    """`make_queue(lease=30, max_deliveries=5)`. The lease is whole seconds. SQS takes `fifo`."""
    with ExitStack() as cleanup:
        if server == "sqlite":
            make = partial(JobQueue, f"sqlite:///{tmp_path}/jobs.db")
        elif server == "postgres":
            url, schema = request.getfixturevalue("postgres"), f"test_{uuid.uuid4().hex}"
            run_in_postgres(url, f"CREATE SCHEMA {schema}")
            cleanup.callback(run_in_postgres, url, f"DROP SCHEMA {schema} CASCADE")
            make = partial(JobQueue, f"{url}{'&' if '?' in url else '?'}search_path={schema}")
        else:
            client = request.getfixturevalue("localstack").client("sqs")
            make = partial(RedrivenQueue, client, cleanup)
        yield lambda lease=30, max_deliveries=5, **more: make(lease, max_deliveries, **more)


@pytest.fixture
def queue(make_queue):
    return make_queue()


@pytest.fixture
def processes(make_queue, tmp_path):
    """It depends on `make_queue`, so that the processes end before their queues do."""
    with ExitStack() as cleanup:
        yield Processes(tmp_path / "journal", cleanup)


class Process:
    """One program, through all its restarts."""

    def __init__(self, launch, supervised):
        self.supervised = supervised
        self.runs = [launch()]
        self._launch = launch

    @property
    def status(self):
        """The exit status of the latest run, or None while it runs."""
        return self.runs[-1].process.poll()

    def output(self):
        return "".join(run.output() for run in self.runs)

    def signal(self, number):
        self.runs[-1].process.send_signal(number)

    def wait(self, timeout=60):
        self.supervised = False
        return self.runs[-1].process.wait(timeout)

    def stop(self):
        self.signal(signal.SIGTERM)
        return self.wait()

    def restart_if_ended(self):
        if self.supervised and self.status is not None:
            self.runs.append(self._launch())


class Processes:
    def __init__(self, journal, cleanup):
        self._journal, self._cleanup, self._started = journal, cleanup, []
        journal.touch()

    def start(self, program, queue, *arguments, supervised=False):
        """Run `programs/PROGRAM.py`. If supervised, it is restarted while `until` waits."""
        command = [sys.executable, PROGRAMS / f"{program}.py", *map(str, arguments)]
        given = {"BAD_DAY_QUEUE": json.dumps(queue.address), "BAD_DAY_JOURNAL": str(self._journal)}

        def launch():
            environment = os.environ | given
            child = child_process(program, command, stop_signal=signal.SIGKILL, env=environment)
            run = self._cleanup.enter_context(child)
            self._cleanup.callback(lambda: print(run.output()))  # pytest shows it on a failure
            return run

        self._started.append(process := Process(launch, supervised))
        return process

    def noted(self, topic):
        """The values that the programs have passed to `rig.note` under this topic."""
        *whole_lines, _ = self._journal.read_text().split("\n")
        return [value for each, value in map(json.loads, whole_lines) if each == topic]

    def health(self):
        """What `rig.keep_noting_health` noted last."""
        return [{"state": None}, *self.noted("health")][-1]

    def until(self, condition, timeout=60):
        deadline = time.monotonic() + timeout
        while not (result := condition()):
            assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
            for process in self._started:
                process.restart_if_ended()
            time.sleep(0.05)
        return result
