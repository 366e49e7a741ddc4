"""The port through which workers share the shards of a stream."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from msgspec import Struct


class Lease(Struct, frozen=True):
    """A record of which worker reads a shard, and how far the shard has been handled."""

    name: str
    """Identifies the lease within its scope."""

    counter: int = 1
    """Goes up by one with every write, so that a worker with an outdated copy cannot write.

    If the counter stops changing, the other workers conclude that the owner has died.
    """

    owner: str | None = None
    """The worker that reads the shard, or None if no worker does."""

    successor: str | None = None
    """A worker that has asked the owner to hand the shard over to it."""

    checkpoint: str | None = None
    """How far the shard has been handled. The store keeps this text and does not interpret it."""


@runtime_checkable
class LeaseStore(Protocol):
    """Stores the leases of shards. It changes a lease only by compare-and-swap, and needs no clock.

    The adapter makes its calls inside `async with store`, and may enter the store again while it is
    open. A `scope` names a separate set of leases. A call that fails raises `TransportError`, and
    may or may not have taken effect.
    """

    async def __aenter__(self) -> object: ...

    async def __aexit__(self, *exc_info: object) -> None: ...

    async def list_leases(self, scope: str) -> Sequence[Lease]:
        """Return every lease in the scope, each as it was last written."""

    async def swap_lease(self, scope: str, lease: Lease) -> bool:
        """Write the lease only if the stored counter is `lease.counter - 1`. Return True if so.

        A lease that is not stored counts as having a counter of 0. Also return True if an identical
        lease is already stored, so that repeating a call is harmless.
        """

    async def delete_lease(self, scope: str, lease: Lease) -> bool:
        """Delete the lease only if the stored counter is `lease.counter`. Return True if so."""
