"""A channel fed by a consumer: subscribing, subscribing again, and stopping in order."""

import asyncio
from collections.abc import Awaitable, Collection
from contextlib import AsyncExitStack, suppress
from typing import Any

from headrace._engine.backoff import connect_patiently, jittered
from headrace._engine.batch import Batch
from headrace._engine.failure_log import Aftermath, Aftermaths
from headrace._engine.holds import Hold
from headrace._engine.verdict import BLOCKED
from headrace._log import describe, logger
from headrace._sources.broker.fetcher import Fetcher
from headrace._sources.broker.in_hand import InHand
from headrace._sources.broker.run_buffer import RunBuffer
from headrace._sources.deliveries import endangers_followers
from headrace._sources.feed import Feed, FeedPlan
from headrace.ports import Consumer, LostPlaceError, Ordering, ReceiveLimits, Subscription

_RELEASED = Aftermath("released", "they go back to their queue")
_ON_A_QUEUE = Aftermaths(
    _RELEASED,
    Aftermath(
        "released", f"{_RELEASED.text} until that gives them up, unless you set dead_letter="
    ),
)
_MOVE_ON = "fix the handler or the item type, or set dead_letter= to move past it"
_ON_A_LOG = Aftermaths(
    Aftermath("held", f"each blocks its key and is tried again until it passes; {_MOVE_ON}"),
    Aftermath("held", f"each blocks its key until its partition is read anew; {_MOVE_ON}"),
)


def _aftermaths_of(limits: ReceiveLimits) -> Aftermaths:
    if limits.keeps_dead:
        return Aftermaths(_RELEASED, Aftermath("dead", "they are dead; requeue or purge them"))
    return _ON_A_LOG if limits.ordering is Ordering.LOG else _ON_A_QUEUE


class BrokerSource:
    """Also the `SubscriptionContext` that the adapter gets."""

    aftermaths = _ON_A_QUEUE
    gives_up_fifo_messages = False

    def __init__(self, plan: FeedPlan, quarantine_turn: asyncio.Lock | None) -> None:
        self._plan = plan
        self._options = options = plan.specs[0].options
        self._consumer: Consumer = plan.specs[0].consumer
        self.channel_name = options.name
        self.capacity = options.capacity
        self.capacity_bytes = options.capacity_bytes
        self._quarantine_turn = quarantine_turn
        self._fetcher: Fetcher | None = None
        self._stopping = False
        self._out_of_time = False
        self._subscribing: asyncio.Task[Any] | None = None
        self.subscribed = asyncio.get_running_loop().create_future()
        """Gets None when the first subscription opens, or the error that kept it from opening."""

        self.unacked = 0
        """Handled messages whose acks were still unsent when the subscription closed."""

        self.feed = Feed(plan, self, RunBuffer)
        self.batch_size = max(each.options.batch_size for each in self.feed.handlers)
        self._counters = self.feed.counters
        self._watch = self.feed.watch
        self.feed.place(Hold.STARTING)

    async def run(self) -> None:
        """Consume until `stop`. Raises if the last close fails."""
        try:
            while not self._stopping:
                opened = False
                try:
                    async with AsyncExitStack() as stack:
                        subscription = await self._subscribe(stack)
                        opened = True
                        broken = await self._consume(subscription)
                except Exception as error:
                    if not self.subscribed.done():
                        self.subscribed.set_result(error)
                        return
                    if self._stopping and opened:
                        raise
                    broken = error
                if broken is not None and not self._stopping:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(self._on_error(broken)):
                            await self._watch.until(lambda: self._stopping)
        finally:
            self._counters.reconnected()

    async def _subscribe(self, stack: AsyncExitStack) -> Subscription:
        def once() -> Awaitable[Subscription]:
            return stack.enter_async_context(self._consumer.subscribe(self))

        self._subscribing = asyncio.current_task()
        try:
            return await (once() if self.subscribed.done() else connect_patiently(once))
        finally:
            self._subscribing = None

    async def _consume(self, subscription: Subscription) -> Exception | None:
        feed, limits = self.feed, subscription.limits
        self.aftermaths = _aftermaths_of(limits)
        self.gives_up_fifo_messages = endangers_followers(limits)
        in_hand = InHand(
            subscription, self._plan.decoder(limits.ordering, limits.max_deliveries), feed
        )
        self._fetcher = fetcher = Fetcher(in_hand, self._on_error, self._quarantine_turn)
        if not self.subscribed.done():
            self.subscribed.set_result(None)
        try:
            feed.lift(Hold.UNSUBSCRIBED)
            feed.changed()
            await self._watch.until(lambda: self._stopping or fetcher.broken)
            self._counters.reconnecting = not self._stopping
            fetcher.stop()
            await self._watch.until(lambda: self._out_of_time or not fetcher.calls)
            await fetcher.close()
            await self._watch.until(lambda: not feed.running() and not in_hand.unsettled)
        finally:
            self._fetcher = None
            self.unacked = in_hand.acks.unfinished
            await asyncio.gather(fetcher.close(), in_hand.close())
        return fetcher.broken

    def stop(self) -> None:
        self._stopping = True
        if self._subscribing is not None:  # nothing is in hand, so nothing is worth waiting for
            self._subscribing.cancel()
        if self._fetcher is not None:
            self._fetcher.stop()
        self._watch.check()

    def hurry(self) -> None:
        """Time is up: wait no longer for polls."""
        self._out_of_time = True
        self._watch.check()

    def close(self) -> None:
        if self._fetcher is not None:
            self._fetcher.in_hand.leave_behind()
        self.feed.close()

    def _on_error(self, error: Exception) -> float:
        counters = self._counters
        counters.last_error, counters.reconnecting = error, True
        counters.receive_faults = faults = counters.receive_faults + 1
        if faults > self._options.restarts:
            self.feed.host.give_up(self._options.name, error)
        delay = jittered(faults, 0.2, 30)
        message = "channel %r: cannot receive (%s); trying again in %.1f s"
        details = error if faults == 1 else None
        logger.warning(message, self._options.name, describe(error), delay, exc_info=details)
        return delay

    def admit(self, batch: Batch) -> None:
        assert self._fetcher is not None
        self._fetcher.in_hand.admit(batch)
        self._fetcher.watchdog.watch()
        self._fetcher.fetch()

    def settle(self, batch: Batch, seconds: float) -> None:
        if self._fetcher is None:  # the subscription was closed under it
            return
        # A batch that the breaker blocked took no time, which says nothing of the handler.
        if batch.items and (batch.passed or batch.entries[0].verdict is not BLOCKED):
            self._fetcher.prefetch.handled(batch, seconds)
        self._fetcher.in_hand.settle(batch)

    def poke(self) -> None:
        if self._fetcher is not None:
            self._fetcher.fetch()

    async def revoke(self, partitions: Collection[str], timeout: float) -> None:
        if self._fetcher is not None:
            await self._fetcher.in_hand.revoke(frozenset(partitions), timeout)

    def report_lag(self, seconds: float) -> None:
        self._counters.lag = seconds

    def report_error(self, error: Exception) -> None:
        if isinstance(error, LostPlaceError):
            self._counters.dropped += error.skipped
        self._counters.warn(error)
