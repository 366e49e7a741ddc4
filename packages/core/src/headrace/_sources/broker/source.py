"""A channel fed by a consumer: subscribing, subscribing again, and stopping in order."""

import asyncio
from collections.abc import Awaitable, Collection, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any

from headrace._declare.options import Options
from headrace._engine.backoff import connect_patiently, jittered
from headrace._engine.batch import Batch
from headrace._engine.dispatcher import StartDispatcher
from headrace._engine.holds import Hold
from headrace._engine.key_order import Stops
from headrace._engine.keyed_buffer import KeyedBuffer
from headrace._engine.verdict import POSTPONED
from headrace._log import describe, logger
from headrace._sources.broker.fetcher import Fetcher
from headrace._sources.broker.in_hand import InHand
from headrace._sources.broker.prefetch import Prefetch
from headrace._sources.decoding import Decoder
from headrace.ports import Consumer, Delivery, Ordering, Subscription
from headrace.ports._codec import Codec

_ON_A_QUEUE = "they go back to their queue"
_ON_A_LOG = (
    "each blocks its key and is tried again until it passes; "
    "fix the handler or the item type, or set dead_letter= to move past it"
)


class BrokerSource:
    """Also the `SubscriptionContext` that the adapter gets."""

    after_failure = _ON_A_QUEUE
    attentive = True
    _in_hand: InHand
    _prefetch: Prefetch

    def __init__(
        self, options: Options, consumer: Consumer, codec: Codec[Any], start: StartDispatcher
    ) -> None:
        self.capacity = options.capacity
        self.batch_size = options.batch_size
        self._options = options
        self._consumer = consumer
        self._codec = codec
        self._faults = 0
        self._buffer = KeyedBuffer(options.batch_size, options.flush_interval)
        self._fetcher: Fetcher | None = None
        self._stopping = False
        self._out_of_time = False
        self._subscribing: asyncio.Task[Any] | None = None
        self._refusal: Exception | None = None
        self._subscribed = False
        self.unacked = 0
        """Handled messages whose acks were still unsent when the subscription closed."""

        self.dispatcher = start(self, self._buffer)
        self._counters = self.dispatcher.counters
        self._watch = self.dispatcher.watch
        self.dispatcher.holds.place(Hold.STARTING)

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
                    if not self._subscribed:
                        self._refusal = error
                        self._watch.check()
                        return
                    if self._stopping and opened:
                        raise
                    broken = error
                if broken is not None and not self._stopping:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(self._on_error(broken)):
                            await self._watch.until(lambda: self._stopping)
        finally:
            self._counters.reconnecting = False

    async def _subscribe(self, stack: AsyncExitStack) -> Subscription:
        def once() -> Awaitable[Subscription]:
            return stack.enter_async_context(self._consumer.subscribe(self))

        self._subscribing = asyncio.current_task()
        try:
            return await (once() if self._subscribed else connect_patiently(once))
        finally:
            self._subscribing = None

    async def wait_until_subscribed(self) -> None:
        await self._watch.until(lambda: self._subscribed or self._refusal)
        if self._refusal is not None:
            raise self._refusal

    def begin(self) -> None:
        """Start fetching. Until now nothing is taken, in case another channel cannot start."""
        self.dispatcher.holds.lift(Hold.STARTING)

    async def _consume(self, subscription: Subscription) -> Exception | None:
        dispatcher, limits = self.dispatcher, subscription.limits
        self.after_failure = _ON_A_LOG if limits.ordering is Ordering.LOG else _ON_A_QUEUE
        decoder = Decoder(self._codec, self._options.key, limits.ordering)
        self._in_hand = in_hand = InHand(
            subscription, decoder, dispatcher, self._buffer, self._changed
        )
        self._prefetch = Prefetch(limits, self.capacity, self.batch_size)
        self._fetcher = fetcher = Fetcher(
            subscription,
            self._prefetch,
            self._next_poll,
            self._take_in,
            self._on_error,
            self._changed,
        )
        self._subscribed = True
        try:
            dispatcher.holds.lift(Hold.UNSUBSCRIBED)
            self._changed()
            await self._watch.until(lambda: self._stopping or fetcher.broken)
            self._counters.reconnecting = not self._stopping
            fetcher.stop()
            in_hand.end()
            await self._watch.until(lambda: self._out_of_time or not fetcher.polls)
            await fetcher.close()
            await self._watch.until(lambda: not dispatcher.running() and not in_hand.unsettled)
        finally:
            self._fetcher = None
            self.unacked = in_hand.unacked
            await asyncio.gather(fetcher.close(), in_hand.close())
        return fetcher.broken

    def stop(self) -> None:
        self._stopping = True
        if self._subscribing is not None:  # nothing is in hand, so nothing is worth waiting for
            self._subscribing.cancel()
        if self._fetcher is not None:
            self._fetcher.stop()
            self._in_hand.end()
        self._watch.check()

    def hurry(self) -> None:
        """Time is up: wait no longer for polls."""
        self._out_of_time = True
        self._watch.check()

    def close(self) -> None:
        if self._fetcher is not None:
            self._in_hand.leave_behind()
        self.dispatcher.close()

    def _next_poll(self) -> int:
        if self._in_hand.unsettled >= self.capacity:  # the broker is not taking acks
            return 0
        dispatcher = self.dispatcher
        return self._prefetch.next_poll(
            slots=dispatcher.holds.limit,
            running=len(dispatcher.running()),
            buffered=len(self._buffer),
            parked=self._buffer.parked_count,
        )

    def _take_in(self, deliveries: Sequence[Delivery]) -> None:
        self._faults = 0
        self._counters.reconnecting = False
        self._in_hand.take_in(deliveries)

    def _on_error(self, error: Exception) -> float:
        self._counters.last_error = error
        self._counters.reconnecting = True
        self._faults += 1
        if self._faults > self._options.restarts:
            self.dispatcher.host.give_up(self._options.name, error)
        delay = jittered(self._faults, 0.2, 30)
        message = "channel %r: cannot receive (%s); trying again in %.1f s"
        details = error if self._faults == 1 else None
        logger.warning(message, self._options.name, describe(error), delay, exc_info=details)
        return delay

    def _changed(self) -> None:
        self.poke()
        self._watch.check()

    def admit(self, batch: Batch) -> None:
        self._in_hand.admit(batch)
        self.poke()

    def settle(self, batch: Batch, stops: Stops, seconds: float) -> None:
        if self._fetcher is None:  # the subscription was closed under it
            return
        if batch.items and batch.entries[0].verdict is not POSTPONED:  # which takes no time
            self._prefetch.handled(len(batch.items), seconds)
        self._in_hand.settle(batch, stops)

    def poke(self) -> None:
        if self._fetcher is not None:
            self._fetcher.fetch()

    async def revoke(self, partitions: Collection[str], timeout: float) -> None:
        if self._fetcher is not None:
            await self._in_hand.revoke(frozenset(partitions), timeout)

    def report_lag(self, seconds: float) -> None:
        self._counters.lag = seconds

    def report_error(self, error: Exception) -> None:
        self._counters.last_error = error
        logger.warning("channel %r: %s", self._options.name, describe(error))
