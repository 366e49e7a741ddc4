"""`run`, `in_thread` and `lifespan`."""

import asyncio
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from kit.apps import Probe, fails_on
from kit.broker import Queue
from rich.pretty import pretty_repr

from headrace import ChannelClosedError, DeadlockError, HeadraceError, SendError, TransportError
from headrace.ports import Failure

WORKER = """
import signal, sys, threading, time
from headrace import App, Writer, channel

@channel
def on_thread(batch: list[int]):
    print("started", flush=True)
    print("finished", sys.stdin.readline().strip(), flush=True)

@channel
async def on_loop(batch: list[int]):
    print("started", flush=True)
    while True:
        time.sleep(0.01)

@channel
def signalled(batch: list[int]):
    print("started", flush=True)
    while sys._current_frames()[threading.main_thread().ident].f_code.co_name != "select":
        time.sleep(0.001)
    signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
    threading.Event().wait()

async def start_writing(writer: Writer[int]):
    import asyncio
    asyncio.get_running_loop().call_later(0.01, writer.try_write, 1)

@channel
async def idle(batch: list[str], started: float): ...

app = App(shutdown_timeout=float(sys.argv[2]))
app.provide(float, start_writing, scope="app")
app.add(globals()[sys.argv[1]])
app.add(idle)
app.run()
print("returned")
"""


@contextmanager
def worker(handler, shutdown_timeout=60):
    command = [sys.executable, "-c", WORKER, handler, str(shutdown_timeout)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            assert process.stdout.readline() == "started\n"
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_run_finishes_its_batch_and_returns_after_a_signal(number):
    with worker("on_thread") as process:
        process.send_signal(number)
        assert process.communicate("late\n") == ("finished late\nreturned\n", "")
        assert process.returncode == 0


def test_a_second_signal_ends_it_at_once_even_with_the_loop_blocked():
    with worker("on_loop") as process:
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGTERM)
        assert process.wait() in (128 + signal.SIGTERM, 128 + signal.SIGINT)


def test_a_thread_that_will_not_stop_does_not_hold_up_the_exit():
    with worker("on_thread", shutdown_timeout=0.1) as process:
        process.terminate()
        assert process.wait() != 0
        assert "ShutdownTimeoutError" in process.stderr.read()


def test_a_signal_wakes_an_idle_loop_whichever_thread_gets_it():
    with worker("signalled", shutdown_timeout=0.1) as process:
        assert process.wait() != 0
        assert "ShutdownTimeoutError" in process.stderr.read()


def test_run_raises_the_cause_when_a_channel_gives_up():
    probe = Probe(fails_on(1), transport=Queue(poll=0.01).put(1), restart_on_fault=False)
    before = signal.getsignal(signal.SIGINT)
    with pytest.raises(ValueError, match="poison"):
        probe.app.run()
    assert signal.getsignal(signal.SIGINT) is before


async def test_the_blocking_entry_points_refuse_a_running_loop():
    probe = Probe(transport=Queue())
    with pytest.raises(HeadraceError, match="async with app"):
        probe.app.run()
    with pytest.raises(HeadraceError, match="to_thread"):
        probe.app.lambda_handler()({}, None)


def test_in_thread_takes_writes_from_many_threads_and_drains_at_the_exit():
    probe = Probe(batch_size=7, capacity=10)
    writer = probe.app.blocking_writer(probe.channel)
    with probe.app.in_thread(), ThreadPoolExecutor(4) as pool:
        list(pool.map(writer.write, range(200)))
        writer.flush()
        assert probe.stats.processed == 200
        with pytest.raises(HeadraceError, match="use a BlockingWriter"):
            probe.writer.try_write(0)
        writer.write_many(range(200, 2500))
    assert sorted(probe.handled) == list(range(2500))
    with pytest.raises(ChannelClosedError):
        writer.write(0)


def test_a_blocking_write_many_reads_on_the_callers_thread_and_names_what_was_not_sent():
    probe, readers = Probe(None, bytes, producer=Queue()), set()

    def items():
        for number in range(1200):
            readers.add(threading.get_ident())
            yield b"x" * (2000 if number in (3, 1100) else 1)

    with probe.app.in_thread(), pytest.raises(SendError) as raised:
        probe.app.blocking_writer(probe.channel).write_many(items())
    assert [failure.index for failure in raised.value.failures] == [3, 1100]
    assert (readers, probe.stats.written) == ({threading.get_ident()}, 1198)


def test_in_thread_raises_a_failed_start_in_the_callers_thread():
    async def unreachable(operation, _):
        raise TransportError("denied", retryable=False)

    queue = Queue()
    queue.fault = unreachable
    with pytest.raises(TransportError, match="denied"), Probe(transport=queue).app.in_thread():
        pytest.fail("the block ran")


async def test_a_blocking_writer_refuses_the_loops_own_thread():
    probe = Probe()
    writer = probe.app.blocking_writer(probe.channel)
    async with probe.app:
        with pytest.raises(DeadlockError):
            writer.write(1)
        await asyncio.to_thread(writer.write, 2)
    assert probe.handled == [2]


def test_lifespan_serves_a_web_app_that_only_writes():
    queue = Queue()
    probe = Probe(transport=queue)
    web = FastAPI(lifespan=probe.app.lifespan(consume=False))

    @web.post("/{item}")
    async def post(item: int):
        await probe.writer.write(item)

    with TestClient(web) as client:
        assert client.post("/7").status_code == 200
    assert (queue.items, queue.called("subscribe"), queue.open) == ([7], [], 0)


def test_a_blocking_write_many_lets_no_item_overtake_a_failure_of_its_key(monkeypatch):
    async def throttle_the_first(operation, batch):
        return operation == "send" and batch[0].body == b"0" and {0: Failure("slow down", True)}

    monkeypatch.setattr("headrace._send.queue._ATTEMPTS", 1)
    queue = Queue(fifo=True)
    queue.fault = throttle_the_first
    probe = Probe(producer=queue, key=lambda item: "one")
    with probe.app.in_thread(), pytest.raises(SendError, match="1005 item"):
        probe.app.blocking_writer(probe.channel).write_many(range(1005))
    assert queue.items == []


def test_a_send_error_shows_no_item_however_it_is_printed():
    probe = Probe(None, bytes, producer=Queue())
    with probe.app.in_thread(), pytest.raises(SendError) as raised:
        probe.app.blocking_writer(probe.channel).write(b"secret" * 1000)
    error = raised.value
    assert error.failures[0].item.startswith(b"secret")
    assert str(error) in repr(error)
    for shown in (str(error), repr(error), repr(error.args), pretty_repr(error.failures)):
        assert "secret" not in shown
