"""What a handler may ask about its batch."""

from collections.abc import Sequence
from typing import Protocol

from headrace.ports import Headers


class Message(Protocol):
    """The message that an item came in."""

    @property
    def id(self) -> str:
        """The id it was written with; else the broker's, or in-process a running number."""

    @property
    def key(self) -> str | None: ...

    @property
    def headers(self) -> Headers: ...

    @property
    def attempt(self) -> int:
        """The broker's count of deliveries, from 1."""

    def fail(self, error: BaseException | str) -> None:
        """Fail this item, and let the rest of the batch through if the handler returns.

        On an ordered transport the later items of its key come again, after it.
        """


class BatchContext(Protocol):
    """Injected into a handler or a batch-scoped factory that asks for it by type."""

    @property
    def remaining(self) -> float:
        """Seconds until this call is cancelled. `math.inf` if nothing limits it."""

    @property
    def cancelled(self) -> bool:
        """Time ran out, so the batch will not be acknowledged. A `def` handler should return."""

    @property
    def messages(self) -> Sequence[Message]:
        """One for each item of the batch, in the same order."""
