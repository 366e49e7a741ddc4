"""Who may run, for items with keys. No I/O, and no clock of its own."""

import math
from bisect import insort
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain, count, repeat, starmap
from operator import attrgetter, itemgetter
from typing import Any, TypeAlias

from headrace._engine.batch import Batch, Slot
from headrace._engine.buffer import EARLY, Buffer
from headrace._engine.entry import Entry

Row: TypeAlias = tuple[int, Hashable, Any, float]  # number, key, item, time of arrival
_number = itemgetter(0)


class KeyedBuffer(Buffer):
    """Hands out batches that share no key with a running one, each key in order.

    A row waits in `_unseen`, is parked if its key is busy when its turn comes, and joins `_next`
    when it can run. So it moves at most twice, however many keys there are.
    """

    def __init__(self, batch_size: int, flush_interval: float, first_number: int = 0) -> None:
        super().__init__(batch_size, flush_interval)
        self._unseen: deque[Row] = deque()
        self._parked: dict[Hashable, deque[Row]] = {}
        self._freed: OrderedDict[Hashable, None] = OrderedDict()  # parked keys that can run
        self._next: list[Row] = []
        self._next_since = math.inf
        self._next_oldest = math.inf
        self.busy: set[Hashable] = set()
        self.parked_count = 0
        self._arrived = first_number

    @property
    def next_number(self) -> int:
        return self._arrived

    def __len__(self) -> int:
        return len(self._unseen) + self.parked_count + len(self._next)

    def put(self, item: Any, key: Hashable, now: float) -> None:
        number = self._arrived
        self._unseen.append((number, number if key is None else key, item, now))
        self._arrived = number + 1

    def extend(self, items: Sequence[Any], keys: Sequence[Hashable], now: float) -> None:
        self._unseen += zip(count(self._arrived), keys, items, repeat(now))
        self._arrived += len(items)

    def add_all(self, entries: Iterable[Entry], now: float) -> None:
        """Like `add` for each of them, but faster."""
        known, unseen, number = self.entries, self._unseen, self._arrived
        for entry in entries:
            entry.number, known[number], key = number, entry, entry.exclusive_key
            unseen.append((number, number if key is None else key, entry.item, now))
            number += 1
        self._arrived = number

    def add_numbered(self, entry: Entry, key: Hashable, arrived: float) -> None:
        """Put an entry that another buffer has numbered."""
        self.entries[entry.number] = entry
        self._put_in_order((entry.number, key, entry.item, arrived))

    def _put_in_order(self, row: Row) -> None:
        """A batch's age is read from its first row, so an old row must not follow newer ones."""
        if self._unseen and self._unseen[-1][0] > row[0]:
            insort(self._unseen, row, key=_number)
        else:
            self._unseen.append(row)

    def allow_quiet_writes(self, capacity: int) -> bool:
        # Rows stay unseen only while no slot is looking for work, and the next to look will tell.
        self.quiet = capacity - len(self) if self._unseen else 0
        return False

    def due_at(self) -> float:
        if len(self._next) < self.batch_size:
            self._gather(self.batch_size)
        if not self._next:
            return math.inf
        if len(self._next) == self.batch_size or self._next_oldest < self.flush_before:
            return -math.inf
        return self._next_since + self.interval

    def next_age(self) -> tuple[float, float] | None:
        """The arrival and the number of the next batch's oldest item, as `due_at` left them."""
        return (self._next_since, self._next_oldest) if self._next else None

    def _gather(self, size: int) -> None:
        self.quiet = 0
        rows = self._next
        while self._freed and len(rows) < size:
            key = next(iter(self._freed))
            parked = self._parked[key]
            self._note_age(parked[0])
            moved = min(len(parked), size - len(rows))
            rows += [parked.popleft() for _ in range(moved)]
            self.parked_count -= moved
            if not parked:
                del self._parked[key], self._freed[key]
        first = len(rows)
        room = size - first
        unseen, busy = self._unseen, self.busy
        if not busy:  # then none needs a look
            rows += starmap(unseen.popleft, repeat((), min(room, len(unseen))))
        while busy and room and unseen:
            row = unseen.popleft()
            if row[1] in busy:
                self._parked.setdefault(row[1], deque()).append(row)
                self.parked_count += 1
            else:
                rows.append(row)
                room -= 1
        if len(rows) > first:
            self._note_age(rows[first])

    def _note_age(self, row: Row) -> None:
        if row[0] < self._next_oldest:
            self._next_oldest, self._next_since = row[0], row[3]

    def take(self, slot: Slot, now: float) -> Batch | None:
        if self.due_at() > now + EARLY:
            return None
        numbers, keys, items, _ = zip(*self._next, strict=True)
        batch = Batch(slot, list(items), int(self._next_oldest), self.make_entry, numbers, keys)
        # A broker's rows all have an entry. A subclass's length may count more than the rows.
        if self.entries and len(self.entries) == KeyedBuffer.__len__(self):
            batch.known_entries = list(map(self.entries.pop, numbers))
        elif self.entries:
            batch.known_entries = batch.make_entries(self._pop_entry)
        self._next = []
        self._next_oldest = math.inf
        self.quiet = 0
        self.busy.update(keys)
        if self._freed:
            for key in keys:
                self._freed.pop(key, None)
        return batch

    def is_busy(self, key: Hashable) -> bool:
        return key in self.busy

    def release(self, keys: Iterable[Hashable]) -> None:
        self.busy.difference_update(keys)
        if self._parked:
            self._freed.update((key, None) for key in keys if key in self._parked)

    def oldest_number(self) -> float:
        heads = (rows[0][0] for rows in (self._unseen, *self._parked.values()) if rows)
        return min(self._next_oldest, min(heads, default=math.inf))

    def pop(self, *, oldest: bool) -> Entry:
        if oldest:
            return self.pop_numbered(self.oldest_number(), 0)
        if self._unseen:
            return self.pop_numbered(self._unseen[-1][0], -1)
        tails = (rows[-1] for rows in self._parked.values())
        return self.pop_numbered(max(map(_number, chain(self._next, tails))), -1)

    def pop_numbered(self, number: float, end: int) -> Entry:
        """Remove a row that is in the next batch, or at the given end of a queue."""
        for rows in (self._unseen, *self._parked.values()):
            if rows and rows[end][0] == number:
                row = rows[end]
                del rows[end]
                if rows is not self._unseen:
                    self.parked_count -= 1
                    self._forget_if_empty(row[1])
                return self._pop_entry(row[2], row[0], row[1])
        row = next(row for row in self._next if row[0] == number)
        self._keep_next([each for each in self._next if each is not row])
        return self._pop_entry(row[2], row[0], row[1])

    def _forget_if_empty(self, key: Hashable) -> None:
        if not self._parked[key]:
            del self._parked[key]
            self._freed.pop(key, None)

    def _keep_next(self, rows: list[Row]) -> None:
        self._next = rows
        self.quiet = 0
        self._next_oldest = math.inf
        if rows:
            self._note_age(min(rows, key=_number))

    def clear(self) -> list[Entry]:
        return self.remove(lambda entry: True)

    def remove(self, unwanted: Callable[[Entry], bool]) -> list[Entry]:
        """Remove the items whose entries match, and give those in order."""
        removed: list[Entry] = []

        def sift(rows: Iterable[Row]) -> list[Row]:
            kept: list[Row] = []
            for row in rows:
                entry = self.entries.get(row[0]) or self.make_entry(row[2], row[0], row[1])
                if unwanted(entry):
                    removed.append(self.entries.pop(row[0], entry))
                else:
                    kept.append(row)
            return kept

        for key, rows in list(self._parked.items()):
            self._parked[key] = deque(sift(rows))
            self._forget_if_empty(key)
        self.parked_count -= len(removed)
        self._keep_next(sift(self._next))
        self._unseen = deque(sift(self._unseen))
        return sorted(removed, key=attrgetter("number"))
