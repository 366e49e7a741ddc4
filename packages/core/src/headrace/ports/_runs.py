"""A log's records in bulk, so that one which is simply handled costs no objects of its own."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, runtime_checkable

from msgspec import Struct

from headrace.ports._commits import LogReceipt
from headrace.ports._messages import Delivery, Outcome


class Run(Struct, frozen=True):
    """Records that follow each other in one partition. Each list has one value for each record."""

    receipt: LogReceipt
    """The receipt of them all, from `CommitTracker.track_fitting`."""

    bodies: Sequence[bytes | None]
    """What `Delivery.body` would be."""

    keys: Sequence[str | None]
    """What `Delivery.key` would be."""

    to_delivery: Callable[..., Delivery]
    """Makes a record's delivery from its own receipt, its body, its key and its `extras`.

    That receipt must be the delivery's `receipt`. Core may call this at any time, on any thread,
    or never. So it must change nothing, and must not fail.
    """

    extras: Sequence[Sequence[Any]] = ()
    """Any further lists that `to_delivery` needs, such as the records' headers."""

    def __post_init__(self) -> None:
        for column in self.bodies, self.keys, *self.extras:
            if len(column) != self.receipt.count:
                raise ValueError(
                    f"a run of {self.receipt.count} record(s) has a list of {len(column)}; "
                    "cut every list to `receipt.count`"
                )

    def part(self, start: int, stop: int) -> "Run":
        """Return the run of the records from `start` up to `stop`, which are counted from 0."""
        bodies, keys = self.bodies[start:stop], self.keys[start:stop]
        extras = [each[start:stop] for each in self.extras]
        return Run(self.receipt.part(start, stop), bodies, keys, self.to_delivery, extras)

    def deliveries(self) -> list[Delivery]:
        """Return a delivery for each record."""
        columns = self.receipt.split(), self.bodies, self.keys, *self.extras
        return list(map(self.to_delivery, *columns))


@runtime_checkable
class RunReader(Protocol):
    """A log's subscription that can hand over its records in runs.

    Core then makes a record's `Delivery` only if something asks for it, as a failure does.
    """

    async def receive_runs(self, max_messages: int, max_bytes: int) -> Sequence[Run]:
        """Do what `ByteBounded.receive_within` does, and return the same records as runs.

        Keep each to a few hundred records, since core copies what a batch leaves of one.
        """

    def ack_run(self, receipt: LogReceipt) -> Outcome:
        """Do what `ack` does, for the receipt of a run or of a part of one. Does no I/O."""
