"""Taking a log's JSON records to the buffer, and acknowledging them, a run at a time."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from headrace._sources.broker.intake import Intake
from headrace._sources.broker.run_buffer import RunBuffer
from headrace._sources.feed import Feed
from headrace.ports import Delivery, Run, RunReader


class RunIntake:
    """Passes the intake by while no message waits there, but keeps its count of bytes."""

    def __init__(
        self, reader: RunReader, load: Callable[[Any], Any], intake: Intake, feed: Feed
    ) -> None:
        [buffer] = feed.buffers
        assert isinstance(buffer, RunBuffer)
        self._buffer = buffer
        self._reader = reader
        self._load = load
        self._intake = intake
        self._feed = feed

    async def receive(self, max_messages: int, max_bytes: int) -> tuple[int, list[Delivery]]:
        """How many records came, and those from the first on that must go the long way."""
        runs = await self._reader.receive_runs(max_messages, max_bytes)
        rest: list[Delivery] = []
        for run in runs:
            rest += run.deliveries() if rest or self._intake.waiting else self._decode(run)
        self._feed.wake()
        return sum([run.receipt.count for run in runs]), rest

    def _decode(self, run: Run) -> list[Delivery]:
        items: list[Any] = []
        with suppress(Exception):  # the long way says why
            items += map(self._load, run.bodies)  # which keeps those before a failure
        good, count = len(items), run.receipt.count
        if good:
            decoded = run if good == count else run.part(0, good)
            self._buffer.add_run(decoded, items, self._feed.now())
            self._intake.decoded_bytes += decoded.receipt.size
        return [] if good == count else run.part(good, count).deliveries()

    def ack(self, runs: Sequence[Run]) -> bool:
        """False if that failed. The single records' acks are then retried and reported as usual."""
        size = 0
        try:
            for run in runs:
                if self._reader.ack_run(run.receipt) is not None:
                    return False
                size += run.receipt.size
        except Exception:
            return False
        self._intake.decoded_bytes -= size
        return True
