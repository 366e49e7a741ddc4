"""How a transport treats its connections: it owns them, closes them, and gives up on them."""

import asyncio
from collections.abc import Awaitable, Mapping
from contextlib import ExitStack, suppress
from typing import Any

from headrace.ports import Pingable, Release
from headrace_conformance._harness import Capability
from headrace_conformance._suite import promise
from headrace_conformance._suites._items import message, messages, numbers
from headrace_conformance._suites._reader import Reader, RecordingContext
from headrace_conformance._suites._rig import Rig, TransportSuite
from headrace_conformance._suites._waiting import outcomes_of, persistently, until
from headrace_conformance._suites._wires import connections, hurried, unplugged

_HURRY = 100
_SILENCE = 1e6
_LATE = 1.0


class _FailedBlock(Exception):
    """Leaves a sender's or a subscription's block as an error in core would."""


async def _end_in_silence(rig: Rig, calls: Mapping[str, Awaitable[Any]]) -> None:
    __tracebackhide__ = True
    harness, gave_up = rig.harness, asyncio.Event()
    timer = asyncio.get_running_loop().call_later(harness.patience, gave_up.set)
    tasks = {asyncio.ensure_future(call): name for name, call in calls.items()}
    ended = asyncio.gather(*tasks, return_exceptions=True)
    ended.add_done_callback(lambda _: gave_up.set())
    with ExitStack() as stack:
        is_slow = rig.has(Capability.SLOW_REPLIES)
        stack.enter_context(harness.slow_replies(_SILENCE) if is_slow else unplugged())
        stack.enter_context(hurried(_HURRY))
        await gave_up.wait()
    timer.cancel()
    hung = [name for task, name in tasks.items() if task.cancel()]
    assert not hung, f"{' and '.join(hung)} would wait for ever for a broker that is silent"
    for task, name in tasks.items():
        result = [None] if name == "ping" and not task.exception() else await outcomes_of(task, 1)
        if (outcome := result[0]) is not None:
            assert outcome.retryable, f"a timeout of {name} was reported as final"
        else:  # a client that uses none of our sockets may have got through
            assert not is_slow, f"{name} was reported as done, though the broker never answered"


class SenderConnections(TransportSuite):
    @promise()
    async def test_a_sender_leaves_no_connection_open(self, rig: Rig) -> None:
        """Closing a sender closes every connection that it opened, even after an error.

        Close the client, and its pool too, in a `finally`.
        """
        producer = await rig.transport()
        with connections() as opened:
            async with producer.open_sender() as sender:
                await persistently(rig.harness, sender.send, [message(0)])
            with suppress(_FailedBlock):
                async with producer.open_sender() as sender:
                    await persistently(rig.harness, sender.send, [message(1)])
                    raise _FailedBlock
        await until(rig.harness, lambda: all(e.fileno() < 0 for e in opened), f"{opened} to close")

    @promise()
    async def test_senders_of_one_transport_are_independent(self, rig: Rig) -> None:
        """Closing a sender does not break another of the same transport.

        Keep the client in the sender, not in the transport: a dead letter may open a second.
        """
        producer = await rig.transport()
        async with producer.open_sender() as sender:
            async with producer.open_sender() as other:
                await persistently(rig.harness, other.send, [message(0)])
            assert not await persistently(rig.harness, sender.send, [message(1)])
        assert sorted(numbers(await rig.arrivals(2))) == [0, 1]

    @promise()
    async def test_a_send_to_a_silent_broker_ends(self, rig: Rig) -> None:
        """A send whose broker never answers ends by itself, and fails as retryable.

        Give every call a timeout: many clients have none by default. A timeout is no success.
        """
        await rig.send(message(0))
        await _end_in_silence(rig, {"send": (await rig.sender()).send([message(1)])})

    @promise(Capability.SLOW_REPLIES | Capability.SEND_FAULTS)
    async def test_a_late_reply_answers_no_other_send(self, rig: Rig) -> None:
        """The reply to a send that timed out or was cancelled is not taken for that of a later one.

        Close a connection whose call did not end with its reply. Do not put it back in the pool.
        """
        harness, sender = rig.harness, await rig.sender()
        await rig.send(message(0))
        for number, is_cancelled in (10, False), (20, True):
            with harness.slow_replies(_LATE), hurried(1 if is_cancelled else _HURRY):
                sending = asyncio.create_task(outcomes_of(sender.send([message(number)]), 1))
                await asyncio.wait([sending], timeout=_LATE / 4 if is_cancelled else None)
                sending.cancel()
                await asyncio.wait([sending])
            await asyncio.sleep(_LATE)
            await rig.send(message(number + 1))
            await asyncio.sleep(harness.quiet)  # a stale reply lets it return before it has landed
            harness.fail_send(0)
            (outcome,) = await outcomes_of(sender.send([message(number + 2)]), 1)
            assert outcome is not None, "an entry that the broker failed was reported as sent"


class ConsumerConnections(TransportSuite):
    @promise(Capability.CONSUMER)
    async def test_a_subscription_leaves_no_connection_open(self, rig: Rig) -> None:
        """Closing a subscription closes every connection that it opened, also a waiting one.

        Look for a second client for blocking reads, and close each pool in a `finally`.
        """
        consumer = await rig.transport()
        async with consumer.open_sender() as sender:
            await persistently(rig.harness, sender.send, [message(0)])
        with connections() as opened:
            async with Reader(rig.harness, consumer, RecordingContext()) as reader:
                await reader.ack(await reader.take(1))
                await reader.poll(rig.harness.quiet / 4)
            with suppress(_FailedBlock):
                async with consumer.subscribe(RecordingContext()):
                    raise _FailedBlock
        await until(rig.harness, lambda: all(e.fileno() < 0 for e in opened), f"{opened} to close")

    @promise(Capability.CONSUMER | Capability.RELEASE)
    async def test_settling_with_a_silent_broker_ends(self, rig: Rig) -> None:
        """An ack, release, extension or ping whose broker never answers ends by itself.

        Give every call a timeout, and raise a retryable TransportError when it runs out.
        """
        reader, (one, other, third) = await rig.holding(*messages(3))
        subscription = reader.subscription
        calls: dict[str, Awaitable[Any]] = {
            "ack": subscription.ack([one.receipt]),
            "release": subscription.release([Release(other.receipt)]),
        }
        if rig.has(Capability.LEASES):
            calls["extend"] = subscription.extend([third.receipt])
        if isinstance(subscription, Pingable):
            calls["ping"] = subscription.ping()
        await _end_in_silence(rig, calls)
