"""Keeping the lease of every message in hand, from receipt to settlement."""

import asyncio
from collections.abc import Callable, Iterable

from headrace._engine.counters import Counters
from headrace._engine.tasks import Tasks
from headrace._engine.watch import Watch
from headrace._sources.broker.ticket import Ticket
from headrace.ports import Subscription


class LeaseKeeper:
    """Renews between a third and a half of the way through, which leaves time for more tries.

    It does nothing for a subscription without leases.
    """

    def __init__(
        self, subscription: Subscription, counters: Counters, lose: Callable[[list[Ticket]], None]
    ) -> None:
        self._subscription = subscription
        self._lease = subscription.limits.lease or 0
        self._lose = lose
        self._counters = counters
        self._loop = asyncio.get_running_loop()
        self._held: dict[Ticket, None] = {}
        self._extending: set[Ticket] = set()
        self._watch = Watch()
        self._tasks = Tasks("leases")
        self._keeping = False

    def hold(self, tickets: list[Ticket]) -> None:
        now = self._loop.time()
        for ticket in tickets if self._lease else ():
            leased_at = ticket.message.leased_at
            ticket.renewed = now if leased_at is None else leased_at
            self._held[ticket] = None
        if self._held and not self._keeping:
            self._keeping = True
            self._tasks.start(self._keep())

    def drop(self, tickets: Iterable[Ticket]) -> None:
        for ticket in tickets if self._held else ():
            self._held.pop(ticket, None)

    def expired(self, tickets: Iterable[Ticket]) -> list[Ticket]:
        too_old = self._loop.time() - self._lease
        old = [ticket for ticket in tickets if ticket.renewed <= too_old] if self._lease else []
        return [ticket for ticket in dict.fromkeys(old) if not ticket.lost]

    async def wait_for_extensions(self, tickets: list[Ticket]) -> None:
        """An extension that landed after a release would overwrite the release's delay."""
        await self._watch.until(lambda: self._extending.isdisjoint(tickets))

    async def _keep(self) -> None:
        limits = self._subscription.limits
        size = limits.max_receipts
        try:
            while self._held:
                await asyncio.sleep(self._lease / 6)
                self._lose(self.expired(self._held))
                old = self._loop.time() - self._lease / 3
                due = [ticket for ticket in self._held if ticket.renewed <= old]
                chunks = (due[start : start + size] for start in range(0, len(due), size))
                if due:
                    await asyncio.gather(*(self._extend(chunks) for _ in range(limits.max_acks)))
        finally:
            self._keeping = False

    async def _extend(self, chunks: Iterable[list[Ticket]]) -> None:
        for chunk in chunks:
            if not (tickets := [ticket for ticket in chunk if ticket in self._held]):
                continue
            began = self._loop.time()
            self._extending.update(tickets)
            try:
                async with asyncio.timeout(max(self._lease / 3, 1.0)):
                    receipts = [ticket.message.receipt for ticket in tickets]
                    outcomes = await self._subscription.extend(receipts)
                results = list(zip(tickets, outcomes, strict=True))
            except Exception as error:
                self._counters.warn(error, "could not extend leases: ")
                continue
            finally:
                self._extending.difference_update(tickets)
                self._watch.check()
            for ticket, outcome in results:
                if outcome is None:
                    ticket.renewed = began
            refused = (ticket for ticket, outcome in results if outcome and not outcome.retryable)
            self._lose([ticket for ticket in refused if ticket in self._held])

    async def close(self) -> None:
        self._held.clear()
        await self._tasks.cancel()
