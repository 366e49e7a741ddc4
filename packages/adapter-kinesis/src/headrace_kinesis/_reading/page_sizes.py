"""How many records to ask a shard for. GetRecords takes a count, and no limit in bytes."""

from typing import Final

_LARGEST_REPLY: Final = 10 * 2**20
_SMALLEST_CEILING: Final = 16 * 2**10
_UNKNOWN_RECORD: Final = 2**20  # the largest that a stream takes by default


class PageSizes:
    """Expects a shard's next records to be as large as its last."""

    def __init__(self) -> None:
        self._record_bytes = _UNKNOWN_RECORD
        self._ceiling: float = _LARGEST_REPLY
        self._latest = _LARGEST_REPLY

    def limit(self, max_records: int, max_bytes: int) -> int:
        self._latest = max_bytes = min(max_bytes, int(self._ceiling))
        if max_bytes >= _LARGEST_REPLY:
            return max_records
        # Aim at half, since what goes over has to be read again.
        return max(1, min(max_records, max_bytes // 2 // self._record_bytes))

    def answered(self, records: int, size: int) -> None:
        if records:
            self._record_bytes = max(1, size // records)
        self._ceiling = min(self._ceiling * 1.25, _LARGEST_REPLY)

    def unanswered(self) -> None:
        """The reply may have been too large for the link, and its records larger than the last."""
        self._record_bytes = _UNKNOWN_RECORD
        self._ceiling = max(self._latest / 4, _SMALLEST_CEILING)
