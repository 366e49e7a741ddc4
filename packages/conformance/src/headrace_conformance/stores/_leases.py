"""What a `LeaseStore` promises."""

import asyncio
from typing import TypeAlias

from headrace.ports import Lease, LeaseStore
from headrace_conformance._suite import promise
from headrace_conformance.stores._harness import AWKWARD_TEXTS, Rivals, StoreSuite

Case: TypeAlias = Rivals[LeaseStore]


async def _stored(case: Case) -> list[Lease]:
    return sorted(await case.rival.list_leases(case.name), key=lambda lease: lease.name)


class LeaseStoreSuite(StoreSuite):
    """Tests a store of shard leases. Its `harness` fixture returns a `StoreHarness`."""

    @promise()
    async def test_a_lease_reads_back_as_last_written(self, case: Case) -> None:
        """Another worker at once lists a lease just as it was written, with None kept as None.

        Read consistently, replace every field on a swap, and keep a checkpoint as text.
        """
        assert isinstance(case.store, LeaseStore)
        assert await _stored(case) == []
        for lease in (Lease("shard", 1, "a", "b", "0" + "9" * 128), Lease("shard", 2)):
            assert await case.store.swap_lease(case.name, lease)
            assert await _stored(case) == [lease]

    @promise()
    async def test_a_swap_needs_the_very_next_counter(self, case: Case) -> None:
        """A swap that is late, or skips a counter, is refused and changes nothing.

        The write must be conditional on the stored counter, which is 0 for an absent lease.
        """
        assert not await case.store.swap_lease(case.name, Lease("shard", 2, "a"))
        current = Lease("shard", 2, "a", None, "9")
        assert await case.store.swap_lease(case.name, Lease("shard", 1, "a"))
        assert await case.store.swap_lease(case.name, current)
        for counter in (1, 2, 4):
            assert not await case.rival.swap_lease(
                case.name, Lease("shard", counter, "a", None, "5")
            )
        assert await _stored(case) == [current]

    @promise()
    async def test_a_repeated_swap_succeeds(self, case: Case) -> None:
        """Repeating a swap that took effect answers True, as its first reply may have been lost.

        When the condition fails, compare the stored lease with the one given.
        """
        for lease in (Lease("shard", 1, "a"), Lease("shard", 2, "a", "b", "5")):
            assert await case.store.swap_lease(case.name, lease)
            assert await case.store.swap_lease(case.name, lease)
            assert await _stored(case) == [lease]

    @promise()
    async def test_racing_swaps_have_one_winner(self, case: Case) -> None:
        """Of the workers that create or take a lease at once, exactly one succeeds.

        Compare and write in one atomic step.
        """
        for counter in (1, 2):
            bids = [Lease("shard", counter, f"worker-{n}") for n in range(6)]
            stores = [case.store, case.rival] * 3
            won = await asyncio.gather(
                *(store.swap_lease(case.name, bid) for store, bid in zip(stores, bids, strict=True))
            )
            assert won.count(True) == 1
            assert await _stored(case) == [bids[won.index(True)]]

    @promise()
    async def test_a_delete_needs_the_current_counter(self, case: Case) -> None:
        """Only the current counter deletes a lease, which can then be created afresh.

        The delete must be conditional, and answer False for a lease that is not there.
        """
        first, second = Lease("shard", 1, "a"), Lease("shard", 2, "b")
        assert not await case.store.delete_lease(case.name, first)
        await case.store.swap_lease(case.name, first)
        await case.rival.swap_lease(case.name, second)
        assert not await case.store.delete_lease(case.name, first)
        assert await _stored(case) == [second]
        assert await case.store.delete_lease(case.name, second)
        assert not await case.rival.swap_lease(case.name, Lease("shard", 3, "b"))
        assert await _stored(case) == []
        assert await case.store.swap_lease(case.name, first)

    @promise()
    async def test_a_scope_lists_its_own_leases_only(self, case: Case) -> None:
        """A scope lists all its leases, whatever their names, and none of another scope.

        Match the scope exactly, not by prefix, and pass names as values.
        """
        leases = [Lease(text, 1, text, text, text) for text in sorted(AWKWARD_TEXTS)]
        for lease in leases:
            assert await case.store.swap_lease(case.name, lease)
        other = Lease(leases[0].name, 1, "other")
        assert await case.store.swap_lease(f"{case.name}-other", other)
        assert await _stored(case) == leases
        assert await case.store.delete_lease(f"{case.name}-other", other)
        assert await _stored(case) == leases
