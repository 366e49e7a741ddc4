"""The `BatchContext` and the `Message`s that a handler is given."""

from collections.abc import Sequence

from headrace._declare.context import Message
from headrace._engine.batch import Batch
from headrace._engine.entry import Entry
from headrace._errors import HeadraceError


class CallMessage:
    __slots__ = ("_batch", "_entry", "attempt", "headers", "id", "key")

    def __init__(self, batch: Batch, entry: Entry) -> None:
        self._batch = batch
        self._entry = entry
        message = entry.message
        self.id = message.id
        self.key = entry.key
        self.headers = message.headers
        self.attempt = message.attempt

    def fail(self, error: BaseException | str) -> None:
        if self._batch.rejected is None:
            self._batch.rejected = {}
        self._batch.rejected[self._entry] = (
            error if isinstance(error, BaseException) else HeadraceError(error)
        )

    def __repr__(self) -> str:
        return f"Message(id={self.id!r}, key={self.key!r}, attempt={self.attempt})"


class CallContext:
    __slots__ = ("_batch", "_messages")

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._messages: list[CallMessage] | None = None

    @property
    def remaining(self) -> float:
        if self.cancelled:
            return 0.0
        holds = self._batch.slot.holds
        return max(0.0, min(self._batch.expires, holds.deadline) - holds.now())

    @property
    def cancelled(self) -> bool:
        return self._batch.cancelled()

    @property
    def messages(self) -> Sequence[Message]:
        if self._messages is None:
            self._messages = [CallMessage(self._batch, entry) for entry in self._batch.entries]
        return self._messages
