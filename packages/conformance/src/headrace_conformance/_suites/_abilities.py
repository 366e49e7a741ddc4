"""The promises of the abilities that a subscription may add."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from unittest import mock

import pytest

from headrace import TransportError
from headrace.ports import ByteBounded, Delivery, PartitionOwner, Pingable
from headrace_conformance._harness import Capability
from headrace_conformance._suite import TooSlowError, promise
from headrace_conformance._suites._items import message, numbers
from headrace_conformance._suites._ordering import hand_over
from headrace_conformance._suites._reader import Reader
from headrace_conformance._suites._rig import Rig, TransportSuite
from headrace_conformance._suites._waiting import TICK, now, patiently, until

_PING = Capability.CONSUMER | Capability.PING
_BYTE_BOUND = Capability.CONSUMER | Capability.BYTE_BOUND
_LEASED_AT = Capability.CONSUMER | Capability.LEASES | Capability.LEASED_AT
_DELIVERY_LIMIT = Capability.CONSUMER | Capability.RELEASE | Capability.DELIVERY_LIMIT
_OWNERSHIP = Capability.CONSUMER | Capability.LOG | Capability.OWNERSHIP

_MAX_BYTES = 1000
_DAY = 86_400


def _pingable(reader: Reader) -> Pingable:
    assert isinstance(reader.subscription, Pingable)
    return reader.subscription


def _owns(reader: Reader, delivery: Delivery) -> bool:
    assert isinstance(reader.subscription, PartitionOwner)
    return reader.subscription.owns(delivery.partition or "")


async def _owning(rig: Rig) -> tuple[Reader, Delivery]:
    reader, (held,) = await rig.holding(message(0))
    await until(rig.harness, lambda: _owns(reader, held), "the subscriber to own its partition")
    return reader, held


async def _on_last_delivery(rig: Rig) -> tuple[Reader, list[Delivery]]:
    reader, held = await rig.holding(message(0))
    assert reader.limits.max_deliveries is not None
    for _ in range(reader.limits.max_deliveries - 1):
        await reader.release(held)
        held = await reader.take(1)
    return reader, held


@contextmanager
def _after_a_freeze(seconds: float) -> Iterator[None]:
    """Every clock has moved on, and no timer has run. The block must not await."""
    loop = asyncio.get_running_loop()
    later, monotonic, wall = (clock() + seconds for clock in (now, time.monotonic, time.time))
    with (
        mock.patch.object(loop, "time", return_value=later),
        mock.patch.multiple(time, monotonic=lambda: monotonic, time=lambda: wall),
    ):
        yield


class ConsumerAbilities(TransportSuite):
    @promise(_PING)
    async def test_a_ping_passes_beside_a_receive_and_takes_nothing(self, rig: Rig) -> None:
        """A ping passes while a receive is waiting, and leaves the messages alone.

        Make a request that changes nothing, and that needs no lock which `receive` holds.
        """
        await rig.send(message(0))
        reader = await rig.subscribe()
        async with patiently(rig.harness, "a ping to pass"):
            await _pingable(reader).ping()
        assert (await reader.take(1))[0].attempt == 1
        await reader.watch(5 * TICK)
        async with patiently(rig.harness, "a ping to pass beside a receive"):
            await _pingable(reader).ping()

    @promise(_PING | Capability.OUTAGES)
    async def test_a_ping_fails_for_as_long_as_an_outage_lasts(self, rig: Rig) -> None:
        """In an outage a ping raises TransportError or waits. After it, pings pass again.

        Ask the broker each time. An answer from a cache would keep a lost worker looking healthy.
        """
        reader, _ = await rig.holding(message(0))
        await _pingable(reader).ping()
        with rig.harness.outage(), pytest.raises((TransportError, TimeoutError)):
            await asyncio.wait_for(_pingable(reader).ping(), 2 * rig.harness.quiet)
        async with patiently(rig.harness, "a ping to pass after the outage"):
            while True:
                with suppress(TransportError):
                    return await _pingable(reader).ping()
                await asyncio.sleep(5 * TICK)

    @promise(_BYTE_BOUND)
    async def test_a_receive_keeps_within_its_bytes(self, rig: Rig) -> None:
        """`receive_within` returns at most `max_bytes` of bodies, and the rest comes in its turn.

        Stop before the message that would pass the bound, and keep it for the next call.
        """
        await rig.send(*(message(n, "key", "x" * (n % 4 * 150)) for n in range(12)))
        reader, arrived = await rig.subscribe(), list[Delivery]()
        assert isinstance(reader.subscription, ByteBounded)
        reader.max_bytes = _MAX_BYTES
        async with patiently(rig.harness, lambda: f"12 messages; these came: {numbers(arrived)}"):
            while len(numbers(arrived)) < 12:
                deliveries = await reader.pull()
                assert sum(len(each.body or b"") for each in deliveries) <= _MAX_BYTES
                arrived += deliveries
        assert {each.attempt for each in arrived} == {1}
        assert numbers(arrived) == list(range(12)) or not rig.has(Capability.KEY_ORDER)

    @promise(_BYTE_BOUND)
    async def test_a_message_over_the_bound_comes_alone(self, rig: Rig) -> None:
        """A message that is larger than `max_bytes` is still delivered, with no other.

        Return the first message whatever its size, or it would block its queue for ever.
        """
        await rig.send(*(message(n, text="x" * _MAX_BYTES) for n in range(3)))
        reader, arrived = await rig.subscribe(), list[Delivery]()
        reader.max_bytes = _MAX_BYTES
        async with patiently(rig.harness, lambda: f"3 messages; these came: {numbers(arrived)}"):
            while len(numbers(arrived)) < 3:
                deliveries = await reader.pull()
                assert len(deliveries) <= 1
                arrived += deliveries

    @promise(_LEASED_AT)
    async def test_a_message_that_was_waited_for_has_lease_left(self, rig: Rig) -> None:
        """`leased_at` is a time on the loop's clock, and a long wait does not use the lease up.

        Read `loop.time()` before each request, and keep a long poll shorter than the lease.
        """
        rig.use_short_lease()
        await rig.sender()
        reader, lease = await rig.subscribe(), rig.destination.lease
        await reader.watch(1.1 * lease)
        sent_at = now()
        await rig.send(message(0))
        (delivery,) = await reader.take(1)
        assert delivery.leased_at is not None
        assert delivery.leased_at <= now()
        if delivery.leased_at + lease <= sent_at:  # as it also is if the machine stalled
            raise TooSlowError("by `leased_at`, the lease was over before the message was sent")

    @promise(_LEASED_AT | Capability.SLOW_REPLIES)
    async def test_a_slow_reply_uses_up_the_lease(self, rig: Rig) -> None:
        """`leased_at` is from before the request, so the time that the reply took counts.

        Read the clock before you call the broker. A worker may be frozen while it waits.
        """
        await rig.send(message(0))
        reader, delay = await rig.subscribe(), rig.harness.quiet
        with rig.harness.slow_replies(delay):
            (delivery,) = await reader.take(1)
        assert delivery.leased_at is not None
        assert now() - delivery.leased_at >= 0.9 * delay

    @promise(_DELIVERY_LIMIT)
    async def test_a_message_comes_max_deliveries_times(self, rig: Rig) -> None:
        """A message that keeps failing is delivered `limits.max_deliveries` times, and no more.

        Core goes by this number to tell a message's last delivery. Count the first one too.
        """
        reader, held = await _on_last_delivery(rig)
        assert held[0].attempt == reader.limits.max_deliveries
        await reader.release(held)
        assert await reader.watch(rig.harness.quiet + rig.harness.lateness) == []

    @promise(_DELIVERY_LIMIT | Capability.FREE_RELEASE)
    async def test_a_blameless_release_is_free_on_the_last_delivery(self, rig: Rig) -> None:
        """`limits.free_releases` is True, and holds even on a message's last delivery.

        Undo the count before you compare it with the limit.
        """
        reader, held = await _on_last_delivery(rig)
        assert reader.limits.free_releases
        await reader.release(held, error=None)
        assert (await reader.take(1))[0].attempt == held[0].attempt

    @promise(_OWNERSHIP)
    async def test_a_partition_that_moved_is_not_owned(self, rig: Rig) -> None:
        """`owns` is False for a partition that another subscriber has taken.

        Answer for each partition, by the name in `Delivery.partition`.
        """
        owner, moved = await hand_over(rig)
        assert not _owns(owner, moved[0])

    @promise(_OWNERSHIP)
    async def test_a_worker_that_was_frozen_owns_nothing(self, rig: Rig) -> None:
        """`owns` is True for a partition in hand, and False at once after a long freeze.

        Compare the clock with the last renewal. A timer would run too late.
        """
        reader, held = await _owning(rig)
        with _after_a_freeze(_DAY):
            still_owns = _owns(reader, held)
        assert not still_owns

    @promise(_OWNERSHIP | Capability.OUTAGES)
    async def test_ownership_lapses_in_an_outage_and_returns(self, rig: Rig) -> None:
        """In an outage `owns` turns False. After it, the partition is owned again.

        Count only renewals that the broker confirmed. The harness needs a short session or lease.
        """
        reader, held = await _owning(rig)
        with rig.harness.outage():
            await until(rig.harness, lambda: not _owns(reader, held), "the ownership to lapse")
        async with patiently(rig.harness, "the partition to be owned again"):
            while not _owns(reader, held):
                await reader.watch(5 * TICK)
