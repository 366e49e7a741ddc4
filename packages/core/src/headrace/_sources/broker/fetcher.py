"""Polls a subscription as demand allows, and backs off while it fails."""

import asyncio
from collections.abc import Callable, Sequence

from headrace._engine.tasks import Tasks
from headrace._engine.watch import until
from headrace._errors import TransportError
from headrace._sources.broker.byte_budget import ByteBudget
from headrace._sources.broker.in_hand import InHand
from headrace._sources.broker.pinger import keep_pinging
from headrace._sources.broker.polls import Poll
from headrace._sources.broker.prefetch import Prefetch
from headrace._sources.broker.quarantine import Quarantine
from headrace._sources.broker.watchdog import Watchdog
from headrace.ports import ByteBounded, Delivery, Ordering, Pingable

# An adapter whose receive does not wait must not make the loop spin.
_SHORTEST_EMPTY_POLL = 0.05
_WAIT_FOR_POLLS = 1.0
_POLL_FAILS_WITHIN = 10.0
_WITNESSES = 10


class Fetcher:
    def __init__(
        self, in_hand: InHand, on_error: Callable[[Exception], float], turn: asyncio.Lock | None
    ) -> None:
        """`on_error` says how long to wait before the next poll. `turn` is the quarantine's."""
        self.in_hand = in_hand
        self._subscription = subscription = in_hand.subscription
        self._feed = feed = in_hand.feed
        self._on_error = on_error
        self._bounded = subscription if isinstance(subscription, ByteBounded) else None
        is_exact = self._bounded is not None or in_hand.run_intake is not None
        self.prefetch = Prefetch(subscription.limits, feed, in_hand.polls)
        capacity = feed.options.capacity_bytes
        self._budget = ByteBudget(capacity, in_hand.polls, exact=is_exact)
        # From half on, a log's adapter may hold a partition to its share, and deliver no more.
        self._full = capacity // 2 if subscription.limits.ordering is Ordering.LOG else capacity
        self.watchdog = Watchdog(in_hand, self._wants_no_more)
        self._quarantine = Quarantine(in_hand, self.watchdog, turn)
        self._loop = asyncio.get_running_loop()
        self._resting: asyncio.TimerHandle | None = None
        self._stopped = False
        self.calls = Tasks("receive", lambda call: feed.changed())
        self.broken: Exception | None = None
        """An error that only a new subscription can mend."""

        self._pings = Tasks("ping")
        if isinstance(subscription, Pingable):
            self._pings.start(keep_pinging(subscription, feed.counters, self._on_ping))

    def fetch(self) -> None:
        intake = self.in_hand.intake
        intake.advance()
        if self._feed.is_routed:  # a key that one route is done with may be awaited by another
            self._feed.wake()
        if self._stopped or self._resting or self.broken:
            return
        while poll := self._next_poll():
            self.in_hand.polls.add(poll)
            self.calls.start(self._poll(poll))
        is_coming = self.in_hand.polls or (intake.waiting and intake.is_decoding())
        if not is_coming or intake.bytes >= self._full:
            self._close_open_batches()

    def _next_poll(self) -> Poll | None:
        in_hand, handlers = self.in_hand, self._feed.handlers
        if in_hand.unsettled >= self._feed.options.capacity:  # the broker is not taking acks
            return None
        if not in_hand.polls and in_hand.intake.outage.wants_witnesses and self._feed.may_start():
            return self._poll_for_witnesses()
        if not (count := self._messages_wanted()):
            return None
        if in_hand.followers.are_expected():
            count = 1
        urgent = any(each.holds.limit > len(each.running()) for each in handlers)
        count, size = self._budget.fit(count, in_hand.intake.bytes, urgent=urgent)
        return Poll(count, size, self._loop.time()) if count else None

    def _poll_for_witnesses(self) -> Poll | None:
        intake = self.in_hand.intake
        intake.outage.wants_witnesses = False
        room = self._feed.options.capacity - len(intake.waiting)
        count = min(room, _WITNESSES, self._subscription.limits.max_messages)
        count, size = self._budget.fit(count, intake.bytes, urgent=True) if count > 0 else (0, 0)
        if not count and len(intake.waiting) == 1:  # or it would stop the channel for ever
            count, size = 1, 1
        wanted = count and not self.watchdog.is_stalled()
        return Poll(count, size, self._loop.time()) if wanted else None

    def _wants_no_more(self) -> bool:
        in_hand = self.in_hand
        return not (in_hand.polls or in_hand.unsettled or self._resting or self._quarantine.active)

    def _messages_wanted(self) -> int:
        intake, polls = self.in_hand.intake, self.in_hand.polls
        if self.watchdog.is_stalled():
            return 0
        if self._quarantine.active:
            return int(self._quarantine.wants_one and not polls and self._feed.may_start())
        return (
            0 if intake.waiting and intake.is_stuck() else self.prefetch.wanted(len(intake.waiting))
        )

    def _close_open_batches(self) -> None:
        """No more items are coming, so a free slot has no reason to wait for a fuller batch."""
        for each in self._feed.handlers:
            if len(each.slots) < each.holds.limit and each.buffer.due_at() > each.now():
                each.buffer.close_oldest()
                each.wake()

    async def _poll(self, poll: Poll) -> None:
        try:
            count, deliveries = await self._receive(poll)
        except Exception as error:
            self.prefetch.polled(poll.messages, 0)
            self._failed(poll, error)
            return
        self.prefetch.polled(poll.messages, count)
        self._take_in(deliveries)
        if self._quarantine.active:  # more may follow, and a second poll would bring one too soon
            self.prefetch.poll_singly()
        if self._stopped:
            await self._give_back_late_arrivals()
            return
        early = poll.began + _SHORTEST_EMPTY_POLL - self._loop.time()
        if not count and early > 0 and self._resting is None:
            self._rest(early)

    async def _receive(self, poll: Poll) -> tuple[int, Sequence[Delivery]]:
        """How many messages came, and those of them that are not yet in the buffer."""
        try:
            if self._stopped:
                return 0, ()
            if self.in_hand.run_intake is not None:
                return await self.in_hand.run_intake.receive(poll.messages, poll.bytes)
            if self._bounded is not None:
                deliveries = await self._bounded.receive_within(poll.messages, poll.bytes)
            else:
                deliveries = await self._subscription.receive(poll.messages)
            return len(deliveries), deliveries
        finally:
            self.in_hand.polls.discard(poll)

    def _take_in(self, deliveries: Sequence[Delivery]) -> None:
        in_hand = self.in_hand
        self._feed.counters.reconnected()
        tickets = in_hand.hold(deliveries)
        self._budget.answered(tickets)
        in_hand.intake.waiting += tickets if self._stopped else self._quarantine.screen(tickets)
        if self.watchdog.is_stalled() and not self._stopped:
            self.watchdog.give_back()
        in_hand.intake.advance()

    async def _give_back_late_arrivals(self) -> None:
        """Another open poll would bring them straight back. Under a backlog it ends at once."""
        in_hand = self.in_hand
        if in_hand.polls.seconds_left():
            async with until(self._loop.time() + _WAIT_FOR_POLLS):
                await self._feed.watch.until(lambda: not in_hand.polls)
        in_hand.give_back_unstarted(in_hand.polls.seconds_left())

    def _failed(self, poll: Poll, error: Exception) -> None:
        if self._stopped:
            return
        if not (isinstance(error, TransportError) and error.retryable):
            self.broken = error
        elif self._resting is None:  # polls that fail together are one fault
            self._budget.failed(poll)
            self._rest(self._on_error(error))

    def _rest(self, seconds: float) -> None:
        if not self._stopped:
            self._resting = self._loop.call_later(seconds, self._rested)

    def _rested(self) -> None:
        self._resting = None
        self.fetch()

    def _on_ping(self, was_lost: bool) -> None:
        # An answer to a ping does not show that polls work, so it counts only if none will tell.
        recently = self._loop.time() - _POLL_FAILS_WITHIN
        poll_will_tell = self._resting or any(each.began > recently for each in self.in_hand.polls)
        if not self.broken and (was_lost or not poll_will_tell):
            self._feed.counters.reconnecting = False
            if self._resting is not None:
                self._resting.cancel()
                self._rested()

    def stop(self) -> None:
        """Start no more polls. Those under way run to their end: the broker may yet answer them."""
        self._stopped = True
        if self._resting is not None:
            self._resting.cancel()
        self._subscription.interrupt()
        self.in_hand.end()

    async def close(self) -> None:
        self._stopped = True
        self.watchdog.close()
        await asyncio.gather(self.calls.cancel(), self._pings.cancel(), self._quarantine.close())
