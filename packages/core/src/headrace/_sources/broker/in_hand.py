"""The messages in hand from one open subscription, and what each verdict means for them."""

import asyncio
import itertools
import math
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence

from msgspec import structs

from headrace._engine.backoff import redelivery_delay
from headrace._engine.batch import Batch
from headrace._engine.entry import Entry, unsettled
from headrace._engine.holds import Hold
from headrace._engine.key_order import Stops
from headrace._engine.verdict import AGAIN, Verdict
from headrace._errors import TransportError
from headrace._log import describe, list_ids, logger, traceback_of
from headrace._sources.broker.alibis import Alibis
from headrace._sources.broker.followers import Followers
from headrace._sources.broker.intake import Intake
from headrace._sources.broker.keeping import keep_put_off, retry_later
from headrace._sources.broker.leases import LeaseKeeper
from headrace._sources.broker.polls import OpenPolls
from headrace._sources.broker.run_intake import RunIntake
from headrace._sources.broker.settler import Settler
from headrace._sources.broker.ticket import Ticket
from headrace._sources.broker.trials import line_up_trial, split_off_untried
from headrace._sources.decoding.decoder import Decoder
from headrace._sources.deliveries import must_hold_keys
from headrace._sources.feed import Feed
from headrace.ports import (
    Delivery,
    Failure,
    Ordering,
    Outcome,
    PartitionOwner,
    Release,
    RunReader,
    Subscription,
)

_ASK_OWNER_AGAIN = 0.25
_LARGE_BODY = 16 * 2**10


class InHand:
    def __init__(self, subscription: Subscription, decoder: Decoder, feed: Feed) -> None:
        self.subscription = subscription
        self.feed = feed
        self._counters = feed.counters
        limits = subscription.limits
        self._ordering = limits.ordering
        self._holds_keys = must_hold_keys(limits)
        self._keeps_dead = limits.keeps_dead
        self._owns = subscription.owns if isinstance(subscription, PartitionOwner) else None
        self._leases = LeaseKeeper(subscription, self._counters, self._lose)
        enough = max(1, feed.options.capacity // 4)
        self.acks = Settler(self._ack, limits, enough, self._acked)
        self._releases = Settler(self._release, limits, limits.max_receipts, self._released)
        self.intake = _intake_for(decoder)(decoder, feed, self.acks.add)
        self.run_intake: RunIntake | None = None
        if isinstance(subscription, RunReader) and decoder.plain_load is not None:
            self.run_intake = RunIntake(subscription, decoder.plain_load, self.intake, feed)
        self.polls = OpenPolls(limits.longest_receive, feed.now)
        self.followers = Followers(limits, self.polls, feed.now)
        self.alibis = Alibis(limits, feed.now)
        self._arrived = 0
        self._ending = False

    @property
    def unsettled(self) -> int:
        return self.acks.unfinished + self._releases.unfinished

    def hold(self, deliveries: Sequence[Delivery]) -> list[Ticket]:
        """Keep the leases of messages that have just come, and count their bytes."""
        sizes = [len(message.body or b"") for message in deliveries]
        tickets = list(map(Ticket, deliveries, itertools.count(self._arrived), sizes))
        self._arrived += len(tickets)
        self.intake.raw_bytes += sum(sizes)
        self._leases.hold(tickets)
        self.followers.arrived(deliveries)
        return tickets

    def admit(self, batch: Batch) -> None:
        batch.slot.verify = self._verify
        # The loop may have been blocked, or the broker away, for longer than a lease.
        if not batch.runs:  # which have no leases
            self._lose(self._leases.expired(entry.ticket for entry in batch.entries), batch)
        if not self._owns_partitions(batch):
            self.feed.dispatcher_of(batch).deferred.add(batch, [(batch.entries, _ASK_OWNER_AGAIN)])
            batch.keep_only([])

    def _verify(self, batch: Batch) -> None:
        """The same checks, before a further call for a batch that is running."""
        self._lose(self._leases.expired(entry.ticket for entry in batch.entries))
        if not self._owns_partitions(batch):
            batch.slot.halted = True

    def _owns_partitions(self, batch: Batch) -> bool:
        if self._owns is None:
            return True
        if batch.runs:
            return all(self._owns(run.receipt.partition) for run in batch.runs)
        partitions = {entry.message.partition for entry in batch.entries}
        return all(self._owns(each) for each in partitions if each is not None)

    def settle(self, batch: Batch) -> None:
        if not batch.passed:
            self._finish(self._after_failure(batch))
        elif not (self.run_intake and batch.runs and self.run_intake.ack(batch.runs)):
            self._finish(batch.entries)
        if self._ending:
            self.give_back_unstarted()
        elif not self.feed.buffered() and not self.feed.running():
            self.acks.flush()  # nothing in hand could fill the request

    def _after_failure(self, batch: Batch) -> list[Entry]:
        """Keep what will run again here. Gives the entries that are finished with."""
        dispatcher, entries = self.feed.dispatcher_of(batch), batch.entries
        slowed = Hold.SLOWED in dispatcher.holds.placed and not self._ending
        untried: list[Entry] = []
        if self._ordering is Ordering.LOG:
            decoded = [each for entry in entries for each in self.intake.decode_again(entry)]
            entries = retry_later(dispatcher, batch, decoded)
        else:
            if self._holds_keys and not self._ending:
                entries = keep_put_off(dispatcher, batch)
            if slowed:
                untried, entries = split_off_untried(entries)
            if stops := Stops.of(unsettled(entries)):
                entries = entries + self.intake.remove(stops.blocks)
        if slowed:
            line_up_trial(self.feed, dispatcher, untried)
        return entries

    def _finish(self, entries: Iterable[Entry]) -> None:
        """Turn verdicts into an ack or a release, for each message whose last item is here."""
        handled, freed = [], 0
        going_back: dict[Hashable, list[Ticket]] = {}
        tracebacks: dict[int, str] = {}
        for entry in entries:
            ticket: Ticket = entry.ticket
            if entry.verdict.fate is AGAIN:
                delay = redelivery_delay(entry, self.feed.options_of(entry).redelivery)
                ticket.delay = max(ticket.delay or 0, delay)
                ticket.final &= entry.verdict.final
                if entry.verdict.later:
                    self.alibis.postponed(ticket, delay)
                if (error := entry.verdict.error) is not None:
                    ticket.error = describe(error)
                    if self._keeps_dead:
                        known = tracebacks.get(id(error)) or traceback_of(error)
                        ticket.traceback = tracebacks[id(error)] = known
            ticket.open -= 1
            if ticket.open:
                continue
            freed += ticket.size
            if ticket.delay is None:
                handled.append(ticket)
            elif not ticket.lost and self._ordering is not Ordering.LOG:
                together = ticket if entry.order_key is None else entry.order_key
                going_back.setdefault(together, []).append(ticket)
        self.intake.decoded_bytes -= freed
        if handled:
            self.acks.add(_without_bodies(handled) if freed > _LARGE_BODY else handled)
        for tickets in going_back.values():
            if not self._leases.expired(tickets):  # or it may have blocked the worker
                self.alibis.going_back(tickets)
            if self._holds_keys:
                # One delay and one call for a whole key, or its later messages could return first.
                delay = self.followers.going_back(tickets, max(each.delay or 0 for each in tickets))
                for ticket in tickets:
                    ticket.delay = delay
            self._leases.drop(tickets)
            self._releases.add(_without_bodies(tickets), together=True)
        self._releases.flush()

    def _lose(self, tickets: list[Ticket], starting: Batch | None = None) -> None:
        """Start nothing of messages whose leases are gone, nor what they hold back."""
        if not tickets:
            return
        self._leases.drop(tickets)
        for ticket in tickets:
            ticket.lost = True
        self._warn("lost the lease of", tickets, "they will be delivered again")
        skipped = self.intake.remove(lambda entry: entry.ticket.lost)
        stops = Stops.of(e for e in (*self._running_entries(), *skipped) if e.ticket.lost)
        if starting is not None:
            unfit = {e: None for e in starting.entries if e.ticket.lost or stops.blocks(e)}
            starting.keep_only([entry for entry in starting.entries if entry not in unfit])
            skipped = [*unfit, *skipped]
        self._halt_where_lost()
        self._finish(skipped + self.intake.remove(stops.blocks))
        self.feed.changed()

    def _running_entries(self) -> list[Entry]:
        return [entry for batch in self.feed.running() for entry in batch.entries]

    def _halt_where_lost(self) -> None:
        """Another worker may have the message by now, so no retry or dead letter follows here."""
        for batch in self.feed.running():
            if any(entry.ticket.lost for entry in batch.entries):
                batch.slot.halted = True

    async def revoke(self, partitions: Collection[str], timeout: float) -> None:
        def revoked(entry: Entry) -> bool:
            return entry.message.partition in partitions

        self._finish(self.intake.remove(revoked))
        running = [b for b in self.feed.running() if any(map(revoked, b.entries))]
        for batch in running:
            for entry in filter(revoked, batch.entries):
                entry.ticket.lost = True
        self._halt_where_lost()
        self.feed.changed()
        watch = self.feed.watch
        try:
            async with asyncio.timeout(timeout):
                await watch.until(lambda: all(batch.slot.batch is not batch for batch in running))
                await self.acks.sent_so_far()
        except TimeoutError:
            pass  # what is not committed goes to the next owner again

    def end(self) -> None:
        """Start nothing more, and give back what has not started."""
        self._ending = True
        self.feed.place(Hold.UNSUBSCRIBED)
        self.give_back_unstarted()

    def leave_behind(self) -> None:
        """Let the leases of batches that will not stop run out, rather than hand them on now."""
        for entry in (*self._running_entries(), *self.intake.remove(lambda entry: True)):
            entry.ticket.lost = True

    def give_back_unstarted(self, delay: float = 0, *, sparing: bool = False) -> None:
        """`sparing` keeps the messages that have begun, or that would never be delivered again."""
        limits = self.subscription.limits
        last = limits.max_deliveries if sparing and not limits.free_releases else None
        # A FIFO key goes back whole, so what waits behind a running batch stays until that ends.
        running = self._running_entries()
        staying = {entry.order_key for entry in running} - {None}
        if sparing:
            staying |= {entry.ticket for entry in running}

        def goes(entry: Entry) -> bool:
            if last is not None and entry.message.attempt >= last:
                staying.add(entry.ticket if entry.order_key is None else entry.order_key)
            return entry.order_key not in staying and entry.ticket not in staying

        entries = self.intake.remove(goes)
        for entry in entries:
            asked_for = entry.verdict.delay if entry.verdict.later else None
            entry.verdict = Verdict(AGAIN, delay=max(delay, asked_for or 0))
        self._finish(entries)
        self.acks.flush()

    def give_back(self, delays: Mapping[Ticket, float]) -> None:
        """Give back these unstarted messages, each to return after so many seconds."""
        entries = self.intake.remove(lambda entry: entry.ticket in delays)
        for entry in entries:
            entry.verdict = Verdict(AGAIN, delay=delays[entry.ticket])
        self._finish(entries)

    async def _ack(self, tickets: list[Ticket]) -> Sequence[Outcome]:
        return await self.subscription.ack([ticket.message.receipt for ticket in tickets])

    async def _release(self, tickets: list[Ticket]) -> Sequence[Outcome]:
        await self._leases.wait_for_extensions(tickets)
        longest = self.subscription.limits.longest_delay or math.inf
        releases = [
            Release(
                each.message.receipt,
                min(each.delay or 0.0, longest),
                each.error,
                self._keeps_dead and each.final,
                each.traceback,
            )
            for each in tickets
        ]
        return await self.subscription.release(releases)

    def _acked(self, tickets: list[Ticket], failure: Failure | None) -> None:
        self._leases.drop(tickets)
        if failure is not None:
            self._counters.last_error = TransportError(
                f"could not acknowledge {len(tickets)} message(s): {failure.reason}",
                retryable=failure.retryable,
            )
            result = f"they were handled, but may come again ({failure.reason})"
            self._warn("could not acknowledge", tickets, result)
        self.feed.changed()

    def _released(self, tickets: list[Ticket], failure: Failure | None) -> None:
        if failure is not None:
            result = f"they come again when their leases end ({failure.reason})"
            self._warn("could not give back", tickets, result)
        self.feed.changed()

    def _warn(self, what: str, tickets: list[Ticket], result: str) -> None:
        ids = list_ids([ticket.message.id for ticket in tickets])
        channel = self._counters.channel
        logger.warning(
            "channel %r: %s %d message(s) (ids %s); %s", channel, what, len(tickets), ids, result
        )

    async def close(self) -> None:
        parts = self.intake, self.acks, self._releases, self._leases
        await asyncio.gather(*(part.close() for part in parts))


def _intake_for(decoder: Decoder) -> type[Intake]:
    if not decoder.waits:
        return Intake
    from headrace._sources.broker.awaiting_intake import AwaitingIntake

    return AwaitingIntake


def _without_bodies(tickets: list[Ticket]) -> list[Ticket]:
    """They no longer count towards `capacity_bytes`, yet may wait long for a slow broker."""
    for ticket in tickets:
        if ticket.size > _LARGE_BODY:
            ticket.message = structs.replace(ticket.message, body=None, original=None)
    return tickets
