"""Adapters with one fault each, and the case that is meant to catch it."""

import asyncio
import socket
import time
from contextlib import asynccontextmanager, suppress

from msgspec.structs import replace

from headrace import TransportError
from headrace.ports import ID_HEADER, Backlog, EventRecords, Failure, Release
from headrace_conformance import Capability

from .base import Sender, now
from .bus import BusHarness
from .log import SESSION, LogHarness
from .queues import FifoHarness, QueueHarness
from .runs import RunLogHarness

BROKEN = []


def breaks(harness_class, part, *cases):
    """Mix the decorated class into one part of a reference transport, or into the transport."""

    def register(fault):
        def mixed_into(base):
            return type(fault.__name__, (fault, base), {})

        sound = harness_class.transport_class
        if part == "transport":
            transport = mixed_into(sound)
        else:
            transport = type(fault.__name__, (sound,), {part: mixed_into(getattr(sound, part))})
        BROKEN.extend((fault.__name__, harness_class, transport, case) for case in cases)
        return fault

    return register


@breaks(QueueHarness, "sender", "test_a_failed_entry_is_reported_as_retryable")
class DropsAFailedEntry:
    async def send(self, batch):
        return [None for _ in await super().send(batch)]


@breaks(QueueHarness, "sender", "test_a_failed_entry_is_reported_as_retryable")
class ListsFailuresLast:
    async def send(self, batch):
        return sorted(await super().send(batch), key=bool)


@breaks(BusHarness, "sender", "test_a_refused_entry_is_reported_as_final")
class RetriesEverything:
    async def send(self, batch):
        return [each and replace(each, retryable=True) for each in await super().send(batch)]


@breaks(FifoHarness, "sender", "test_a_key_arrives_in_the_order_sent")
class ReordersAKey:
    limits = replace(Sender.limits, max_per_key=10)

    async def send(self, batch):
        return (await super().send(batch[::-1]))[::-1]


@breaks(LogHarness, "sender", "test_a_failed_entry_is_not_overtaken")
class LetsAKeyShareACall:
    limits = replace(Sender.limits, max_per_key=None)


@breaks(QueueHarness, "sender", "test_size_counts_bytes")
class CountsCharacters:
    def size_of(self, message):
        return len(message.body.decode())


@breaks(QueueHarness, "sender", "test_the_largest_message_survives")
class OverstatesItsSizeLimit:
    limits = replace(Sender.limits, max_message_bytes=2049)


@breaks(QueueHarness, "sender", "test_the_largest_message_survives")
class LeavesHeadersUncounted:
    def size_of(self, message):
        return len(message.body)


@breaks(QueueHarness, "sender", "test_a_call_of_the_most_messages_is_accepted")
class OverstatesItsCallLimit:
    limits = replace(Sender.limits, max_messages=11)


@breaks(
    QueueHarness, "sender", "test_binary_survives", "test_an_awkward_body_is_refused_or_survives"
)
class TreatsBodiesAsText:
    def store(self, message):
        return super().store(replace(message, body=message.body.decode(errors="replace").encode()))


@breaks(QueueHarness, "sender", "test_text_headers_survive")
class LowersHeaderNames:
    def store(self, message):
        headers = {name.lower(): value for name, value in message.headers.items()}
        return super().store(replace(message, headers=headers))


@breaks(FifoHarness, "sender", "test_equal_writes_all_arrive")
class DeduplicatesByBody:
    def store(self, message):
        return super().store(replace(message, token=message.body.decode()))


@breaks(QueueHarness, "sender", "test_a_delay_holds_back_its_own_message")
class IgnoresDelay:
    def store(self, message):
        return super().store(replace(message, delay=None))


@breaks(LogHarness, "sender", "test_a_tombstone_survives")
class EmptiesTombstones:
    def store(self, message):
        return super().store(replace(message, body=message.body or b""))


@breaks(QueueHarness, "sender", "test_a_sender_outlives_an_outage")
class HangsInAnOutage:
    async def send(self, batch):
        if self.broker.down:
            await asyncio.Future()
        return await super().send(batch)


@breaks(
    QueueHarness,
    "subscription",
    "test_an_unacked_message_outlives_its_subscriber",
    "test_a_failed_batch_is_handled_again",
)
class AcksOnReceive:
    def deliver(self, entry):
        self.destination.remove(entry)
        return super().deliver(entry)

    def remove(self, entry):
        pass


@breaks(QueueHarness, "subscription", "test_an_acked_message_never_comes_again")
class NeverAcks:
    def remove(self, entry):
        pass


@breaks(QueueHarness, "subscription", "test_a_failed_ack_is_reported")
class HidesFailedAcks:
    async def ack(self, receipts):
        return [None for _ in await super().ack(receipts)]


@breaks(
    QueueHarness,
    "subscription",
    "test_extending_keeps_a_lease",
    "test_a_slow_handler_keeps_its_lease",
)
class IgnoresExtend:
    def renew(self, entry):
        pass


@breaks(QueueHarness, "subscription", "test_extensions_do_not_add_up")
class StacksExtensions:
    def renew(self, entry):
        entry.visible_at += self.destination.lease


@breaks(QueueHarness, "subscription", "test_a_released_message_comes_again_unchanged")
class IgnoresRelease:
    def give_back(self, entry, release):
        pass


@breaks(
    QueueHarness,
    "subscription",
    "test_each_release_has_its_own_delay",
    "test_an_item_that_is_put_off_comes_after_its_delay",
)
class IgnoresReleaseDelay:
    def give_back(self, entry, release):
        super().give_back(entry, Release(release.receipt, 0, release.error))


@breaks(QueueHarness, "subscription", "test_each_failure_counts_an_attempt")
class ForgetsAttempts:
    def deliver(self, entry):
        return replace(super().deliver(entry), attempt=1)


@breaks(QueueHarness, "subscription", "test_a_stale_receipt_settles_nothing")
class HonoursStaleReceipts:
    def holds(self, entry, holder):
        return entry in self.destination


@breaks(QueueHarness, "subscription", "test_a_stale_receipt_fails_alone")
class FailsACallForOneReceipt:
    async def ack(self, receipts):
        if not all(self.holds(*each) for each in receipts):
            return [Failure("stale")] * len(receipts)
        return await super().ack(receipts)


@breaks(
    QueueHarness,
    "subscription",
    "test_receive_returns_no_more_than_asked",
    "test_a_slow_handler_stops_the_fetching",
)
class ReturnsWholePages:
    def fetch(self, max_messages):
        return super().fetch(10)


@breaks(QueueHarness, "subscription", "test_competing_subscribers_lose_nothing")
class ReadsThenHides:
    async def receive(self, max_messages):
        found = self.available()[:max_messages]
        await asyncio.sleep(0.01)
        return [self.deliver(each) for each in found]


@breaks(QueueHarness, "subscription", "test_an_idle_receive_waits")
class Spins:
    async def receive(self, max_messages):
        return self.fetch(max_messages)


@breaks(QueueHarness, "subscription", "test_interrupt_ends_a_waiting_receive")
class IgnoresInterrupt:
    def interrupt(self):
        pass


@breaks(QueueHarness, "subscription", "test_a_waiting_receive_can_be_cancelled")
class SwallowsCancellation:
    async def receive(self, max_messages):
        with suppress(asyncio.CancelledError):
            return await super().receive(max_messages)
        return []


@breaks(QueueHarness, "subscription", "test_an_ack_does_not_wait_for_a_receive")
class SharesOneLock:
    async def open(self):
        self.lock = asyncio.Lock()

    async def receive(self, max_messages):
        async with self.lock:
            return await super().receive(max_messages)

    async def ack(self, receipts):
        async with self.lock:
            return await super().ack(receipts)


@breaks(QueueHarness, "subscription", "test_a_subscription_closes_cleanly_and_opens_again")
class LeaksATask:
    async def open(self):
        self.heartbeat = asyncio.create_task(asyncio.sleep(3600))


@breaks(QueueHarness, "subscription", "test_a_subscription_outlives_an_outage")
class LetsClientErrorsOut:
    async def receive(self, max_messages):
        try:
            return await super().receive(max_messages)
        except TransportError:
            raise ConnectionResetError from None


@breaks(QueueHarness, "subscription", "test_closing_in_an_outage_can_be_cut_short")
class InsistsOnSayingGoodbye:
    async def close(self):
        give_up = now() + 60
        while self.broker.down and now() < give_up:
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(1)


@breaks(FifoHarness, "subscription", "test_a_key_in_flight_holds_back_that_key_alone")
class HandsOutABusyKey:
    def available(self):
        return [each for each in self.destination if each.visible_at <= now()]


@breaks(
    FifoHarness,
    "subscription",
    "test_a_released_key_comes_again_in_order",
    "test_a_failure_keeps_its_key_in_order",
)
class ReleasesToTheBack:
    def give_back(self, entry, release):
        super().give_back(entry, release)
        if release.error:
            self.destination.sort(key=lambda each: each is entry)


@breaks(LogHarness, "subscription", "test_a_commit_never_passes_an_unsettled_record")
class CommitsTheHighestAck:
    async def ack(self, receipts):
        outcomes = await super().ack(receipts)
        self.destination.committed[receipts[-1].partition] = receipts[-1].position + 1
        return outcomes


@breaks(
    LogHarness,
    "subscription",
    "test_closing_under_load_loses_nothing",
    "test_a_cancelled_batch_is_not_acknowledged",
)
class CommitsAllAtClose:
    async def close(self):
        self.destination.committed |= self.positions
        await super().close()


@breaks(LogHarness, "subscription", "test_a_stuck_record_bounds_its_partition")
class ReadsOnWithoutBound:
    def room(self, partition):
        return 1000


@breaks(LogHarness, "subscription", "test_a_stuck_partition_holds_up_no_other")
class PausesEveryPartition:
    def room(self, partition):
        return min(map(self.tracker.room, self.positions))


@breaks(LogHarness, "subscription", "test_a_partition_is_revoked_before_it_moves")
class LetsGoInSilence:
    async def give_up(self):
        while self.positions:
            self.tracker.unassign(self.positions.popitem()[0])


@breaks(LogHarness, "subscription", "test_a_receipt_from_a_lost_partition_is_refused")
class CommitsForOthers:
    async def give_up(self):
        owned, self.positions = list(self.positions), {}
        await self.context.revoke(owned, 5)


@breaks(LogHarness, "subscription", "test_a_lost_commit_is_not_silent")
class HidesALostCommit:
    async def close(self):
        with suppress(TransportError):
            await super().close()


@breaks(QueueHarness, "subscription", "test_a_ping_passes_beside_a_receive_and_takes_nothing")
class PingsByReceiving:
    async def ping(self):
        await self.release([Release(each.receipt, error="ping") for each in self.fetch(1)])


@breaks(QueueHarness, "subscription", "test_a_ping_passes_beside_a_receive_and_takes_nothing")
class PingsBehindAReceive(SharesOneLock):
    async def ping(self):
        async with self.lock:
            await super().ping()


@breaks(LogHarness, "subscription", "test_a_ping_fails_for_as_long_as_an_outage_lasts")
class PingsNobody:
    async def ping(self):
        pass


@breaks(QueueHarness, "subscription", "test_a_ping_fails_for_as_long_as_an_outage_lasts")
class NeverPingsAgain:
    lost = False

    async def ping(self):
        self.lost |= self.broker.down
        if self.lost:
            raise TransportError("the connection is closed")


@breaks(
    QueueHarness,
    "subscription",
    "test_a_receive_keeps_within_its_bytes",
    "test_a_message_over_the_bound_comes_alone",
)
class PassesTheBoundByOne:
    def fitting(self, messages):
        return super().fitting(messages) + 1


@breaks(QueueHarness, "subscription", "test_a_receive_keeps_within_its_bytes")
class LeasesWhatDoesNotFit:
    def fetch(self, max_messages):
        leased = [self.deliver(each) for each in self.available()[:max_messages]]
        return leased[: self.fitting(leased)]


@breaks(LogHarness, "subscription", "test_a_message_over_the_bound_comes_alone")
class ChokesOnABigRecord:
    def room(self, partition):
        ahead = self.destination.records[partition][self.positions[partition] :]
        return 0 if ahead and len(ahead[0].body) > self.max_bytes else super().room(partition)


@breaks(QueueHarness, "subscription", "test_a_message_that_was_waited_for_has_lease_left")
class CountsALeaseFromTheFirstWait:
    async def receive(self, max_messages):
        started = now()
        return [replace(each, leased_at=started) for each in await super().receive(max_messages)]


@breaks(QueueHarness, "subscription", "test_a_message_that_was_waited_for_has_lease_left")
class CountsALeaseByTheWallClock:
    def deliver(self, entry):
        return replace(super().deliver(entry), leased_at=time.time())


@breaks(QueueHarness, "subscription", "test_a_slow_reply_uses_up_the_lease")
class CountsALeaseFromTheReply:
    async def receive(self, max_messages):
        return [replace(each, leased_at=now()) for each in await super().receive(max_messages)]


@breaks(QueueHarness, "subscription", "test_a_message_comes_max_deliveries_times")
class CountsOnlyRedeliveries:
    @property
    def limits(self):
        return replace(super().limits, max_deliveries=super().limits.max_deliveries - 1)


@breaks(
    QueueHarness,
    "subscription",
    "test_a_blameless_release_costs_no_attempt",
    "test_an_item_that_is_put_off_comes_after_its_delay",
)
class ChargesForEveryRelease:
    def give_back(self, entry, release):
        super().give_back(entry, replace(release, error="released"))


@breaks(QueueHarness, "subscription", "test_a_blameless_release_is_free_on_the_last_delivery")
class GivesUpBeforeItRefunds:
    def give_back(self, entry, release):
        is_last = entry.attempts == self.limits.max_deliveries
        return self.remove(entry) if is_last else super().give_back(entry, release)


@breaks(LogHarness, "subscription", "test_a_partition_that_moved_is_not_owned")
class OwnsEveryPartition:
    def owns(self, partition):
        return any(map(super().owns, self.positions))


@breaks(LogHarness, "subscription", "test_a_worker_that_was_frozen_owns_nothing")
class LapsesByATimer:
    def beat(self):
        super().beat()
        self.lapsed = now() >= self.heard_at + SESSION

    def owns(self, partition):
        return partition in self.positions and not self.lapsed


@breaks(LogHarness, "subscription", "test_ownership_lapses_in_an_outage_and_returns")
class CountsUnansweredHeartbeats:
    def beat(self):
        super().beat()
        self.heard_at = now()


@breaks(
    QueueHarness,
    "subscription",
    "test_a_final_release_never_comes_again",
    "test_final_and_ordinary_releases_share_a_call",
    "test_a_rejected_item_with_nowhere_to_go_is_not_acknowledged",
)
class IgnoresFinal:
    def give_back(self, entry, release):
        super().give_back(entry, replace(release, final=False))


@breaks(QueueHarness, "subscription", "test_a_final_release_never_comes_again")
class LeavesAFinalReleaseToItsLease:
    def give_back(self, entry, release):
        if not release.final:
            super().give_back(entry, release)


@breaks(QueueHarness, "subscription", "test_a_final_release_never_comes_again")
class KeepsDeadInSecret:
    @property
    def limits(self):
        return replace(super().limits, keeps_dead=False)


@breaks(QueueHarness, "subscription", "test_final_and_ordinary_releases_share_a_call")
class GivesUpAWholeCall:
    async def release(self, releases):
        final = any(each.final for each in releases)
        return await super().release([replace(each, final=final) for each in releases])


@breaks(QueueHarness, "subscription", "test_a_stale_final_release_fails_in_its_place")
class ListsFinalOutcomesLast:
    async def release(self, releases):
        return await super().release(sorted(releases, key=lambda each: each.final))


@breaks(
    FifoHarness,
    "subscription",
    "test_a_header_routes_each_message_to_its_channel",
    "test_a_handler_sees_each_writes_key_and_context",
)
class DropsHeaders:
    def deliver(self, entry):
        return replace(super().deliver(entry), headers={})


@breaks(LogHarness, "subscription", "test_a_field_routes_each_message_to_its_channel")
class KeysByOffset:
    def deliver(self, record, partition, offset):
        return replace(super().deliver(record, partition, offset), key=str(offset))


@breaks(QueueHarness, "subscription", "test_a_timestamp_is_near_the_time_of_writing")
class StampsInMilliseconds:
    def deliver(self, entry):
        return replace(super().deliver(entry), timestamp=entry.written_at * 1000)


@breaks(LogHarness, "subscription", "test_a_timestamp_is_the_same_on_redelivery")
class StampsOnArrival:
    def deliver(self, *record):
        return replace(super().deliver(*record), timestamp=time.time())


@breaks(
    LogHarness,
    "subscription",
    "test_offsets_increase_within_a_partition",
    "test_batches_by_partition_keep_order_through_an_async_codec",
)
class GivesAPageOneOffset:
    def fetch(self, max_messages):
        starts = dict(self.positions)
        page = super().fetch(max_messages)
        return [replace(each, offset=starts[each.partition]) for each in page]


@breaks(LogHarness, "subscription", "test_an_offset_is_the_same_for_the_next_subscriber")
class CountsItsOwnOffsets:
    delivered = 0

    def deliver(self, *record):
        self.delivered += 1
        return replace(super().deliver(*record), offset=self.delivered)


@breaks(BusHarness, "transport", "test_an_event_tells_when_its_records_were_written")
class ReadsAnEventsTimeAsLocal:
    def read_entry(self, entry):
        return replace(super().read_entry(entry), timestamp=entry["time"] - 3600)


@breaks(BusHarness, "transport", "test_an_event_tells_when_its_records_were_written")
class StampsAnEventAsItIsRead:
    def read_entry(self, entry):
        return replace(super().read_entry(entry), timestamp=time.time())


@breaks(
    LogHarness,
    "transport",
    "test_an_events_offsets_increase_within_a_partition",
    "test_a_handler_sees_each_records_place_and_context",
)
class LeavesAnEventsOffsetsAsText:
    def read_entry(self, entry):
        return replace(super().read_entry(entry), offset=str(entry["position"]))


@breaks(BusHarness, "transport", "test_a_missing_destination_stops_the_sender")
class SendsIntoTheVoid:
    @asynccontextmanager
    async def open_sender(self):
        yield self.sender(self.broker, self.broker.destinations.get(self.event_name, []))


@breaks(BusHarness, "transport", "test_constructing_and_checking_do_no_io")
class ConnectsWhenConstructed:
    def __init__(self, *args):
        super().__init__(*args)
        with socket.create_server(("127.0.0.1", 0)) as server:
            socket.create_connection(server.getsockname()).close()


@breaks(
    BusHarness,
    "transport",
    "test_a_response_is_partial_just_if_declared",
    "test_a_failed_event_never_looks_handled",
)
class AnswersAFailureWithSuccess:
    def respond(self, unacked):
        return {}


@breaks(QueueHarness, "transport", "test_a_foreign_event_is_not_claimed")
class TrustsEveryEvent:
    def names_in(self, event):
        return {event.get("reference")}


@breaks(LogHarness, "transport", "test_a_damaged_record_is_never_dropped")
class SkipsDamagedRecords:
    def read_event(self, event):
        deliveries = super().read_event(event).deliveries
        return EventRecords([each for each in deliveries if not each.error], self.ordering)


@breaks(
    QueueHarness,
    "transport",
    "test_a_response_hands_back_just_what_is_unacked",
    "test_the_deadline_hands_back_what_is_unfinished",
)
class HandsBackOnlyTheFirst:
    def respond(self, unacked):
        return super().respond(unacked[:1])


@breaks(
    FifoHarness,
    "transport",
    "test_an_event_declares_its_ordering",
    "test_a_failure_hands_back_what_order_demands",
    "test_lambda_waits_for_a_delay_only_if_there_is_time",
    "test_a_rejected_record_is_dead_lettered_or_handed_back",
    "test_each_record_is_settled_by_its_own_route",
)
class ForgetsOrderInEvents:
    def read_event(self, event):
        return EventRecords(super().read_event(event).deliveries)


@breaks(QueueHarness, "transport", "test_a_backlog_counts_what_waits_and_takes_none_of_it")
class CountsByReceiving:
    def backlog(self, entries):
        for each in entries:
            each.attempts += 1
        return super().backlog(entries)


@breaks(LogHarness, "transport", "test_a_backlog_empties_and_disturbs_no_worker")
class CountsTheWholeLog:
    def backlog(self, topic):
        return replace(super().backlog(topic), waiting=sum(map(len, topic.records.values())))


@breaks(QueueHarness, "transport", "test_a_backlog_is_not_made_up_in_an_outage")
class ShowsAnOutageAsEmpty:
    @asynccontextmanager
    async def open_observer(self):
        yield lambda: asyncio.sleep(0, Backlog(waiting=0))


@breaks(QueueHarness, "transport", "test_a_sampler_gives_back_what_it_does_not_delete")
class SamplesForEver:
    def open_sampler(self):
        return self.subscribe(None)


@breaks(LogHarness, "transport", "test_browsing_gives_the_whole_log_and_moves_no_group")
class BrowsesAsTheGroup:
    async def browse(self, since, newest):
        async for each in super().browse(since, newest):
            yield each
        self.move(time.time() + 1)


@breaks(LogHarness, "transport", "test_a_seek_replays_just_what_came_after_its_time")
class SeeksInMilliseconds:
    async def seek(self, time):
        return await super().seek(time / 1000)


@breaks(LogHarness, "transport", "test_a_seek_is_refused_while_a_worker_reads")
class SeeksUnderAWorker:
    async def seek(self, time):
        return self.move(time)


@breaks(QueueHarness, "sender", "test_what_is_reported_as_sent_arrives")
class IgnoresAPipelinesResults:
    async def send(self, batch):
        await super().send(batch)
        return [None] * len(batch)


class WithoutFaultHooks(QueueHarness):
    capabilities = QueueHarness.capabilities & ~(
        Capability.SEND_FAULTS | Capability.SEND_REFUSALS | Capability.FOREIGN_MESSAGES
    )


breaks(WithoutFaultHooks, "sender", "test_what_is_reported_as_sent_arrives")(
    IgnoresAPipelinesResults
)


@breaks(QueueHarness, "sender", "test_each_message_keeps_its_own_headers")
class WritesTheIdIntoSharedHeaders:
    async def send(self, batch):
        for each in batch:
            if each.id:
                each.headers[ID_HEADER] = each.id
        return await super().send(batch)


@breaks(QueueHarness, "subscription", "test_a_receive_can_be_cancelled_at_any_step")
class SwallowsAnEarlyCancellation:
    async def receive(self, max_messages):
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0)
        asyncio.current_task().uncancel()  # or in Python 3.11.2 the next timeout would raise it
        return await super().receive(max_messages)


@breaks(LogHarness, "subscription", "test_a_cancelled_receive_loses_nothing")
class DropsItsPageWhenCancelled:
    async def receive(self, max_messages):
        page = await super().receive(max_messages)
        await asyncio.sleep(0)
        return page


@breaks(QueueHarness, "subscription", "test_a_cancelled_receive_loses_nothing")
class DeletesWhatItHeldWhenCancelled:
    async def receive(self, max_messages):
        try:
            await asyncio.sleep(0)
            return await super().receive(max_messages)
        except asyncio.CancelledError:
            for each in [each for each in self.destination if each.holder]:
                self.remove(each)
            raise


@breaks(QueueHarness, "subscription", "test_overlapping_calls_settle_their_own_messages")
class SharesOneListBetweenAcks:
    async def ack(self, receipts):
        self.acking = receipts
        await asyncio.sleep(0.001)
        await super().ack(self.acking)
        return [None] * len(receipts)


@breaks(QueueHarness, "subscription", "test_a_delay_may_be_longer_than_the_lease")
class CutsADelayToTheLease:
    def give_back(self, entry, release):
        super().give_back(entry, replace(release, delay=min(release.delay, self.destination.lease)))


@breaks(WithoutFaultHooks, "subscription", "test_a_message_with_no_body_stops_nothing")
@breaks(QueueHarness, "subscription", "test_a_bare_foreign_message_stops_nothing")
class NeedsABody:
    def deliver(self, entry):
        return replace(super().deliver(entry), body=bytes(entry.message.body))


@breaks(QueueHarness, "sender", "test_a_send_to_a_silent_broker_ends")
class SendsWithNoTimeout:
    async def send(self, batch):
        await asyncio.sleep(self.broker.reply_delay)
        return await super().send(batch)


@breaks(QueueHarness, "subscription", "test_settling_with_a_silent_broker_ends")
class ExtendsWithNoTimeout:
    async def extend(self, receipts):
        await asyncio.sleep(self.broker.reply_delay)
        return await super().extend(receipts)


def leak_a_connection():
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = socket.create_connection(server.getsockname())
    asyncio.get_running_loop().create_task(close_when_cancelled(client))


async def close_when_cancelled(client):
    with client:
        await asyncio.Event().wait()


@breaks(QueueHarness, "sender", "test_a_sender_leaves_no_connection_open")
class LeaksASendersConnection:
    async def send(self, batch):
        leak_a_connection()
        return await super().send(batch)


@breaks(QueueHarness, "subscription", "test_a_subscription_leaves_no_connection_open")
class LeaksItsBlockingConnection:
    async def open(self):
        leak_a_connection()


@breaks(QueueHarness, "transport", "test_senders_of_one_transport_are_independent")
class KeepsItsClientInTheTransport:
    @asynccontextmanager
    async def open_sender(self):
        async with super().open_sender() as sender:
            self.client = getattr(self, "client", sender)
            yield self.client
            self.client.store = lambda message: Failure("the client is closed")


async def or_else(call, outcomes):
    try:
        return await call
    except TransportError:
        return outcomes


@breaks(QueueHarness, "sender", "test_a_send_to_a_silent_broker_ends")
class TakesATimeoutForSuccess:
    async def send(self, batch):
        return await or_else(super().send(batch), [None] * len(batch))


@breaks(QueueHarness, "sender", "test_a_send_to_a_silent_broker_ends")
class TakesATimeoutForARefusal:
    async def send(self, batch):
        return await or_else(super().send(batch), [Failure("timed out")] * len(batch))


@breaks(
    QueueHarness,
    "subscription",
    "test_a_receipt_outlives_an_outage",
    "test_settling_with_a_silent_broker_ends",
)
class TrustsAnExtensionThatWasLost:
    async def extend(self, receipts):
        return await or_else(super().extend(receipts), [None] * len(receipts))


@breaks(QueueHarness, "subscription", "test_a_receipt_outlives_an_outage")
class GivesUpAReleaseInAnOutage:
    async def release(self, releases):
        return await or_else(super().release(releases), [Failure("failed")] * len(releases))


@breaks(QueueHarness, "sender", "test_a_late_reply_answers_no_other_send")
class ReusesAConnectionThatOwesAReply:
    unread = ()

    async def send(self, batch):
        try:
            self.unread += (await super().send(batch),)
        except asyncio.CancelledError:
            self.unread += ([None] * len(batch),)
            raise
        reply, self.unread = self.unread[0], self.unread[1:]
        return reply


@breaks(QueueHarness, "sender", "test_an_id_header_is_kept")
class AlwaysSetsTheIdHeader:
    def store(self, message):
        headers = {**message.headers, ID_HEADER: message.id or message.token}
        return super().store(replace(message, headers=headers))


@breaks(QueueHarness, "sender", "test_a_failed_send_does_not_quote_the_body")
class QuotesItsRequest:
    async def send(self, batch):
        failure = Failure(f"could not send {batch}", retryable=True)
        return await or_else(super().send(batch), [failure] * len(batch))


@breaks(QueueHarness, "subscription", "test_each_release_has_its_own_blame")
class BlamesAsTheFirstReleaseDoes:
    async def release(self, releases):
        return await super().release([replace(e, error=releases[0].error) for e in releases])


@breaks(QueueHarness, "subscription", "test_no_message_is_hidden_for_sharing_an_id")
class CollectsDeliveriesById:
    def fetch(self, max_messages):
        return list({each.id: each for each in super().fetch(max_messages)}.values())


@breaks(QueueHarness, "subscription", "test_a_lease_runs_out")
class TakesEveryReturnForARelease:
    def deliver(self, entry):
        return replace(super().deliver(entry), was_released=entry.attempts > 1)


@breaks(QueueHarness, "subscription", "test_an_outage_does_not_look_like_an_idle_broker")
class KeepsQuietInAnOutage:
    async def ping(self):
        await or_else(super().ping(), None)


@breaks(QueueHarness, "transport", "test_a_sender_leaves_no_connection_open")
class ClosesWithNoFinally:
    @asynccontextmanager
    async def open_sender(self):
        async with super().open_sender() as sender:
            try:
                yield sender
            except Exception:
                leak_a_connection()
                raise


@breaks(RunLogHarness, "subscription", "test_the_ack_of_a_part_commits_no_more_than_that_part")
class SettlesOnlyTheLastOfARun:
    def ack_run(self, receipt):
        return super().ack_run(receipt.split()[-1])


@breaks(RunLogHarness, "subscription", "test_a_run_says_what_its_deliveries_say")
class GivesRunsNoKeys:
    def run_of(self, receipt, records, times):
        run = super().run_of(receipt, records, times)
        no_keys, extras = [None] * receipt.count, [*run.extras, run.keys]
        return replace(run, keys=no_keys, to_delivery=self.with_its_key, extras=extras)

    def with_its_key(self, receipt, body, no_key, time, key):
        return self.to_delivery(receipt, body, key, time)


@breaks(RunLogHarness, "subscription", "test_a_delivery_can_be_made_at_any_time")
class FillsOneListForEveryRun:
    def run_of(self, receipt, records, times):
        run, bodies = super().run_of(receipt, records, times), vars(self).setdefault("bodies", [])
        bodies[:] = run.bodies
        return replace(run, bodies=bodies)


@breaks(RunLogHarness, "subscription", "test_the_ack_of_a_part_commits_no_more_than_that_part")
class CommitsTheEndOfAnyRun:
    def ack_run(self, receipt):
        self.destination.committed[receipt.partition] = receipt.position + 1


@breaks(
    RunLogHarness,
    "subscription",
    "test_the_ack_of_a_part_commits_no_more_than_that_part",
    "test_the_ack_of_a_run_makes_room",
)
class IgnoresTheAckOfARun:
    def ack_run(self, receipt):
        return None


@breaks(RunLogHarness, "subscription", "test_a_record_over_the_bound_comes_in_a_run_alone")
class LeavesALargeRecordOutOfEveryRun:
    def room_for_first(self, size):
        return self.max_bytes


@breaks(RunLogHarness, "subscription", "test_the_ack_of_a_run_from_a_lost_partition_is_refused")
class HidesThatARunIsStale:
    def ack_run(self, receipt):
        super().ack_run(receipt)
