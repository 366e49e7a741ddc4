"""The calls of `receive` that are under way."""

from collections.abc import Callable

from msgspec import Struct

# For the request to reach the broker, and for the broker's clock.
_SLACK = 1.0


class Poll(Struct, eq=False):
    messages: int
    bytes: int
    began: float


class OpenPolls(set[Poll]):
    def __init__(self, longest: float | None, now: Callable[[], float]) -> None:
        self._longest = longest
        self._now = now

    def seconds_left(self, *, wider_than: int = 0) -> float:
        """Until they have ended. A message that is given back sooner may come straight back."""
        began = [poll.began for poll in self if poll.messages > wider_than]
        if self._longest is None or not began:
            return 0
        return max(0, max(began) + self._longest - self._now()) + _SLACK
