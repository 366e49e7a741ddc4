"""What a `ClaimStore` promises."""

import asyncio
from typing import TypeAlias

from headrace.ports import Claim, ClaimStore
from headrace_conformance._suite import promise
from headrace_conformance.stores._harness import AWKWARD_TEXTS, LONG, Rivals, StoreSuite

Case: TypeAlias = Rivals[ClaimStore]

GRANTED, HELD, COMPLETED = Claim.GRANTED, Claim.HELD, Claim.COMPLETED


async def _rival_claims(case: Case, *keys: str) -> list[Claim]:
    return list(await case.rival.claim_keys(case.name, keys, "rival", LONG))


class ClaimStoreSuite(StoreSuite):
    """Tests a store of idempotency keys. Its `harness` fixture returns a `StoreHarness`."""

    @promise()
    async def test_each_key_is_answered_in_order(self, case: Case) -> None:
        """A claim says of each key, in order, whether it is granted, held or completed.

        Answer by the caller's order of keys, not by the order of the store's reply.
        """
        assert isinstance(case.store, ClaimStore)
        granted = await case.store.claim_keys(case.name, ["z", "m"], "first", LONG)
        assert list(granted) == [GRANTED, GRANTED]
        await case.store.complete_keys(case.name, ["m"], LONG)
        assert await _rival_claims(case, "z", "a", "m", "b") == [HELD, GRANTED, COMPLETED, GRANTED]

    @promise()
    async def test_racing_claims_grant_each_key_once(self, case: Case) -> None:
        """Of the owners that claim a key at once, exactly one is granted it.

        Check and write in one atomic step, and take locks in one order.
        """
        keys = [f"key-{n}" for n in range(10)]

        async def granted(owner: int) -> list[str]:
            store, order = (case.store, keys) if owner % 2 else (case.rival, keys[::-1])
            answers = await store.claim_keys(case.name, order, f"owner-{owner}", LONG)
            return [key for key, answer in zip(order, answers, strict=True) if answer is GRANTED]

        wins = await asyncio.gather(*map(granted, range(4)))
        assert sorted(key for each in wins for key in each) == keys

    @promise()
    async def test_claims_and_completions_expire(self, case: Case) -> None:
        """A key is granted again once its claim, or the memory of its completion, has expired.

        Compare the expiry with the clock on each claim. Do not count on a background delete.
        """
        await case.store.claim_keys(case.name, ["held"], "first", case.harness.short_lease)
        await case.store.claim_keys(case.name, ["done"], "first", LONG)
        await case.store.complete_keys(case.name, ["done"], case.harness.short_lease)
        await case.outlast_short_lease()
        assert await _rival_claims(case, "held", "done") == [GRANTED, GRANTED]
        late = await case.store.claim_keys(case.name, ["held", "done"], "first", LONG)
        assert list(late) == [HELD, HELD]

    @promise()
    async def test_renewal_and_completion_outlast_the_first_claim(self, case: Case) -> None:
        """An owner's second claim, or a completion, replaces the expiry of its first.

        Write the new expiry when the owner matches, and on completion.
        """
        keys = ["renewed", "done"]
        await case.store.claim_keys(case.name, keys, "first", case.harness.short_lease)
        assert list(await case.store.claim_keys(case.name, keys[:1], "first", LONG)) == [GRANTED]
        await case.store.complete_keys(case.name, keys[1:], LONG)
        await case.outlast_short_lease()
        assert await _rival_claims(case, *keys) == [HELD, COMPLETED]

    @promise()
    async def test_completion_wins_whoever_holds_the_key(self, case: Case) -> None:
        """A completed key is completed for all, its holder too, even if nobody had claimed it.

        Completing takes no condition, and must clear the owner.
        """
        await _rival_claims(case, "held")
        await case.store.complete_keys(case.name, ["held", "unknown"], LONG)
        assert await _rival_claims(case, "held", "unknown") == [COMPLETED, COMPLETED]

    @promise()
    async def test_release_ends_only_the_owners_claims(self, case: Case) -> None:
        """A release frees the owner's own claims, and leaves others' and completed keys alone.

        Make the delete conditional on the owner, and treat a failed condition as success.
        """
        await case.store.claim_keys(case.name, ["mine", "done"], "first", LONG)
        await case.store.claim_keys(case.name, ["theirs"], "second", LONG)
        await case.store.complete_keys(case.name, ["done"], LONG)
        keys = ["mine", "done", "theirs", "unknown"]
        await case.store.release_keys(case.name, keys, "first")
        assert await _rival_claims(case, *keys) == [GRANTED, COMPLETED, HELD, GRANTED]

    @promise()
    async def test_scopes_share_no_keys(self, case: Case) -> None:
        """A key in one scope says nothing of any key in another.

        If scope and key are joined into one text, no separator may make two pairs alike.
        """
        await case.store.complete_keys(f"{case.name}-other", ["key"], LONG)
        joints = ["", ":", "#", "/", "|", " "]
        for joint in joints:
            await case.store.complete_keys(f"{case.name}{joint}a", ["b"], LONG)
        keys = ["key", *(f"a{joint}b" for joint in joints)]
        assert await _rival_claims(case, *keys) == [GRANTED] * len(keys)

    @promise()
    async def test_any_text_is_a_key(self, case: Case) -> None:
        """Keys are any texts, of any length, and differ if any character does.

        Hash a key that the store cannot hold as it is. Never cut it short.
        """
        keys = [*AWKWARD_TEXTS, "", "a", "A", "a\0b", "a\0c", "x" * 9000 + "1", "x" * 9000 + "2"]
        await case.store.complete_keys(case.name, keys[::2], LONG)
        expected = [GRANTED if n % 2 else COMPLETED for n in range(len(keys))]
        assert await _rival_claims(case, *keys) == expected

    @promise()
    async def test_any_number_of_keys_fits_a_call(self, case: Case) -> None:
        """A call may hold no keys, or more than one request to the store can.

        Split the keys to the store's limit, and make no request for none.
        """
        assert await _rival_claims(case) == []
        await case.store.complete_keys(case.name, [], LONG)
        await case.store.release_keys(case.name, [], "first")
        keys = [str(n) for n in range(130)]
        await case.store.complete_keys(case.name, keys[:110], LONG)
        assert await _rival_claims(case, *keys) == [COMPLETED] * 110 + [GRANTED] * 20

    @promise()
    async def test_claims_survive_leaving_the_store(self, case: Case) -> None:
        """Blocks may be nested, and what was written in one is there in the next.

        Count the entries, and disconnect only when the last has left.
        """
        store = case.harness.store()
        async with store:
            async with store:
                await store.complete_keys(case.name, ["inner"], LONG)
            await store.complete_keys(case.name, ["outer"], LONG)
        async with store:
            answers = await store.claim_keys(case.name, ["inner", "outer"], "first", LONG)
        assert list(answers) == [COMPLETED, COMPLETED]
