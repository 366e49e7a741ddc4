"""What this worker knows of the messages that it gave back, and so expects again."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from headrace._sources.broker.polls import OpenPolls
from headrace._sources.broker.ticket import Ticket
from headrace._sources.decoding import alone_from
from headrace.ports import Delivery, Ordering, ReceiveLimits

_REMEMBERED = 10_000
# Followers that have not come by this long after they were due have gone to another worker.
_PATIENCE = 30.0


class _Followers(Struct):
    ids: set[str]
    expected_until: float = 0


class Returns:
    """It keeps a FIFO group's later messages from using up their deliveries behind a bad one.

    They count as delivered whenever a poll brings them along with it. So once that has happened
    twice, polls ask for one message at a time, until those followers have come by themselves.
    """

    def __init__(self, limits: ReceiveLimits, polls: OpenPolls, now: Callable[[], float]) -> None:
        self._polls = polls
        self._now = now
        self._guards_followers = limits.ordering is Ordering.KEY and bool(limits.max_deliveries)
        self._rides = alone_from(limits.max_deliveries) - 1
        self._failed: dict[str, int] = {}
        self._followers: dict[str | None, _Followers] = {}

    def going_back(self, group: list[Ticket], delay: float, *, lapsed: bool) -> float:
        """Note a message and any later ones of its key. Gives the delay to release them with.

        A failure that outlasted the lease is no ordinary one: it may have blocked the worker.
        """
        if not lapsed and any(ticket.error is not None for ticket in group):
            self._failed.update((ticket.message.id, ticket.message.attempt) for ticket in group)
            while len(self._failed) > _REMEMBERED:
                del self._failed[next(iter(self._failed))]
        if not self._guards_followers:
            return delay
        key = group[0].message.key
        if ids := {each.message.id for each in group[1:] if each.message.attempt >= self._rides}:
            self._followers.setdefault(key, _Followers(set())).ids |= ids
        if followers := self._followers.get(key):
            delay = max(delay, self._polls.seconds_left(wider_than=1))
            followers.expected_until = self._now() + delay + _PATIENCE
        return delay

    def failed_here(self, message: Delivery) -> bool:
        """Whether this worker saw the message's previous delivery end in an ordinary failure."""
        return self._failed.pop(message.id, None) == message.attempt - 1

    def arrived(self, deliveries: Sequence[Delivery]) -> None:
        for message in deliveries if self._followers else ():
            if followers := self._followers.get(message.key):
                followers.ids.discard(message.id)

    def expects_followers(self) -> bool:
        while self._followers:
            key, followers = next(iter(self._followers.items()))
            if followers.ids and self._now() < followers.expected_until:
                return True
            del self._followers[key]
        return False
