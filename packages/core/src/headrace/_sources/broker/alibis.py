"""The deliveries that this worker saw end without a crash, so that they make no suspects."""

from headrace._sources.broker.ticket import Ticket
from headrace.ports import Delivery, ReceiveLimits

_REMEMBERED = 10_000


class Alibis:
    def __init__(self, limits: ReceiveLimits) -> None:
        self._free_releases = limits.free_releases
        self._attempts: dict[str, int] = {}

    def going_back(self, group: list[Ticket]) -> None:
        """Note a message and any later ones of its key, whose leases have held."""
        failed = any(ticket.error is not None for ticket in group)
        # An untried one is still a suspect if it was, and a refunded delivery explains nothing.
        if failed or not (self._free_releases or any(ticket.suspect for ticket in group)):
            self._attempts.update((ticket.message.id, ticket.message.attempt) for ticket in group)
            while len(self._attempts) > _REMEMBERED:
                del self._attempts[next(iter(self._attempts))]

    def explain(self, message: Delivery) -> bool:
        """Whether it is known how the message's previous delivery ended."""
        return self._attempts.pop(message.id, None) == message.attempt - 1
