"""One message, or its outcome, taken for another."""

import asyncio
import copy
from collections.abc import Sequence
from contextlib import suppress

from headrace import HeadraceError
from headrace.ports import ID_HEADER, Outcome, Outgoing, Release
from headrace_conformance._harness import Capability
from headrace_conformance._suite import promise
from headrace_conformance._suites._items import as_bytes, item_in, message, messages, numbers, raw
from headrace_conformance._suites._rig import Rig, TransportSuite
from headrace_conformance._suites._waiting import now, outcomes_of, patiently

_MOST_ACKS = 3


async def _try_unchecked(rig: Rig, batch: Sequence[Outgoing]) -> Sequence[Outcome] | None:
    """Core never sends what breaks the limits, so the adapter may refuse it in any way."""
    with suppress(Exception):
        return await (await rig.sender()).send(batch)
    return None


async def _read_past_bare_messages(rig: Rig, at_least: int) -> None:
    await rig.send(last := message(0, "key"))
    reader = await rig.subscribe()
    try:
        arrived = await reader.drain(
            lambda so_far: last.body in [each.body for each in so_far] and len(so_far) > at_least,
            "the bare message, and the one after it",
        )
    except (HeadraceError, LookupError, TypeError, AttributeError) as error:
        raise AssertionError(f"`receive` raised {error!r} at a bare message") from error
    assert all(isinstance(each.id, str) for each in arrived)


class SenderMixups(TransportSuite):
    @promise()
    async def test_what_is_reported_as_sent_arrives(self, rig: Rig) -> None:
        """Each entry that a send reports as sent arrives, even if the broker cannot take one.

        A call that succeeds can hold failed entries. Read the result of each, as in a pipeline.
        """
        sender = await rig.sender()
        limits, batch = sender.limits, messages(3)
        if rig.has(Capability.SEND_REFUSALS):
            rig.harness.refuse_send(min(1, limits.max_messages - 1))
        elif rig.has(Capability.SEND_FAULTS):
            rig.harness.fail_send(min(1, limits.max_messages - 1))
        elif limits.max_message_bytes < rig.harness.largest_message:
            batch[1] = message(1, text="x" * (limits.max_message_bytes + 1))
        batch = batch[-limits.max_messages :]
        outcomes = await _try_unchecked(rig, batch)
        sent = [-1] + [item_in(e).n for e, no in zip(batch, outcomes or (), strict=False) if not no]
        await rig.send(message(-1))
        arrived: set[int] = set()
        async with patiently(rig.harness, lambda: f"{set(sent) - arrived}, reported as sent"):
            while not arrived.issuperset(sent):
                arrived.update(numbers(await rig.read_back()))

    @promise(Capability.HEADERS)
    async def test_each_message_keeps_its_own_headers(self, rig: Rig) -> None:
        """Sending changes no message, and none arrives with the headers of another or an id header.

        Copy the headers before you add `ID_HEADER`, since the messages of one write share them.
        Take it out again on delivery.
        """
        shared, chosen_id = {"note": "shared"}, "order-17" if rig.has(Capability.IDS) else None
        batch = [message(0, id=chosen_id, headers=shared), message(1, headers=shared), message(2)]
        before = copy.deepcopy([dict(each.headers) for each in batch])
        await rig.send(*batch)
        assert [each.headers for each in batch] == before, "sending changed a message's headers"
        arrived = {item_in(each).n: each for each in await rig.arrivals(3)}
        notes = [as_bytes(arrived[n].headers).get("note") for n in range(3)]
        assert notes == [b"shared", b"shared", None]
        assert arrived[1].id != chosen_id
        assert ID_HEADER not in arrived[0].headers

    @promise(Capability.HEADERS)
    async def test_an_id_header_is_kept(self, rig: Rig) -> None:
        """A message with no `id` keeps an `ID_HEADER` that it already has, as a dead letter does.

        Set that header only from the message's `id`, and never from its `token`.
        """
        await rig.send(message(0, headers={ID_HEADER: "order-17"}))
        (arrived, *_) = await rig.arrivals(1)
        assert as_bytes(arrived.headers).get(ID_HEADER, arrived.id.encode()) == b"order-17"

    @promise(Capability.OUTAGES)
    async def test_a_failed_send_does_not_quote_the_body(self, rig: Rig) -> None:
        """Neither an error nor a `Failure` of a send quotes the message's body.

        Errors are logged. Look for the request, or the client's whole error, in the text.
        """
        sender, private = await rig.sender(), [message(0, text="s3cret")]
        await rig.send(message(1))
        with rig.harness.outage():
            outcomes = await outcomes_of(sender.send(private), 1)
        await rig.send(message(2))
        if rig.has(Capability.SEND_REFUSALS):
            rig.harness.refuse_send(0)
            outcomes += await outcomes_of(sender.send(private), 1)
        assert not any("s3cret" in each.reason for each in outcomes if each)


class ConsumerMixups(TransportSuite):
    @promise(Capability.CONSUMER | Capability.RELEASE)
    async def test_overlapping_calls_settle_their_own_messages(self, rig: Rig) -> None:
        """Acks, releases and extensions that run at once each act on just their own receipts.

        Look for a list or a pipeline on `self` that calls share, and keep it in a local. If a
        message is missing, also look for an `extend` that hides it for longer than the lease.
        """
        expiry = rig.use_short_lease(2)
        await rig.send(*messages(_MOST_ACKS + 3))
        reader, started = await rig.subscribe(), now()
        held = sorted(await reader.take(_MOST_ACKS + 3), key=lambda each: item_in(each).n)
        subscription, count = reader.subscription, min(reader.limits.max_acks, _MOST_ACKS)
        calls = [subscription.ack([each.receipt]) for each in held[:count]]
        calls.append(subscription.release([Release(held[-1].receipt, expiry / 2)]))
        if rig.has(Capability.LEASES):
            calls.append(subscription.extend([held[-2].receipt]))
        outcomes = await asyncio.gather(*(outcomes_of(call, 1) for call in calls))
        rig.require_lease_held(started)
        assert outcomes == [[None]] * len(calls)
        await reader.close()
        left = await rig.leftovers(["key-0"], expiry)
        assert left == numbers(held[count:]), f"just {numbers(held[:count])} were acknowledged"

    @promise(Capability.CONSUMER | Capability.RELEASE | Capability.FREE_RELEASE)
    async def test_each_release_has_its_own_blame(self, rig: Rig) -> None:
        """In one call, a release with an error counts as an attempt, and one without does not.

        Look at the `error` of each `Release`, and not only at the first.
        """
        reader, held = await rig.holding(*messages(3))
        errors = None, "it failed", None
        releases = [Release(e.receipt, 0, error) for e, error in zip(held, errors, strict=True)]
        await reader.give_back(releases)
        assert {item_in(e).n: e.attempt for e in await reader.take(3)} == {0: 1, 1: 2, 2: 1}

    @promise(Capability.CONSUMER | Capability.IDS | Capability.LEASES)
    async def test_no_message_is_hidden_for_sharing_an_id(self, rig: Rig) -> None:
        """If the broker keeps two messages with one id, `receive` hands over both.

        Do not collect deliveries by id. The one left out would use up its attempts unseen.
        """
        expiry = rig.use_short_lease(2)
        await rig.send(*(message(n, id="order-17") for n in range(2)))
        reader = await rig.subscribe()
        arrived = await reader.drain(bool, "one of the two")
        end = now() + expiry + rig.harness.quiet
        while now() < end and len(numbers(arrived)) < 2:
            arrived += await reader.pull(end - now())
        first_seen = {item_in(each).n: each.attempt for each in reversed(arrived)}
        assert set(first_seen.values()) == {1}, f"they first came at the attempts {first_seen}"

    @promise(Capability.CONSUMER | Capability.RELEASE | Capability.LEASES)
    async def test_a_delay_may_be_longer_than_the_lease(self, rig: Rig) -> None:
        """A message that is released for longer than its lease stays away past the lease's end.

        A delay is not a shortened lease. If the broker has a longest one, set `longest_delay`.
        """
        expiry = rig.use_short_lease()
        await rig.send(message(0))
        reader, started = await rig.subscribe(), now()
        (held,) = await reader.take(1)
        delay = min(60 + 4 * expiry, reader.limits.longest_delay or float("inf"))
        outcomes = await reader.subscription.release([Release(held.receipt, delay, "it failed")])
        rig.require_lease_held(started)
        assert list(outcomes) == [None]
        early = await reader.watch(min(expiry + rig.harness.quiet, delay / 2))
        assert early == [], f"a message that was released for {delay:g} s came back at once"

    @promise(Capability.CONSUMER)
    async def test_a_message_with_no_body_stops_nothing(self, rig: Rig) -> None:
        """If the broker takes a message with no body, those after it are still delivered.

        Give it `b""`, None or an `error`, and let core set it aside.
        """
        await rig.sender()
        for body in (None, b""):
            await _try_unchecked(rig, [raw(body, "key")])
        await _read_past_bare_messages(rig, at_least=0)

    @promise(Capability.CONSUMER | Capability.FOREIGN_MESSAGES)
    async def test_a_bare_foreign_message_stops_nothing(self, rig: Rig) -> None:
        """A bare message that another program wrote is delivered, and so are those after it.

        Assume no field of your own. Give it `b""`, None or an `error`, and let core set it aside.
        """
        await rig.sender()
        await rig.harness.send_foreign(rig.destination)
        await _read_past_bare_messages(rig, at_least=1)
