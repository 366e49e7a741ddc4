"""The promises of the `Producer` port."""

import asyncio
from bisect import bisect_right
from typing import Any

import pytest

from headrace import ConfigurationError, TransportError
from headrace.ports import Outgoing, Producer, Sender
from headrace_conformance._harness import Capability, Harness
from headrace_conformance._suite import promise
from headrace_conformance._suites._connections import SenderConnections
from headrace_conformance._suites._items import (
    by_key,
    interleaved,
    item_in,
    message,
    messages,
    numbers,
)
from headrace_conformance._suites._measuring import Measured
from headrace_conformance._suites._mixups import SenderMixups
from headrace_conformance._suites._payloads import ProducerPayloads
from headrace_conformance._suites._rig import Rig, new_destination
from headrace_conformance._suites._waiting import (
    no_task_left,
    now,
    outcomes_of,
    patiently,
)
from headrace_conformance._suites._wires import no_connections

# Some brokers set no limit worth the name.
_MOST_MESSAGES = 1000
_MOST_CALLS = 8


def _of_size(sender: Sender, n: int, size: int, **options: Any) -> Outgoing:
    """The longest message that counts for at most `size` bytes."""

    def padded(length: int) -> Outgoing:
        return message(n, text="x" * length, **options)

    return padded(bisect_right(range(size), size, key=lambda k: sender.size_of(padded(k))) - 1)


async def _check_one_entry_failed(rig: Rig, *, retryable: bool) -> None:
    """The second of three entries has been made to fail."""
    batch = messages(3)
    first, failed, last = await (await rig.sender()).send(batch)
    assert failed is not None, "an entry that the broker failed was reported as accepted"
    assert failed.retryable is retryable
    assert (first, last) == (None, None)
    assert sorted(numbers(await rig.arrivals(2))) == [0, 2]


class ProducerSuite(ProducerPayloads, Measured, SenderConnections, SenderMixups):
    """Tests that a transport keeps the promises of the `Producer` port."""

    @promise()
    def test_features_match_the_capabilities(self, harness: Harness) -> None:
        """The transport is a Producer, and its features are what its harness declares.

        Compare `features` with the harness's `capabilities`: a feature left out there is untested.
        """
        producer = harness.transport(new_destination(harness))
        assert isinstance(producer, Producer)
        features = producer.features
        for capability, offered in {
            Capability.IDS: features.id,
            Capability.HEADERS: features.headers is True,
            Capability.DELAY: features.delay,
            Capability.PRIORITY: features.priority,
            Capability.TOMBSTONES: features.tombstones,
        }.items():
            assert (capability in harness.capabilities) == offered, capability

    @promise()
    def test_constructing_and_checking_do_no_io(self, harness: Harness) -> None:
        """Making a transport and checking a message need no connection and no event loop.

        Users make transports at import. Connect in `open_sender` and `subscribe`.
        """
        with no_connections():
            harness.transport(new_destination(harness)).check(message(0))

    @promise()
    async def test_send_limits_are_coherent(self, rig: Rig) -> None:
        """Every limit is positive, and the largest message fits in a call.

        Look at `Sender.limits`. Core could never send a message that fits no call.
        """
        limits = (await rig.sender()).limits
        assert 0 < limits.max_message_bytes <= limits.max_bytes
        assert min(limits.max_messages, limits.max_calls) >= 1
        assert limits.max_per_key is None or limits.max_per_key >= 1

    @promise()
    async def test_size_counts_bytes(self, rig: Rig) -> None:
        """`size_of` counts every byte of the body.

        Look for a count of characters: the broker counts bytes, and would refuse a whole call.
        """
        wide = message(0, text="🌊" * 500)
        assert (await rig.sender()).size_of(wide) >= len(wide.body or b"")

    @promise()
    async def test_a_call_of_the_most_messages_is_accepted(self, rig: Rig) -> None:
        """A call of `max_messages` gets one outcome for each, and every message arrives.

        Look at `max_messages`, and for entries that are cut off or given the same id.
        """
        sender = await rig.sender()
        room = sender.limits.max_bytes // sender.size_of(message(_MOST_MESSAGES))
        count = min(sender.limits.max_messages, room, _MOST_MESSAGES)
        assert list(await sender.send(messages(count))) == [None] * count
        assert sorted(numbers(await rig.arrivals(count))) == list(range(count))

    @promise()
    async def test_the_largest_message_survives(self, rig: Rig) -> None:
        """A message of exactly `max_message_bytes` is accepted, and arrives whole.

        `size_of` must count all that the broker counts, which may include headers, key and id. If
        the test server takes less than the real one, set the harness's `largest_message`.
        """
        sender = await rig.sender()
        size = min(sender.limits.max_message_bytes, rig.harness.largest_message)
        largest = _of_size(
            sender,
            0,
            size,
            headers={"note": "é" * 50} if rig.has(Capability.HEADERS) else {},
            id="order-17" if rig.has(Capability.IDS) else None,
        )
        await rig.send(largest)
        assert len(item_in((await rig.arrivals(1))[0]).text) == len(item_in(largest).text)

    @promise()
    async def test_a_call_of_the_most_bytes_is_accepted(self, rig: Rig) -> None:
        """A call whose messages add up to `max_bytes` is accepted.

        Look at `max_bytes`, and at what the broker counts for each entry beside its body.
        """
        sender = await rig.sender()
        limits = sender.limits
        total = min(limits.max_bytes, rig.harness.largest_message)
        count = min(total // limits.max_message_bytes + 2, limits.max_messages)
        size = min(total // count, limits.max_message_bytes)
        batch = [_of_size(sender, n, size) for n in range(count)]
        assert list(await sender.send(batch)) == [None] * count
        await rig.arrivals(count)

    @promise()
    async def test_calls_may_overlap(self, rig: Rig) -> None:
        """`max_calls` calls may run at once, and all that they send arrives.

        Look for state that calls share, such as one buffer or one connection without a lock.
        """
        sender = await rig.sender()
        batch = messages(min(sender.limits.max_calls, _MOST_CALLS))
        outcomes = await asyncio.gather(*(sender.send([each]) for each in batch))
        assert [list(each) for each in outcomes] == [[None]] * len(batch)
        await rig.arrivals(len(batch))

    @promise()
    async def test_equal_writes_all_arrive(self, rig: Rig) -> None:
        """Two writes of the same item are two messages.

        Deduplicate by `Outgoing.id` or `Outgoing.token`, never by the body.
        """
        await rig.send(message(0), message(0))
        arrived = 0
        async with patiently(rig.harness, "the second of two equal messages"):
            while arrived < 2:
                arrived += len(await rig.read_back())

    @promise(Capability.DEDUPLICATION)
    async def test_a_resend_adds_nothing(self, rig: Rig) -> None:
        """A message that is sent again with the same token is accepted, and arrives once.

        Pass `Outgoing.token` to the broker, and do not make up an id for each call.
        """
        resent = message(0, "key")
        for each in (resent, resent, message(1, "key")):
            await rig.send(each)
        arrived = await rig.arrivals(2) + await rig.stragglers()
        assert sorted(item_in(each).n for each in arrived) == [0, 1]

    @promise()
    async def test_destinations_are_separate(self, rig: Rig) -> None:
        """A message arrives at its own destination, and at no other.

        Look for a name, client or cache that is shared between transport objects.
        """
        other = rig.another()
        await other.send(message(1))
        await rig.send(message(0))
        assert numbers(await rig.arrivals(1)) == [0]
        assert numbers(await other.arrivals(1)) == [1]

    @promise(Capability.KEY_ORDER)
    async def test_a_key_arrives_in_the_order_sent(self, rig: Rig) -> None:
        """The messages of a key arrive in the order sent, within a call and from call to call.

        Look at `max_per_key`, at how a key picks its partition, and for entries that are reordered.
        """
        batch = interleaved(18, keys=3)
        await rig.send(*batch)
        assert by_key(map(item_in, await rig.arrivals(18))) == by_key(map(item_in, batch))

    @promise(Capability.DELAY)
    async def test_a_delay_holds_back_its_own_message(self, rig: Rig) -> None:
        """A delayed message arrives no sooner than its delay, and holds back no other.

        Look at the unit of `delay`, which is seconds, and round it up. Give each entry of a call
        its own.
        """
        await rig.sender()
        delay, started = rig.harness.short_lease, now()
        await rig.send(message(0, delay=2 * rig.harness.patience), message(1, delay=delay))
        assert numbers(await rig.arrivals(1)) == [1]
        assert now() - started >= 0.9 * delay

    @promise(Capability.PRIORITY | Capability.CONSUMER)
    async def test_a_higher_priority_goes_first(self, rig: Rig) -> None:
        """Of the messages that wait, the one of the highest priority is delivered first.

        Look at the order of the fetch. No priority counts as 0.
        """
        await rig.send(*(message(n, priority=p) for n, p in enumerate([-1, None, 9, 3])))
        reader = await rig.subscribe()
        assert numbers([(await reader.take(1))[0] for _ in range(4)]) == [2, 3, 1, 0]

    @promise(Capability.EXISTENCE_CHECK)
    async def test_a_missing_destination_stops_the_sender(self, rig: Rig) -> None:
        """Opening a sender for a destination that does not exist raises HR019, with its name.

        Ask the broker in `open_sender`, and create nothing: some brokers drop such messages.
        """
        with pytest.raises(ConfigurationError, match=rig.destination.name) as raised:
            async with rig.harness.transport(rig.destination).open_sender():
                pass
        assert raised.value.code == "HR019"

    @promise(Capability.SEND_FAULTS)
    async def test_a_failed_entry_is_reported_as_retryable(self, rig: Rig) -> None:
        """An entry that fails for a passing reason gets a retryable failure, in its own place.

        A call that succeeds can still hold failed entries. Match each result to its message. A
        message that is sent again has the same `token`, so note a token only once it is accepted.
        """
        await rig.sender()
        rig.harness.fail_send(1)
        await _check_one_entry_failed(rig, retryable=True)

    @promise(Capability.SEND_REFUSALS)
    async def test_a_refused_entry_is_reported_as_final(self, rig: Rig) -> None:
        """An entry that the broker refuses for good gets a failure that is not retryable.

        Look at how the codes of failed entries are classified.
        """
        await rig.sender()
        rig.harness.refuse_send(1)
        await _check_one_entry_failed(rig, retryable=False)

    @promise(Capability.SEND_FAULTS | Capability.KEY_ORDER)
    async def test_a_failed_entry_is_not_overtaken(self, rig: Rig) -> None:
        """When an entry fails and is sent again, no later message of its key gets ahead of it.

        Set `max_per_key=1` if one entry of a call can fail while a later one passes.
        """
        await rig.sender()
        rig.harness.fail_send(0)
        await rig.send(*messages(3, "key"))
        assert numbers(await rig.arrivals(3)) == [0, 1, 2]

    @promise(Capability.OUTAGES)
    async def test_a_sender_outlives_an_outage(self, rig: Rig) -> None:
        """In an outage a send fails as retryable, in bounded time. After it the same sender works.

        Turn the client's connection errors into TransportError, bound its waits, and reconnect.
        """
        await rig.send(message(0))
        sender, during = await rig.sender(), message(1)
        with rig.harness.outage():
            async with patiently(rig.harness, "a send to end during an outage"):
                (outcome,) = await outcomes_of(sender.send([during]), 1)
        assert outcome is not None, "a message that never reached the broker was accepted"
        assert outcome.retryable
        await rig.send(during)
        assert sorted(numbers(await rig.arrivals(2))) == [0, 1]

    @promise(Capability.OUTAGES)
    async def test_opening_a_sender_in_an_outage_fails_clearly(self, rig: Rig) -> None:
        """Opening a sender while the broker is out of reach raises TransportError.

        Reach the broker in `open_sender`, and let none of the client's own errors escape.
        """
        producer = await rig.transport()
        with rig.harness.outage(), pytest.raises(TransportError):
            async with patiently(rig.harness, "`open_sender` to fail"), producer.open_sender():
                pass

    @promise()
    async def test_a_cancelled_send_does_no_harm(self, rig: Rig) -> None:
        """After a send is cancelled, the same sender goes on working.

        Look for a lock that stays held, or a connection left with half a request on it.
        """
        sending = asyncio.create_task((await rig.sender()).send([message(0)]))
        await asyncio.sleep(0)
        sending.cancel()
        async with patiently(rig.harness, "the cancelled send to end, and the next to arrive"):
            await asyncio.wait([sending])
            await rig.send(message(1))
            while 1 not in numbers(await rig.read_back()):
                pass

    @promise()
    async def test_a_sender_closes_cleanly_and_opens_again(self, rig: Rig) -> None:
        """Closing a sender leaves no task and loses nothing, and its transport can open another.

        Keep connections and tasks in the sender, not in the transport: an app can be restarted.
        """
        producer = await rig.transport()
        for n in range(2):
            async with no_task_left(rig.harness), producer.open_sender() as sender:
                assert list(await sender.send([message(n)])) == [None]
        await rig.arrivals(2)
