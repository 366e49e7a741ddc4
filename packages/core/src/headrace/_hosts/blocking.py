"""Hosts for code that is not async: a worker on the main thread, or a thread of its own."""

import asyncio
import concurrent.futures
import os
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from headrace._calling import signals
from headrace._calling.forks import call_and_end_forks
from headrace._errors import HeadraceError
from headrace._hosts.worker import Worker
from headrace._log import logger

_LAST_CALL = 0.1


def run_worker(make_worker: Callable[[], Worker], exit_on_second_signal: bool) -> None:
    if asyncio._get_running_loop() is not None:
        raise HeadraceError("app.run() blocks; inside an event loop, use `async with app`")
    loop = asyncio.new_event_loop()
    stop = asyncio.Event()
    signalled = False

    # Not the loop's own signal handling, which a handler that blocks the loop would silence.
    def on_signal(number: int, frame: object) -> None:
        nonlocal signalled
        if signalled and exit_on_second_signal:
            os._exit(128 + number)
        signalled = True
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(stop.set)

    on_main_thread = threading.current_thread() is threading.main_thread()
    if on_main_thread:
        for number in signals.STOPS:
            previous = signal.getsignal(number)
            # Only so that the signal wakes the loop: Python runs no handler while that sleeps.
            with suppress(NotImplementedError):  # a Windows loop wakes by itself
                loop.add_signal_handler(number, lambda: None)
            signals.take_over(number, on_signal, previous)
    try:
        _run_and_close(loop, _serve(make_worker, stop, lambda: logger.info("the worker started")))
    finally:
        if on_main_thread:
            signals.give_back()


@contextmanager
def on_own_thread(make_worker: Callable[[], Worker]) -> Iterator[None]:
    from headrace._hosts.exits import left_running

    process = os.getpid()
    loop = asyncio.new_event_loop()
    stop = asyncio.Event()
    started: concurrent.futures.Future[None] = concurrent.futures.Future()
    ended: concurrent.futures.Future[None] = concurrent.futures.Future()

    def main() -> None:
        try:
            _run_and_close(loop, _serve(make_worker, stop, lambda: started.set_result(None)))
        except BaseException as error:
            ended.set_exception(error)
        else:
            ended.set_result(None)

    def leave() -> None:
        # A forked child has no thread to answer it.
        if leave in left_running and os.getpid() == process:
            left_running.discard(leave)
            with suppress(RuntimeError):  # it has stopped by itself
                loop.call_soon_threadsafe(stop.set)
            thread.join()
            ended.result()

    thread = threading.Thread(target=main, name="headrace", daemon=True)
    thread.start()
    left_running.add(leave)
    try:
        concurrent.futures.wait([started, ended], return_when=concurrent.futures.FIRST_COMPLETED)
        if started.done():
            yield
    finally:
        leave()


async def _serve(
    make_worker: Callable[[], Worker], stop: asyncio.Event, on_started: Callable[[], None]
) -> None:
    worker = make_worker()
    asked = asyncio.create_task(stop.wait())
    starting = asyncio.create_task(worker.start())
    await asyncio.wait([asked, starting], return_when=asyncio.FIRST_COMPLETED)
    if starting.cancel():
        await asyncio.wait([starting])
    if starting.cancelled():
        return
    starting.result()
    on_started()
    asked.add_done_callback(lambda _: worker.request_stop())
    await worker.stopping.wait()
    asked.cancel()
    await worker.stop()


def _run_and_close(loop: asyncio.AbstractEventLoop, main: Coroutine[Any, Any, None]) -> None:
    """Like `asyncio.run`, which would wait for ever for a handler that will not stop."""

    async def tidy() -> None:
        left = asyncio.all_tasks() - {asyncio.current_task()}
        for task in left:
            task.cancel()
        await asyncio.wait([*left, loop.create_task(loop.shutdown_asyncgens())], timeout=_LAST_CALL)

    try:
        call_and_end_forks(lambda: loop.run_until_complete(main))
    finally:
        try:
            loop.run_until_complete(tidy())
        finally:
            loop.close()
