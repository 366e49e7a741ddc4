"""The promises of the `Consumer` port."""

import asyncio
from contextlib import suppress

import pytest

from headrace import ConfigurationError
from headrace.ports import Consumer, Delivery, Ordering
from headrace_conformance._harness import Capability, Harness
from headrace_conformance._suite import promise
from headrace_conformance._suites._abilities import ConsumerAbilities
from headrace_conformance._suites._cancelling import ConsumerCancelling
from headrace_conformance._suites._connections import ConsumerConnections
from headrace_conformance._suites._final_releases import ConsumerFinalReleases
from headrace_conformance._suites._items import item_in, message, messages, numbers
from headrace_conformance._suites._looking import Looking
from headrace_conformance._suites._mixups import ConsumerMixups
from headrace_conformance._suites._ordering import ConsumerOrdering
from headrace_conformance._suites._outages import ConsumerOutages
from headrace_conformance._suites._places import ConsumerPlaces
from headrace_conformance._suites._reader import Reader, RecordingContext, receipts
from headrace_conformance._suites._redelivery import ConsumerRedelivery
from headrace_conformance._suites._rig import Rig, new_destination
from headrace_conformance._suites._runs import ConsumerRuns
from headrace_conformance._suites._waiting import (
    TICK,
    no_task_left,
    now,
    patiently,
)

_CONSUMER = Capability.CONSUMER

_MOST_RECEIPTS = 100
_MOST_RECEIVES = 4
_SPINS = 100


async def _warm_reader(rig: Rig) -> Reader:
    """A subscription that has surely joined its group, and has nothing left to read."""
    reader, held = await rig.holding(message(-1))
    await reader.ack(held)
    return reader


class ConsumerSuite(
    ConsumerRedelivery,
    ConsumerOrdering,
    ConsumerOutages,
    ConsumerAbilities,
    ConsumerRuns,
    ConsumerFinalReleases,
    ConsumerPlaces,
    ConsumerCancelling,
    ConsumerConnections,
    ConsumerMixups,
    Looking,
):
    """Tests that a transport keeps the promises of the `Consumer` port."""

    @promise()
    def test_the_consumer_role_is_declared(self, harness: Harness) -> None:
        """The transport is a Consumer just if its harness declares CONSUMER.

        A role that the harness leaves out is untested.
        """
        is_consumer = isinstance(harness.transport(new_destination(harness)), Consumer)
        assert is_consumer == (Capability.CONSUMER in harness.capabilities)

    @promise(_CONSUMER)
    async def test_receive_limits_match_the_capabilities(self, rig: Rig) -> None:
        """Every limit is positive, and the lease and ordering are what the harness declares.

        Compare `Subscription.limits` with `capabilities`. The harness must use `destination.lease`.
        """
        limits = (await rig.subscribe()).limits
        is_log = limits.ordering is Ordering.LOG
        assert min(limits.max_messages, limits.max_receipts) >= 1
        assert min(limits.max_receives, limits.max_acks) >= 1
        assert limits.lease == (rig.destination.lease if rig.has(Capability.LEASES) else None)
        assert rig.has(Capability.KEY_ORDER) == (limits.ordering is not Ordering.NONE)
        assert rig.has(Capability.LOG) == is_log
        assert rig.has(Capability.RELEASE) != is_log
        assert limits.max_receives == 1 or not is_log
        assert rig.has(Capability.FREE_RELEASE) or not limits.free_releases

    @promise(_CONSUMER)
    async def test_a_delivery_is_well_formed(self, rig: Rig) -> None:
        """A first delivery has bytes for a body, an id of its own, attempt 1 and no error.

        Look at how a Delivery is built. Only a log sets `partition`.
        """
        _, held = await rig.holding(*messages(3))
        assert len({each.id for each in held}) == 3
        for each in held:
            assert (type(each.body), type(each.id)) == (bytes, str)
            assert (each.attempt, each.error) == (1, None)
            assert (each.partition is not None) == rig.has(Capability.LOG)

    @promise(_CONSUMER)
    async def test_receive_returns_no_more_than_asked(self, rig: Rig) -> None:
        """`receive` never returns more than it was asked for, and the rest is not lost.

        This is how a slow handler stops the fetching. Keep any surplus for the next call.
        """
        await rig.send(*messages(7))
        reader, seen = await rig.subscribe(), set[int]()
        async with patiently(rig.harness, lambda: f"7 messages; these came: {seen}"):
            while len(seen) < 7:
                deliveries = await reader.poll(most=2)
                assert len(deliveries) <= 2
                seen.update(numbers(deliveries))

    @promise(_CONSUMER)
    async def test_a_waiting_receive_gets_a_new_message(self, rig: Rig) -> None:
        """A message sent to an idle subscriber is delivered, without waiting for a full page.

        Look at what wakes `receive`, and return as soon as there is anything.
        """
        reader = await _warm_reader(rig)
        await reader.watch(5 * TICK)
        await rig.send(message(0))
        await reader.drain(lambda so_far: 0 in numbers(so_far), "the new message")

    @promise(_CONSUMER)
    async def test_an_idle_receive_waits(self, rig: Rig) -> None:
        """With nothing to deliver, `receive` waits a while before it returns.

        Core calls again at once, so a receive that does not wait burns a core.
        """
        subscription, calls = (await rig.subscribe()).subscription, 0
        with suppress(TimeoutError):
            async with asyncio.timeout(rig.harness.quiet):
                while calls < _SPINS:
                    assert not await subscription.receive(1)
                    calls += 1
        assert calls < _SPINS

    @promise(_CONSUMER)
    async def test_interrupt_ends_a_waiting_receive(self, rig: Rig) -> None:
        """`interrupt` makes a waiting receive return, and the subscription works on afterwards.

        An idle worker stops through this, and a paused one resumes. It must not last.
        """
        reader = await _warm_reader(rig)
        await reader.watch(5 * TICK)
        await reader.stop_receiving()
        await rig.send(message(0))
        await reader.drain(lambda so_far: 0 in numbers(so_far), "a message after the interrupt")

    @promise(_CONSUMER)
    async def test_a_waiting_receive_can_be_cancelled(self, rig: Rig) -> None:
        """Cancelling a waiting receive ends it, with CancelledError.

        Look for `except BaseException`, or a shield: a shutdown must be able to end.
        """
        subscription = (await rig.subscribe()).subscription
        async with patiently(rig.harness, "a cancelled receive to end"):
            cancelled = False
            while not cancelled:
                receiving = asyncio.create_task(subscription.receive(1))
                await asyncio.wait([receiving], timeout=TICK / 4)
                cancelled = receiving.cancel()
            await asyncio.wait([receiving])
        assert receiving.cancelled()

    @promise(_CONSUMER)
    async def test_overlapping_receives_get_different_messages(self, rig: Rig) -> None:
        """`max_receives` calls may wait at once, and no message goes to two of them.

        Look for state that calls share.
        """
        reader = await rig.subscribe()
        count = min(reader.limits.max_receives, _MOST_RECEIVES)

        async def receive_one() -> Delivery:
            while True:
                for delivery in await reader.subscription.receive(1):
                    return delivery
                await asyncio.sleep(TICK)

        async with patiently(rig.harness, "each receive to get one"), asyncio.TaskGroup() as group:
            calls = [group.create_task(receive_one()) for _ in range(count)]
            await rig.send(*messages(count))
        assert sorted(item_in(call.result()).n for call in calls) == list(range(count))

    @promise(_CONSUMER)
    async def test_an_ack_of_the_most_receipts_passes(self, rig: Rig) -> None:
        """An ack of `max_receipts` gets one outcome for each, and all are successes.

        Look at `max_receipts`, and at the ids of the call's entries.
        """
        reader = await rig.subscribe()
        count = min(reader.limits.max_receipts, _MOST_RECEIPTS)
        await rig.send(*messages(count))
        held = await reader.take(count)
        assert list(await reader.subscription.ack(receipts(held))) == [None] * count

    @promise(_CONSUMER)
    async def test_an_acked_message_never_comes_again(self, rig: Rig) -> None:
        """A message that was acknowledged is not delivered to a later subscriber.

        `ack` must reach the broker, at the latest when the subscription closes.
        """
        expiry = rig.use_short_lease()
        await rig.send(*messages(2))
        reader, started = await rig.subscribe(), now()
        held = await reader.take(2)
        try:
            await reader.ack(held)
        finally:
            rig.require_lease_held(started)
        await reader.close()
        assert await rig.leftovers(["key-0", "key-1"], expiry) == []

    @promise(_CONSUMER)
    async def test_an_unacked_message_outlives_its_subscriber(self, rig: Rig) -> None:
        """A message that was received but not acknowledged goes to the next subscriber.

        Neither receiving nor closing may acknowledge. Turn off the client's automatic commits.
        """
        rig.use_short_lease()
        reader, (first,) = await rig.holding(message(0))
        await reader.close()
        (again,) = await (await rig.subscribe()).take(1)
        assert (again.body, again.id) == (first.body, first.id)

    @promise(_CONSUMER)
    async def test_a_repeated_ack_is_harmless(self, rig: Rig) -> None:
        """Acknowledging a receipt again does not raise, and is not retryable.

        Core repeats a call whose reply was lost.
        """
        reader, held = await rig.holding(message(0))
        await reader.ack(held)
        (outcome,) = await reader.subscription.ack(receipts(held))
        assert outcome is None or not outcome.retryable

    @promise(_CONSUMER)
    async def test_an_ack_does_not_wait_for_a_receive(self, rig: Rig) -> None:
        """An ack passes while a receive is waiting.

        Look for one lock or one connection that both need.
        """
        reader, held = await rig.holding(message(0))
        await reader.watch(5 * TICK)
        await reader.ack(held)

    @promise(_CONSUMER | Capability.ACK_FAULTS)
    async def test_a_failed_ack_is_reported(self, rig: Rig) -> None:
        """An entry of an ack that fails gets a retryable failure in its place, and passes later.

        A call that succeeds can still hold failed entries. Match each result to its receipt.
        """
        reader, held = await rig.holding(*messages(3))
        rig.harness.fail_ack(1)
        first, failed, last = await reader.subscription.ack(receipts(held))
        assert failed is not None, "an ack that the broker failed was reported as done"
        assert failed.retryable
        assert (first, last) == (None, None)
        await reader.ack(held[1:2])

    @promise(_CONSUMER)
    async def test_competing_subscribers_lose_nothing(self, rig: Rig) -> None:
        """Two subscribers get every message between them, and from a queue each just once.

        A receive must take a message and hide it in one step. A log may repeat at a rebalance.
        """
        readers = [await rig.subscribe(), await rig.subscribe()]
        arrived: list[Delivery] = []

        async def compete(reader: Reader) -> None:
            while len(numbers(arrived)) < 30:
                arrived.extend(await reader.pull(5 * TICK))

        async with patiently(rig.harness, lambda: f"30 messages; {len(numbers(arrived))} came"):
            await rig.sender()
            await asyncio.gather(rig.send(*messages(30)), *map(compete, readers))
        assert len(arrived) == 30 or rig.has(Capability.LOG)

    @promise(_CONSUMER)
    async def test_closing_under_load_loses_nothing(self, rig: Rig) -> None:
        """What a subscription holds or has fetched when it is cut short goes to the next one.

        Look for messages that are prefetched and then dropped, or committed at close.
        """
        rig.use_short_lease()
        await rig.send(*messages(20))
        reader = await rig.subscribe()
        acked = await reader.take(3)
        await reader.subscription.ack(receipts(acked[:1]))
        await reader.poll(0)
        await reader.abandon()
        rest = set(range(20)) - set(numbers(acked[:1]))
        successor = await rig.subscribe()
        await successor.drain(lambda so_far: rest <= set(numbers(so_far)), "the other 19")

    @promise(_CONSUMER)
    async def test_a_subscription_closes_cleanly_and_opens_again(self, rig: Rig) -> None:
        """Closing a subscription leaves no task, and its transport can open another.

        Keep connections and tasks in the subscription, and end them on the way out.
        """
        consumer = await rig.transport()
        async with consumer.open_sender() as sender:
            assert list(await sender.send([message(0)])) == [None]
        for _ in range(2):
            async with (
                no_task_left(rig.harness),
                Reader(rig.harness, consumer, RecordingContext()) as reader,
            ):
                held = await reader.take(1)
                if rig.has(Capability.RELEASE):
                    await reader.release(held)

    @promise(_CONSUMER | Capability.EXISTENCE_CHECK)
    async def test_a_missing_destination_stops_the_subscription(self, rig: Rig) -> None:
        """Subscribing to a destination that does not exist raises HR019, with its name.

        Ask the broker in `subscribe`, and create nothing: a misspelt name must not look idle.
        """
        with pytest.raises(ConfigurationError, match=rig.destination.name) as raised:
            async with rig.harness.transport(rig.destination).subscribe(RecordingContext()):
                pass
        assert raised.value.code == "HR019"
