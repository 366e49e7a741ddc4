"""How many bytes to ask a broker for. No I/O."""

from collections.abc import Sequence

from headrace._engine.request_size import RequestSize
from headrace._sources.broker.polls import OpenPolls, Poll
from headrace._sources.broker.ticket import Ticket

_FIRST_GUESS = 16 * 2**10


class ByteBudget:
    """Sets aside room for each open poll, so that together they stay within `capacity_bytes`."""

    def __init__(self, capacity: int, polls: OpenPolls, *, exact: bool) -> None:
        """`exact` says that the subscription can bound a reply in bytes. If not, this guesses."""
        self._capacity = capacity
        self._polls = polls
        self._exact = exact
        self._request = RequestSize(max(1, capacity // 4))
        self._message_size: int | None = None

    def fit(self, messages: int, held: int, *, urgent: bool) -> tuple[int, int]:
        """The messages and the bytes to ask for, which are 0 if no poll is worth making."""
        room = self._capacity - held - sum(poll.bytes for poll in self._polls)
        size = self._message_size or _FIRST_GUESS
        wanted = self._request.bytes if self._exact else min(self._request.bytes, messages * size)
        if room <= 0 or (room < wanted // 2 and (self._polls or not urgent)):
            return 0, 0
        allowed = min(wanted, room)
        if self._exact:
            return messages, allowed
        messages = max(1, allowed // size)
        return messages, messages * size

    def answered(self, tickets: Sequence[Ticket]) -> None:
        self._request.passed()
        if tickets and not self._exact:
            mean = sum(ticket.size for ticket in tickets) // len(tickets) + 1
            self._message_size = max(mean, (self._message_size or 0) * 3 // 4)

    def failed(self, poll: Poll) -> None:
        if self._exact:
            self._request.failed(poll.bytes)
        else:  # its messages may be much larger than the last ones were
            self._message_size = min(self._capacity, 4 * poll.bytes // poll.messages)
