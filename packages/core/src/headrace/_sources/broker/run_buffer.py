"""A broker's buffer. A log's records may wait in it as runs, and get entries only if need be."""

import math
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

from msgspec import Struct

from headrace._engine.batch import Batch, Slot
from headrace._engine.buffer import EARLY
from headrace._engine.entry import Entry
from headrace._engine.keyed_buffer import KeyedBuffer
from headrace._sources.broker.ticket import Ticket
from headrace._sources.decoding.decoder import partition_key
from headrace.ports import Run


class _Decoded(Struct, frozen=True):
    run: Run
    items: list[Any]
    keys: Sequence[Hashable]
    arrived: float

    def part(self, start: int, stop: int) -> "_Decoded":
        run, items, keys = self.run.part(start, stop), self.items[start:stop], self.keys[start:stop]
        return _Decoded(run, items, keys, self.arrived)

    def entries(self) -> list[Entry]:
        return [
            Entry(item, message, key, key, 0, Ticket(message, 0, message.receipt.size))
            for item, key, message in zip(self.items, self.keys, self.run.deliveries(), strict=True)
        ]


class RunBuffer(KeyedBuffer):
    """Runs wait behind the rows. With no row in the way and no key busy, a batch is cut from them.

    Otherwise as many records become rows as it takes to fill the batch. Items must come by
    `add_run` or `add_all`, since the other ways in would put them ahead of the runs.
    """

    def __init__(self, batch_size: int, flush_interval: float) -> None:
        super().__init__(batch_size, flush_interval)
        self._runs: deque[_Decoded] = deque()
        self._in_runs = 0

    @property
    def next_number(self) -> int:
        return self._arrived + self._in_runs

    def __len__(self) -> int:
        return super().__len__() + self._in_runs

    def add_run(self, run: Run, items: list[Any], arrived: float) -> None:
        keys: Sequence[Hashable] = run.keys
        if not all(keys):
            keyless = partition_key(run.receipt.partition)
            keys = [keyless if key is None else key for key in keys]
        self._runs.append(_Decoded(run, items, keys, arrived))
        self._in_runs += len(items)

    def add_all(self, entries: Iterable[Entry], now: float) -> None:
        self._make_rows(self._in_runs)
        super().add_all(entries, now)

    def due_at(self) -> float:
        while self._runs:
            if self._runs_are_next():
                is_due = self._in_runs >= self.batch_size or self._arrived < self.flush_before
                return -math.inf if is_due else self._runs[0].arrived + self.interval
            self._gather(self.batch_size)
            if not (missing := self.batch_size - len(self._next)):
                break
            if not self._runs_are_next():  # or else every row was parked
                self._make_rows(missing)
        return super().due_at()

    def _runs_are_next(self) -> bool:
        if self._next or self._unseen or self._freed:
            return False
        return not self.busy or self.busy.isdisjoint(
            islice(chain.from_iterable(each.keys for each in self._runs), self.batch_size)
        )

    def take(self, slot: Slot, now: float) -> Batch | None:
        if not self._runs:
            return super().take(slot, now)
        if self.due_at() > now + EARLY:
            return None
        if self._next:
            return super().take(slot, now)
        taken, items, keys = self._cut(self.batch_size), list[Any](), list[Hashable]()
        for each in taken:
            items += each.items
            keys += each.keys
        make_entry = partial(_entry_among, taken, self._arrived, [])
        batch = Batch(slot, items, self._arrived, make_entry, None, keys)
        batch.runs = [each.run for each in taken]
        self._arrived += len(items)
        self.busy.update(keys)
        return batch

    def _cut(self, most: int) -> list[_Decoded]:
        """Remove the first records. What stays holds on to nothing of them."""
        runs, taken = self._runs, []
        while runs and most:
            first = runs.popleft()
            if (size := len(first.items)) > most:
                runs.appendleft(first.part(most, size))
                first, size = first.part(0, most), most
            taken.append(first)
            most -= size
            self._in_runs -= size
        return taken

    def _make_rows(self, most: int) -> None:
        for each in self._cut(most):
            super().add_all(each.entries(), each.arrived)

    def oldest_number(self) -> float:
        return min(super().oldest_number(), self._arrived if self._runs else math.inf)

    def remove(self, unwanted: Callable[[Entry], bool]) -> list[Entry]:
        self._make_rows(self._in_runs)
        return super().remove(unwanted)


def _entry_among(
    runs: list[_Decoded], first: int, made: list[Entry], item: Any, number: int, key: Hashable
) -> Entry:
    """Whoever asks for one entry asks for all, and they cost less when made together."""
    if not made:
        made += [entry for each in runs for entry in each.entries()]
    entry = made[number - first]
    entry.number = number
    return entry
