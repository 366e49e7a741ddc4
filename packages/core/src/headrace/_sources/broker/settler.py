"""Acks or releases, gathered into full requests, with the entries that failed sent again."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence

from headrace._engine.backoff import jittered
from headrace._engine.tasks import Tasks
from headrace._errors import TransportError
from headrace._sources.broker.ticket import Ticket
from headrace.ports import Failure, Outcome, ReceiveLimits

_LINGER = 0.05
_ATTEMPTS = 7


class Settler:
    def __init__(
        self,
        call: Callable[[list[Ticket]], Awaitable[Sequence[Outcome]]],
        limits: ReceiveLimits,
        enough: int,
        on_done: Callable[[list[Ticket], Failure | None], None],
    ) -> None:
        self._call = call
        self._limits = limits
        self._enough = min(enough, limits.max_receipts)
        self._on_done = on_done
        self._loop = asyncio.get_running_loop()
        self._groups: deque[list[Ticket]] = deque()
        self._waiting = self._taken = 0
        self._due = False
        self._timer: asyncio.TimerHandle | None = None
        self._calls = Tasks("settle", lambda call: self._pump())
        self._retries: dict[object, asyncio.TimerHandle] = {}
        self._attempts: dict[Ticket, int] = {}
        self._keeps_groups = False
        self.unfinished = 0

    def add(self, tickets: list[Ticket], together: bool = False) -> None:
        """`together` keeps them in one request, if one can hold them."""
        self.unfinished += len(tickets)
        self._keeps_groups |= together
        self._queue(tickets)

    def _queue(self, tickets: list[Ticket]) -> None:
        self._groups.append(tickets)
        self._waiting += len(tickets)
        self._pump()

    def flush(self) -> None:
        """Wait no longer for a fuller request."""
        if self._waiting:
            self._due = True
            self._pump()

    async def sent_so_far(self) -> None:
        """Flush, and wait until all that was added has been tried once."""
        self.flush()
        target = self._taken + self._waiting
        while self._taken < target and self._calls:
            await asyncio.wait(self._calls, return_when=asyncio.FIRST_COMPLETED)
        if self._calls:
            await asyncio.wait(self._calls)

    def _pump(self) -> None:
        while len(self._calls) < self._limits.max_acks and self._waiting >= (
            1 if self._due else self._enough
        ):
            self._calls.start(self._send(self._take()))
        if not self._waiting:
            self._due = False
            self._cancel_timer()
        elif self._timer is None:
            self._timer = self._loop.call_later(_LINGER, self.flush)

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _take(self) -> list[Ticket]:
        taken: list[Ticket] = []
        while self._groups and (room := self._limits.max_receipts - len(taken)):
            group = self._groups[0]
            if len(group) <= room:
                taken += self._groups.popleft()
            elif taken and self._keeps_groups:
                break
            else:
                taken += group[:room]
                del group[:room]
        self._waiting -= len(taken)
        self._taken += len(taken)
        return taken

    async def _send(self, tickets: list[Ticket]) -> None:
        try:
            outcomes = await self._call(tickets)
            if len(outcomes) != len(tickets):
                raise TransportError(f"got {len(outcomes)} outcomes for {len(tickets)} receipts")
        except Exception as error:
            retryable = not isinstance(error, TransportError) or error.retryable
            outcomes = [Failure(f"{type(error).__name__}: {error}", retryable)] * len(tickets)
        if not any(outcomes):
            self._finish(tickets, None)
            return
        results: dict[Outcome, list[Ticket]] = {}
        again = []
        for ticket, outcome in zip(tickets, outcomes, strict=True):
            attempts = self._attempts.get(ticket, 0) + 1
            if outcome is not None and outcome.retryable and attempts < _ATTEMPTS:
                self._attempts[ticket] = attempts
                again.append(ticket)
            else:
                results.setdefault(outcome, []).append(ticket)
        if again:
            delay = jittered(self._attempts[again[0]], 0.1, 5)
            self._retries[again[0]] = self._loop.call_later(delay, self._retry, again)
        for outcome, finished in results.items():
            self._finish(finished, outcome)

    def _retry(self, tickets: list[Ticket]) -> None:
        del self._retries[tickets[0]]
        self._due = True
        self._queue(tickets)

    def _finish(self, tickets: list[Ticket], failure: Failure | None) -> None:
        self.unfinished -= len(tickets)
        if self._attempts:
            for ticket in tickets:
                self._attempts.pop(ticket, None)
        self._on_done(tickets, failure)

    async def close(self) -> None:
        self._groups.clear()
        self._waiting = 0
        self._cancel_timer()
        for timer in self._retries.values():
            timer.cancel()
        await self._calls.cancel()
