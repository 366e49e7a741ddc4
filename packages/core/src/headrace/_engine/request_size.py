"""How many bytes to put in one request, over a link that may be too slow for the largest."""

_SMALLEST = 64 * 2**10


class RequestSize:
    """Falls quickly when a request fails, since it may have timed out, and recovers slowly."""

    def __init__(self, largest: int) -> None:
        self.bytes = self._largest = largest

    def failed(self, size: int) -> None:
        if size > _SMALLEST:  # or else its size was not the trouble
            self.bytes = min(self.bytes, max(size // 4, _SMALLEST))

    def passed(self) -> None:
        self.bytes = min(self._largest, self.bytes + self.bytes // 8)
