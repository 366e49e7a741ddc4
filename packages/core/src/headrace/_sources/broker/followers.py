"""Keeping a FIFO group's later messages from using up their deliveries behind a bad one.

They count as delivered whenever a poll brings them along with it. So once that has happened twice,
polls ask for one message at a time, until those followers have come by themselves.
"""

from collections.abc import Callable, Sequence

from msgspec import Struct

from headrace._sources.broker.polls import OpenPolls
from headrace._sources.broker.ticket import Ticket
from headrace._sources.deliveries import alone_from, endangers_followers
from headrace.ports import Delivery, ReceiveLimits

# Followers that have not come by this long after they were due have gone to another worker.
_PATIENCE = 30.0


class _Expected(Struct):
    ids: set[str]
    until: float = 0


class Followers:
    def __init__(self, limits: ReceiveLimits, polls: OpenPolls, now: Callable[[], float]) -> None:
        self._polls = polls
        self._now = now
        self._endangered = endangers_followers(limits)
        self._rides = alone_from(limits.max_deliveries) - 1
        self._by_key: dict[str | None, _Expected] = {}

    def going_back(self, group: list[Ticket], delay: float) -> float:
        """Note a message and any later ones of its key. Gives the delay to release them with."""
        if not self._endangered:
            return delay
        key = group[0].message.key
        if ids := {each.message.id for each in group[1:] if each.message.attempt >= self._rides}:
            self._by_key.setdefault(key, _Expected(set())).ids |= ids
        if expected := self._by_key.get(key):
            delay = max(delay, self._polls.seconds_left(wider_than=1))
            expected.until = self._now() + delay + _PATIENCE
        return delay

    def arrived(self, deliveries: Sequence[Delivery]) -> None:
        for message in deliveries if self._by_key else ():
            if expected := self._by_key.get(message.key):
                expected.ids.discard(message.id)

    def are_expected(self) -> bool:
        while self._by_key:
            key, expected = next(iter(self._by_key.items()))
            if expected.ids and self._now() < expected.until:
                return True
            del self._by_key[key]
        return False
