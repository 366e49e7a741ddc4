"""Works out which positions of a log are safe to commit. Every log adapter uses it."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import accumulate, compress, groupby, repeat
from operator import attrgetter
from typing import Any

from msgspec import Struct

from headrace._errors import TransportError
from headrace.ports._abilities import DEFAULT_CAPACITY_BYTES
from headrace.ports._messages import Failure, Outcome

_records_of = attrgetter("_records")


class LostPlaceError(TransportError):
    """A log no longer has the position that was to be read next, so reading goes on from another.

    Pass it to `SubscriptionContext.report_error`. `skipped` is how many records were deleted
    unread, and core adds it to `Stats.dropped`.
    """

    def __init__(self, message: str, *, skipped: int = 0) -> None:
        super().__init__(message, retryable=False)
        self.skipped = skipped


class _Records(Struct, eq=False, gc=False):
    """Records that were tracked together. It holds none of their bodies."""

    partition: str
    epoch: object
    positions: Sequence[Any]
    sizes: Sequence[int]
    written_at: Sequence[float | None]
    unsettled: bytearray
    """1 for each record, until it is settled."""

    def settle(self, receipt: "LogReceipt") -> int:
        """Gives the bytes that this frees."""
        start, stop, freed = receipt._start, receipt._start + receipt.count, receipt.size
        if receipt.count == 1:  # the same, at a quarter of the cost
            freed, self.unsettled[start] = freed * self.unsettled[start], 0
            return freed
        if 0 in (unsettled := self.unsettled[start:stop]):
            freed = sum(compress(self.sizes[start:stop], unsettled))
        self.unsettled[start:stop] = bytes(receipt.count)
        return freed


class LogReceipt(Struct, eq=False, gc=False):
    """The receipt of one record of a log, or of several in a row. A `CommitTracker` creates it."""

    partition: str
    """The partition or shard that the record came from."""

    position: Any
    """The value that the adapter commits for this record, such as an offset or sequence number.

    Of several records, it is the last one's.
    """

    _records: _Records
    _start: int
    size: int
    """The sum of the sizes that its records were tracked with."""

    count: int = 1
    """How many records it stands for."""

    def part(self, start: int, stop: int) -> "LogReceipt":
        """Return a receipt for its records from `start` up to `stop`, which are counted from 0."""
        if not 0 <= start < stop <= self.count:
            raise ValueError(
                f"a receipt of {self.count} record(s) has no part from {start} to {stop}; "
                f"keep 0 <= start < stop <= {self.count}"
            )
        records, start, stop = self._records, self._start + start, self._start + stop
        position, size = records.positions[stop - 1], sum(records.sizes[start:stop])
        return LogReceipt(self.partition, position, records, start, size, stop - start)

    def split(self) -> "list[LogReceipt]":
        """Return a receipt for each of its records."""
        records, start, stop = self._records, self._start, self._start + self.count
        fields = repeat(self.partition), records.positions[start:stop], repeat(records)
        return list(map(LogReceipt, *fields, range(start, stop), records.sizes[start:stop]))


class _Assignment:
    """The state of one partition, from when it is assigned until it is unassigned."""

    __slots__ = ("epoch", "head", "in_window", "unsaved", "unsettled_bytes", "window")

    def __init__(self) -> None:
        self.epoch = object()  # receipts hold this and not the assignment, to make no cycle
        self.window: deque[LogReceipt] = deque()
        self.head = 0  # the place of the first unsettled record, within `window[0]`
        self.in_window = 0  # that record, and all after it
        self.unsaved: LogReceipt | None = None
        self.unsettled_bytes = 0

    def advance(self) -> None:
        """Move the window's start to the first record that is still unsettled."""
        window = self.window
        while window and (head := window[0]._records.unsettled.find(1, self.head)) != self.head:
            self.unsaved = window.popleft() if head < 0 else window[0].part(head - 1, head)
            self.in_window -= (self.unsaved.count if head < 0 else head) - self.head
            self.head = max(head, 0)


class CommitTracker:
    """Works out how far each partition of a log can be committed. Does no I/O.

    Suppose that records 1 to 4 were delivered, and that 1, 2 and 4 are settled. The adapter may
    commit up to record 2. Once record 3 is settled, it may commit up to record 4.

    The tracker goes by the order of the calls to `track`. It never compares positions, so they may
    have gaps.

    It also shares the channel's `capacity` and `capacity_bytes` between the partitions.
    """

    def __init__(
        self, *, capacity: int, batch_size: int, capacity_bytes: int = DEFAULT_CAPACITY_BYTES
    ) -> None:
        self._capacity = capacity
        self._capacity_bytes = capacity_bytes
        self._unsettled_bytes = 0
        # However many partitions there are, one that is busy alone can still fill a batch.
        self._least_share = max(1, min(batch_size, capacity // 2))
        self._assignments: dict[str, _Assignment] = {}

    def assign(self, partition: str) -> None:
        """Start tracking a partition. Receipts from an earlier assignment of it become stale."""
        self.unassign(partition)
        self._assignments[partition] = _Assignment()

    def unassign(self, partition: str) -> None:
        """Stop tracking a partition. Its receipts become stale."""
        if (assignment := self._assignments.pop(partition, None)) is not None:
            self._unsettled_bytes -= assignment.unsettled_bytes

    def room(self, partition: str) -> int:
        """Return how many more records the adapter may deliver from this partition.

        Each partition has a share of `capacity`. Its first unsettled record, and every record
        delivered after that one, count against the share. The answer is also 0 while the partition
        has no `room_in_bytes`.
        """
        if not self.room_in_bytes(partition):
            return 0
        share = max(self._capacity // len(self._assignments), self._least_share)
        return max(0, share - self._assignments[partition].in_window)

    def room_in_bytes(self, partition: str) -> int:
        """Return how much of this partition's share of `capacity_bytes` is free.

        While that is above 0, the adapter may deliver the next record whatever its size. Only
        unsettled records count. The shares are equal, but any partition may go past its own while
        all of them together hold less than half of `capacity_bytes`.
        """
        share = max(1, self._capacity_bytes // len(self._assignments))
        own_room = share - self._assignments[partition].unsettled_bytes
        # However many partitions there are, one that is busy alone can still fill a batch.
        common_room = self._capacity_bytes // 2 - self._unsettled_bytes
        return max(0, own_room, common_room)

    def unsettled_since(self, partition: str) -> float | None:
        """Return the `written_at` of this partition's first unsettled record, if there is one."""
        assignment = self._assignments.get(partition)
        if assignment is None or not assignment.window:
            return None
        return assignment.window[0]._records.written_at[assignment.head]

    def is_settled(self, partition: str) -> bool:
        """Return whether every record delivered from this partition is settled."""
        return not self._assignments[partition].window

    def track(
        self, partition: str, position: Any, size: int = 0, written_at: float | None = None
    ) -> LogReceipt:
        """Return the receipt for a record that is being delivered. Call it in partition order.

        `size` is the length of the record's body, and `written_at` is its time. That may be in any
        unit, since the tracker only gives it back from `unsettled_since`.
        """
        return self._track(partition, (position,), (size,), (written_at,), size)

    def track_fitting(
        self,
        partition: str,
        positions: Sequence[Any],
        sizes: Sequence[int],
        written_at: Sequence[float | None],
        max_bytes: int,
    ) -> LogReceipt | None:
        """Like `track`, for a partition's next records. Return one receipt for all that fit.

        It takes records from the front while the partition has `room` for another, and while their
        sizes add up to no more than `max_bytes`. The adapter keeps the rest for a later call. If
        none fits, the answer is None.
        """
        sizes, share = sizes[: self.room(partition)], self.room_in_bytes(partition)
        if (size := sum(sizes)) > max_bytes or size >= share:
            totals = list(accumulate(sizes))
            sizes = sizes[: min(bisect_left(totals, share) + 1, bisect_right(totals, max_bytes))]
            size = sum(sizes)
        if not (count := len(sizes)):
            return None
        return self._track(partition, positions[:count], sizes, written_at[:count], size)

    def _track(
        self,
        partition: str,
        positions: Sequence[Any],
        sizes: Sequence[int],
        written_at: Sequence[float | None],
        size: int,
    ) -> LogReceipt:
        assignment, count = self._assignments[partition], len(sizes)
        unsettled = bytearray(b"\1") * count
        records = _Records(partition, assignment.epoch, positions, sizes, written_at, unsettled)
        receipt = LogReceipt(partition, positions[-1], records, 0, size, count)
        assignment.window.append(receipt)
        assignment.in_window += count
        assignment.unsettled_bytes += size
        self._unsettled_bytes += size
        return receipt

    def settle(self, receipts: Iterable[LogReceipt]) -> list[Outcome]:
        """Mark records as settled, and return one outcome for each receipt.

        A stale receipt settles nothing and gets a `Failure`. Settling a record twice is harmless.
        """
        outcomes: list[Outcome] = []
        for records, group in groupby(receipts, _records_of):
            assignment = self._assignments.get(records.partition)
            if assignment is None or assignment.epoch is not records.epoch:
                stale = Failure(f"partition {records.partition!r} was reassigned")
                outcomes += [stale for _ in group]
                continue
            freed = list(map(records.settle, group))
            outcomes += repeat(None, len(freed))
            assignment.unsettled_bytes -= (size := sum(freed))
            self._unsettled_bytes -= size
            assignment.advance()
        return outcomes

    def unsaved(self) -> list[LogReceipt]:
        """Return the receipts whose positions the adapter should commit, at most one a partition.

        Each is the last settled record that has no unsettled record before it. A partition is left
        out if it has nothing new to commit.
        """
        return [each.unsaved for each in self._assignments.values() if each.unsaved is not None]

    def saved(self, receipt: LogReceipt) -> None:
        """Tell the tracker that a receipt returned by `unsaved` has been committed."""
        assignment = self._assignments.get(receipt.partition)
        if assignment is not None and assignment.unsaved is receipt:
            assignment.unsaved = None
