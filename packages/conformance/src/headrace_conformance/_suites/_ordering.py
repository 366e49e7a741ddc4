"""What FIFO queues and logs promise."""

from collections.abc import Sequence

from headrace.ports import Delivery
from headrace_conformance._harness import Capability
from headrace_conformance._suite import promise
from headrace_conformance._suites._items import item_in, message, messages, numbers
from headrace_conformance._suites._reader import Reader, receipts
from headrace_conformance._suites._rig import Rig, TransportSuite
from headrace_conformance._suites._waiting import TICK, patiently

_FIFO = Capability.CONSUMER | Capability.KEY_ORDER | Capability.RELEASE
_LOG = Capability.CONSUMER | Capability.LOG

# Enough keys to reach more than one partition.
_MANY_KEYS = 16
_SMALL_CAPACITY = 6


async def _numbers_drained(reader: Reader, count: int) -> list[int]:
    done = await reader.drain(lambda so_far: len(numbers(so_far)) >= count, f"{count} messages")
    return numbers(done)


async def hand_over(rig: Rig) -> tuple[Reader, list[Delivery]]:
    """Have a newcomer take a partition. Gives the old owner, and what it holds from there."""
    owner, held = await rig.holding(*messages(_MANY_KEYS))
    newcomer = await rig.subscribe()
    taken: Sequence[Delivery] = ()
    async with patiently(rig.harness, "a second subscriber to be given a partition"):
        while not taken:
            await owner.poll(TICK)
            taken = await newcomer.poll(TICK)
    return owner, [each for each in held if each.partition == taken[0].partition]


class ConsumerOrdering(TransportSuite):
    @promise(_FIFO)
    async def test_a_key_in_flight_holds_back_that_key_alone(self, rig: Rig) -> None:
        """While a message is in flight, no more of its key is handed out, but other keys are.

        Send the key as the broker's group. Core counts on this to keep order between workers.
        """
        holder, held = await rig.holding(message(0, "busy"))
        await rig.send(message(1, "busy"), message(2, "free"))
        other = await rig.subscribe()
        assert numbers(await other.take(1) + await other.watch(rig.harness.quiet)) == [2]
        await holder.ack(held)
        assert numbers(await other.take(1)) == [1]

    @promise(_FIFO)
    async def test_a_released_key_comes_again_in_order(self, rig: Rig) -> None:
        """Messages of a key that are given back come again in order, ahead of its later ones.

        A release must keep a message's place. Sending it anew puts it at the back.
        """
        await rig.send(*messages(4, "key"))
        reader = await rig.subscribe()
        held = await reader.take(1)
        await reader.release(held)
        assert await _numbers_drained(reader, 4) == [0, 1, 2, 3]

    @promise(_FIFO | Capability.LEASES)
    async def test_an_expired_key_comes_again_in_order(self, rig: Rig) -> None:
        """When a lease runs out, that message comes again before the later ones of its key.

        An expiry must keep a message's place.
        """
        rig.use_short_lease()
        await rig.send(*messages(3, "key"))
        reader = await rig.subscribe()
        await reader.take(1)
        assert await _numbers_drained(reader, 3) == [0, 1, 2]

    @promise(_LOG)
    async def test_a_commit_never_passes_an_unsettled_record(self, rig: Rig) -> None:
        """A record that was not acknowledged comes again, even if all after it were.

        Commit only the unbroken run of settled records, which CommitTracker finds.
        """
        reader, held = await rig.holding(*messages(4, "key"))
        await reader.ack([held[0], *held[2:]])
        await reader.close()
        assert (await rig.leftovers(["key"], 0))[:1] == [1]

    @promise(_LOG)
    async def test_a_commit_catches_up_when_a_gap_closes(self, rig: Rig) -> None:
        """Records may be acknowledged in any order, and the commit never moves back.

        Commit the end of the settled run, not the position of the latest ack.
        """
        reader, held = await rig.holding(*messages(4, "key"))
        for n in (2, 1, 3, 0, 1):
            await reader.ack([held[n]])
        await reader.close()
        assert await rig.leftovers(["key"], 0) == []

    @promise(_LOG)
    async def test_a_stuck_record_bounds_its_partition(self, rig: Rig) -> None:
        """Behind an unsettled record a partition delivers at most `capacity`, and later resumes.

        Deliver no more than `CommitTracker.room`, and wake `receive` when an ack makes room.
        """
        count = 2 * _SMALL_CAPACITY
        await rig.send(*messages(count, "key"))
        reader = await rig.subscribe(capacity=_SMALL_CAPACITY)
        arrived = await reader.take(1)
        while more := await reader.watch(rig.harness.quiet):
            await reader.ack(more)
            arrived += more
        assert len(numbers(arrived)) <= _SMALL_CAPACITY
        await reader.ack(arrived[:1])
        await reader.drain(lambda rest: len(numbers(arrived + rest)) == count, "the rest")

    @promise(_LOG)
    async def test_a_stuck_partition_holds_up_no_other(self, rig: Rig) -> None:
        """While one partition waits behind an unsettled record, the others go on.

        Pause that partition alone. The harness must create at least two.
        """
        await rig.send(*(message(-n, "stuck") for n in range(1, _SMALL_CAPACITY + 2)))
        reader = await rig.subscribe(capacity=_SMALL_CAPACITY)
        (stuck,) = await reader.take(1)
        await reader.watch(rig.harness.quiet)
        await rig.send(*messages(_MANY_KEYS))
        async with patiently(rig.harness, "a record from another partition"):
            while {each.partition for each in await reader.poll()} <= {stuck.partition}:
                pass

    @promise(_LOG)
    async def test_a_key_stays_in_one_partition(self, rig: Rig) -> None:
        """Every delivery names its partition, and a key's records all name the same one.

        Set `Delivery.partition`, by the same names that `revoke` is given.
        """
        _, held = await rig.holding(*(message(n, f"key-{n % 4}") for n in range(12)))
        assert all(isinstance(each.partition, str) for each in held)
        assert len({(item_in(each).key, each.partition) for each in held}) == 4

    @promise(_LOG)
    async def test_a_partition_is_revoked_before_it_moves(self, rig: Rig) -> None:
        """A new subscriber gets a share of the partitions, and core is told before each one goes.

        Await `context.revoke` before letting go, or two workers will run one key at once.
        """
        owner, moved = await hand_over(rig)
        assert moved[0].partition in owner.context.revoked

    @promise(_LOG)
    async def test_a_receipt_from_a_lost_partition_is_refused(self, rig: Rig) -> None:
        """An ack for a partition that has moved fails for good, and does not raise.

        Call `CommitTracker.unassign` when a partition goes: its new owner commits it now.
        """
        owner, moved = await hand_over(rig)
        (outcome,) = await owner.subscription.ack(receipts(moved[:1]))
        assert outcome is not None
        assert not outcome.retryable
