"""What a consumer promises when its broker goes away."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

import pytest

from headrace import TransportError
from headrace.ports import Failure, Outcome, Pingable, Release
from headrace_conformance._harness import Capability
from headrace_conformance._suite import promise
from headrace_conformance._suites._items import message, numbers
from headrace_conformance._suites._reader import receipts
from headrace_conformance._suites._rig import Rig, TransportSuite
from headrace_conformance._suites._waiting import (
    TICK,
    no_task_left,
    now,
    outcomes_of,
    patiently,
    persistently,
)

_OUTAGES = Capability.CONSUMER | Capability.OUTAGES
_EMPTY_POLLS = 3


class ConsumerOutages(TransportSuite):
    @promise(_OUTAGES)
    async def test_subscribing_in_an_outage_fails_clearly(self, rig: Rig) -> None:
        """Subscribing while the broker is out of reach raises TransportError.

        Reach the broker in `subscribe`, and let none of the client's own errors escape.
        """
        await rig.transport()
        with rig.harness.outage(), pytest.raises(TransportError):
            await rig.subscribe()

    @promise(_OUTAGES)
    async def test_a_subscription_outlives_an_outage(self, rig: Rig) -> None:
        """In an outage `receive` waits or fails as retryable. After it, messages flow again.

        Turn the client's connection errors into a retryable TransportError, and reconnect.
        """
        rig.use_short_lease()  # the broker may hand a message to a poll whose connection is gone
        await rig.send(message(0))
        reader = await rig.subscribe()
        await reader.drain(bool, "a message before the outage")
        await reader.watch(5 * TICK)
        with rig.harness.outage():
            await reader.watch(rig.harness.quiet)
        await rig.send(message(1))
        await reader.drain(lambda so_far: 1 in numbers(so_far), "a message after the outage")

    @promise(_OUTAGES | Capability.RELEASE)
    async def test_a_receipt_outlives_an_outage(self, rig: Rig) -> None:
        """In an outage an ack, release or extension fails as retryable, and its receipt lives on.

        Never report a call that the broker did not get, and keep receipts across connections. A
        `Failure` is final unless you pass `retryable=True`.
        """
        reader, held = await rig.holding(message(0))
        subscription = reader.subscription
        calls: dict[str, Callable[[], Awaitable[Sequence[Outcome]]]] = {
            "ack": lambda: subscription.ack(receipts(held)),
            "release": lambda: subscription.release([Release(held[0].receipt)]),
        }
        if rig.has(Capability.LEASES):
            calls["extend"] = lambda: subscription.extend(receipts(held))
        for name, call in calls.items():
            with rig.harness.outage():
                async with patiently(rig.harness, f"`{name}` to end during an outage"):
                    (outcome,) = await outcomes_of(call(), 1)
            assert outcome is not None, f"`{name}` never reached the broker, yet reported success"
            assert outcome.retryable, f"`{name}` reported the outage as final"
            if rig.has(Capability.LEASES):  # so that the next call meets a connection that breaks
                assert not await persistently(rig.harness, subscription.extend, receipts(held))
        await reader.ack(held)

    @promise(_OUTAGES)
    async def test_an_outage_does_not_look_like_an_idle_broker(self, rig: Rig) -> None:
        """An outage shows in `ping`, or if there is none, in `receive`.

        Raise TransportError, and do not return an empty list: health would say that all is well.
        """
        reader = await rig.subscribe()
        opened = reader.subscription
        call = opened.ping if isinstance(opened, Pingable) else partial(opened.receive, 1)
        with rig.harness.outage(), suppress(TransportError, TimeoutError):
            async with asyncio.timeout(8 * rig.harness.quiet):
                for _ in range(_EMPTY_POLLS):
                    await call()
            assert reader.context.errors, "nothing raised or reported an error"

    @promise(_OUTAGES)
    async def test_closing_in_an_outage_can_be_cut_short(self, rig: Rig) -> None:
        """In an outage, a close that is cancelled ends without the broker, and leaves no task.

        When closing is cancelled, free what is held and wait for nothing.
        """
        async with (await rig.transport()).open_sender() as sender:
            assert list(await sender.send([message(0)])) == [None]
        async with no_task_left(rig.harness):
            reader = await rig.subscribe()
            await reader.take(1)
            await reader.poll(0)
            started = now()
            with rig.harness.outage(), suppress(TimeoutError, TransportError):
                async with asyncio.timeout(rig.harness.quiet):
                    await reader.abandon()
            assert now() - started < rig.harness.patience / 3

    @promise(_OUTAGES | Capability.LOG)
    async def test_a_lost_commit_is_not_silent(self, rig: Rig) -> None:
        """If a log cannot commit what was acknowledged, either the ack or the close says so.

        Closing with settled records uncommitted must raise TransportError.
        """
        reader, held = await rig.holding(message(0, "key"))
        with rig.harness.outage():
            try:
                async with asyncio.timeout(4 * rig.harness.quiet):
                    outcomes = await reader.subscription.ack(receipts(held))
                    await reader.abandon()
            except (TimeoutError, TransportError) as error:
                outcomes = [Failure(repr(error))]
            with suppress(TimeoutError, TransportError):
                async with asyncio.timeout(rig.harness.quiet):
                    await reader.abandon()
        if list(outcomes) == [None]:
            assert await rig.leftovers(["key"], 0) == []
