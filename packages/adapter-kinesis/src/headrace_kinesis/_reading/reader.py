"""Reads one shard, a page ahead of the channel."""

import asyncio
import random
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate, islice, repeat
from typing import Final

from headrace import TransportError
from headrace.ports import Delivery
from headrace_aws import AwsError
from headrace_kinesis._api import KinesisApi, Page, is_throttling
from headrace_kinesis._reading.checkpoints import Checkpoint
from headrace_kinesis._reading.intake import Intake
from headrace_kinesis._reading.page_sizes import PageSizes
from headrace_kinesis._records import Part, parts_of

# A shard serves five reads and 2 MiB a second, to all its readers together.
MIN_READ_INTERVAL: Final = 0.2
_BYTES_PER_SECOND: Final = 2 * 1024 * 1024
_MAX_BACKOFF: Final = 5.0  # how long a shard throttles after its largest reply


class ShardReader:
    def __init__(
        self, shard: str, start: Checkpoint, api: KinesisApi, intake: Intake, poll_interval: float
    ) -> None:
        self._shard = shard
        self._start = start
        self._api = api
        self._intake = intake
        self._poll_interval = poll_interval
        self._now: Callable[[], float] = asyncio.get_running_loop().time
        self._position = start.handled  # of the last record fetched
        self._iterator: str | None = None
        self._sizes = PageSizes()
        self._ready: list[Part] = []  # the page's next parts, which are none only at its end
        self._rest: Iterator[Part] = iter(())
        self._page_taken = asyncio.Event()
        self._is_last_page = False
        self._behind = 0.0
        self._is_failing = False
        self._read_at = self._next_read = self._now()
        self.error: TransportError | None = None
        """Why the latest read failed, unless it was only throttled."""

        self.is_exhausted = False
        """The shard is closed, and its last record has been taken."""

    @property
    def lag(self) -> float:
        """The age in seconds of the oldest unsettled record, or the most that it may be."""
        arrived_at = self._intake.commits.unsettled_since(self._shard)
        if arrived_at is None and self._ready:
            arrived_at = self._ready[0].arrived_at
        if arrived_at is not None:
            return max(0.0, time.time() - arrived_at)
        if self._behind or self._is_failing:
            return self._behind + self._now() - self._read_at
        return 0.0

    def deliver(self, deliveries: list[Delivery], max_messages: int, max_bytes: int) -> int:
        """Add the records that fit these limits and the shard's shares. Return their bytes."""
        shard, commits, ready = self._shard, self._intake.commits, self._ready
        count = min(max_messages - len(deliveries), commits.room(shard))
        if not (count and ready):
            return 0
        ready += islice(self._rest, max(0, count + 1 - len(ready)))
        parts = ready[:count]
        sizes = [len(part.body) for part in parts]
        positions, times = [part.position for part in parts], [part.arrived_at for part in parts]
        limit = max_bytes if deliveries else max(max_bytes, sizes[0])
        fitting = commits.track_fitting(shard, positions, sizes, times, limit)
        receipts = fitting.split() if fitting else []
        deliveries += map(Part.to_delivery, parts, repeat(shard), receipts)
        del ready[: len(receipts)]
        if not ready:
            self._page_taken.set()
        return sum(sizes[: len(receipts)])

    async def run(self) -> None:
        """Fetch a page whenever the last has been taken, until the shard ends."""
        while not self._is_last_page:
            await asyncio.sleep(self._next_read - self._now())
            self._accept(await self._fetch())
            if self._ready:
                self._page_taken.clear()
                self._intake.wake()
                await self._page_taken.wait()
        self.is_exhausted = True

    def _accept(self, page: Page) -> None:
        totals = list(accumulate([len(record.data) for record in page.records]))
        size = totals[-1] if totals else 0
        self._sizes.answered(len(totals), size)
        records = page.records[: max(1, bisect_right(totals, self._intake.page_bytes))]
        is_whole = len(records) == len(totals)
        # What does not fit is read again, through an iterator that starts after the rest.
        self._iterator = page.next_iterator if is_whole else None
        self._is_last_page = is_whole and page.next_iterator is None
        self._behind, self._read_at = page.millis_behind / 1000, self._now()
        pause = self._poll_interval if is_whole and not self._behind else MIN_READ_INTERVAL
        self._next_read = self._read_at + max(pause, size / _BYTES_PER_SECOND)
        if records:
            self._position = records[-1].sequence, None
        self._rest = parts_of(self._shard, records, self._start.handled)
        self._ready = list(islice(self._rest, 1))

    async def _fetch(self) -> Page:
        backoff = MIN_READ_INTERVAL
        while True:
            try:
                page = await self._read()
            except TransportError as error:
                self._is_failing = True
                # Throttling is usual where readers share a shard. It shows as lag.
                self.error = None if is_throttling(error) else error
                if self.error is not None:
                    self._intake.report(error)
                if not isinstance(error, AwsError):
                    self._sizes.unanswered()
            else:
                self._is_failing, self.error = False, None
                if page is not None:
                    return page
                self._iterator = None
            await asyncio.sleep(backoff * random.uniform(1, 1.5))
            backoff = min(backoff * 2, _MAX_BACKOFF)

    async def _read(self) -> Page | None:
        if self._iterator is None:
            self._iterator = await self._api.get_iterator(
                self._shard, self._position, self._start.since
            )
        limit = self._sizes.limit(self._intake.page_size, self._intake.page_bytes)
        return await self._api.get_records(self._iterator, limit)
