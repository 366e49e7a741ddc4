"""How a queue gives a message out again: by release, or when its lease runs out."""

import math

from headrace.ports import Release
from headrace_conformance._harness import Capability
from headrace_conformance._suite import promise
from headrace_conformance._suites._items import message, messages, numbers
from headrace_conformance._suites._reader import receipts
from headrace_conformance._suites._rig import Rig, TransportSuite
from headrace_conformance._suites._waiting import now, outcomes_of

_RELEASE = Capability.CONSUMER | Capability.RELEASE
_LEASES = Capability.CONSUMER | Capability.LEASES


class ConsumerRedelivery(TransportSuite):
    @promise(_RELEASE)
    async def test_a_released_message_comes_again_unchanged(self, rig: Rig) -> None:
        """A message that is given back comes again at once, with the same body, id and headers.

        `release` must end the lease, and the id must belong to the message, not to the delivery.
        """
        headers = {"note": "kept"} if rig.has(Capability.HEADERS) else {}
        reader, (first,) = await rig.holding(message(0, headers=headers))
        await reader.release([first])
        (again,) = await reader.take(1)
        assert (again.body, again.id, again.headers) == (first.body, first.id, first.headers)

    @promise(_RELEASE)
    async def test_each_failure_counts_an_attempt(self, rig: Rig) -> None:
        """`attempt` is 1 at first, and rises by one each time the message fails and comes again.

        Ask the broker for its count of deliveries. Core's backoff grows by it.
        """
        reader, held = await rig.holding(message(0))
        for _ in range(2):
            await reader.release(held[-1:])
            held += await reader.take(1)
        assert [each.attempt for each in held] == [1, 2, 3]

    @promise(_RELEASE | Capability.FREE_RELEASE)
    async def test_a_blameless_release_costs_no_attempt(self, rig: Rig) -> None:
        """A message that is given back with no error comes again with the same attempt.

        Look at `Release.error`: None means that no handler saw the message.
        """
        reader, held = await rig.holding(message(0))
        await reader.release(held, error=None)
        assert (await reader.take(1))[0].attempt == 1

    @promise(_RELEASE)
    async def test_each_release_has_its_own_delay(self, rig: Rig) -> None:
        """A released message stays away for its own delay, and one not named stays where it is.

        Look at the unit of `Release.delay`, which is seconds, for rounding down, and for one delay
        used for a whole call.
        """
        reader, held = await rig.holding(*messages(3))
        delay, started = rig.harness.short_lease, now()
        # The short delay goes first: LocalStack's FIFO queues end delays in order of receipt.
        releases = [
            Release(held[0].receipt, delay, "it failed"),
            Release(held[1].receipt, 4 * rig.harness.patience, "it failed"),
        ]
        for call in [releases] if reader.limits.max_receipts > 1 else [releases[:1], releases[1:]]:
            assert list(await reader.subscription.release(call)) == [None] * len(call)
        assert numbers(await reader.take(1)) == [0]
        assert (away := now() - started) >= 0.9 * delay, f"it was away {away:.2f} s of {delay:g}"
        assert await reader.watch(rig.harness.quiet) == []

    @promise(_RELEASE)
    async def test_a_held_message_is_hidden(self, rig: Rig) -> None:
        """While a delivery is held, nobody is given its message, the holder included.

        A receive must take the message and hide it in one step.
        """
        holder, _ = await rig.holding(message(0))
        other = await rig.subscribe()
        await holder.poll(0)
        assert await other.watch(rig.harness.quiet) + await holder.poll(0) == []

    @promise(_LEASES)
    async def test_a_lease_runs_out(self, rig: Rig) -> None:
        """A message that is left alone comes again when its lease ends, as a further attempt.

        `limits.lease` must be the time for which the broker really hides a message. Set
        `was_released` only if you know of a release: a lease also runs out after a crash.
        """
        rig.use_short_lease()
        await rig.send(message(0))
        reader, started = await rig.subscribe(), now()
        (first,), (again,) = await reader.take(1), await reader.take(1)
        assert now() - started >= 0.9 * rig.destination.lease
        assert again.id == first.id
        assert again.attempt > first.attempt
        assert not again.was_released

    @promise(_LEASES)
    async def test_extending_keeps_a_lease(self, rig: Rig) -> None:
        """A delivery whose lease is extended in time stays hidden, and can still be acknowledged.

        `extend` must reach the broker, and start the whole lease afresh.
        """
        expiry = rig.use_short_lease(2)
        await rig.send(message(0))
        holder, other = await rig.subscribe(), await rig.subscribe()
        renewed = now()
        held = await holder.take(1)
        end = now() + expiry + rig.harness.quiet
        while now() < end:
            stolen = await other.watch(rig.destination.lease / 4)
            asked = now()
            outcomes = await holder.subscription.extend(receipts(held))
            rig.require_lease_held(renewed)
            assert stolen == []
            assert list(outcomes) == [None]
            renewed = asked
        await holder.ack(held)

    @promise(_LEASES)
    async def test_extensions_do_not_add_up(self, rig: Rig) -> None:
        """However often a lease was extended, it ends one lease after the last time.

        Count the new lease from now, not from its old end: a dead worker's messages must return.
        """
        rig.use_short_lease()
        reader, held = await rig.holding(message(0))
        for _ in range(math.ceil(1.2 * rig.harness.patience / rig.destination.lease)):
            await reader.subscription.extend(receipts(held))
        assert numbers(await reader.take(1)) == [0]

    @promise(_LEASES)
    async def test_a_stale_receipt_fails_alone(self, rig: Rig) -> None:
        """A receipt whose lease ran out does not raise, is not retryable, and harms no other.

        Give each receipt its own outcome. Core would repeat a retryable one for ever.
        """
        rig.use_short_lease()
        reader, (stale,) = await rig.holding(message(0))
        await reader.take(1)
        await rig.send(message(1))
        started, held = now(), await reader.take(1)
        while numbers(held) != [1]:
            started, held = now(), await reader.take(1)
        both = receipts([stale, *held])[-reader.limits.max_receipts :]
        for call in (reader.subscription.extend, reader.subscription.ack):
            *of_stale, of_fresh = await call(both)
            rig.require_lease_held(started)
            assert of_fresh is None
            assert not any(outcome and outcome.retryable for outcome in of_stale)

    @promise(_LEASES | Capability.FENCING)
    async def test_a_stale_receipt_settles_nothing(self, rig: Rig) -> None:
        """Once a message is handed out again, its old receipt cannot extend, release or ack it.

        A receipt must name the delivery, not just the message. Pass it to the broker in each of
        the three calls, and report the broker's refusal as a `Failure`.
        """
        rig.use_short_lease()
        reader, (stale,) = await rig.holding(message(0))
        await reader.take(1)
        subscription = reader.subscription
        outcomes = {
            "extend": await outcomes_of(subscription.extend([stale.receipt]), 1),
            "release": await outcomes_of(subscription.release([Release(stale.receipt)]), 1),
            "ack": await outcomes_of(subscription.ack([stale.receipt]), 1),
        }
        took_it = [name for name, outcome in outcomes.items() if outcome == [None]]
        assert not took_it, f"{' and '.join(took_it)} reported success for a stale receipt"
        assert numbers(await reader.take(1)) == [0]
