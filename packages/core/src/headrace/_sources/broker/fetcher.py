"""Polls a subscription as demand allows, and backs off while it fails."""

import asyncio
from collections.abc import Callable, Sequence

from headrace._engine.tasks import Tasks
from headrace._errors import TransportError
from headrace._sources.broker.in_hand import InHand
from headrace._sources.broker.prefetch import Prefetch
from headrace.ports import Delivery

# An adapter whose receive does not wait must not make the loop spin.
_SHORTEST_EMPTY_POLL = 0.05


class Fetcher:
    def __init__(self, in_hand: InHand, on_error: Callable[[Exception], float]) -> None:
        """`on_error` says how long to wait before the next poll."""
        self.in_hand = in_hand
        self._subscription = in_hand.subscription
        self._on_error = on_error
        self.prefetch = Prefetch(in_hand.subscription.limits, in_hand.dispatcher.options)
        self._loop = asyncio.get_running_loop()
        self._resting: asyncio.TimerHandle | None = None
        self._stopped = False
        self.polls = Tasks("receive", lambda poll: in_hand.dispatcher.changed())
        self.broken: Exception | None = None
        """An error that only a new subscription can mend."""

    def fetch(self) -> None:
        while not (self._stopped or self._resting or self.broken) and (count := self._next_poll()):
            self.polls.start(self._poll(count))

    def _next_poll(self) -> int:
        dispatcher, buffer = self.in_hand.dispatcher, self.in_hand.buffer
        if self.in_hand.unsettled >= dispatcher.options.capacity:  # the broker is not taking acks
            return 0
        return self.prefetch.next_poll(dispatcher.holds.limit, len(dispatcher.running()), buffer)

    async def _poll(self, count: int) -> None:
        began = self._loop.time()
        deliveries: Sequence[Delivery] = ()
        try:
            if not self._stopped:
                deliveries = await self._subscription.receive(count)
        except Exception as error:
            if self._stopped:
                return
            if not (isinstance(error, TransportError) and error.retryable):
                self.broken = error
            elif self._resting is None:  # polls that fail together are one fault
                self._rest(self._on_error(error))
        else:
            self.in_hand.take_in(deliveries)
            early = began + _SHORTEST_EMPTY_POLL - self._loop.time()
            if not deliveries and early > 0 and self._resting is None:
                self._rest(early)
        finally:
            self.prefetch.polled(count, len(deliveries))

    def _rest(self, seconds: float) -> None:
        if not self._stopped:
            self._resting = self._loop.call_later(seconds, self._rested)

    def _rested(self) -> None:
        self._resting = None
        self.fetch()

    def stop(self) -> None:
        """Start no more polls. Those under way run to their end: the broker may yet answer them."""
        self._stopped = True
        if self._resting is not None:
            self._resting.cancel()
        self._subscription.interrupt()
        self.in_hand.end()

    async def close(self) -> None:
        self._stopped = True
        await self.polls.cancel()
