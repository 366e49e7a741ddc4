"""How a codec tells core that a body grew as it was decoded."""

from contextvars import ContextVar

unpacked_sizes: ContextVar[list[int] | None] = ContextVar("headrace_unpacked", default=None)


def report_unpacked(size: int) -> None:
    """Report, from a codec's `decode`, that the body was decompressed to this many bytes.

    Core then counts that size towards the channel's `capacity_bytes`. `Gzip` does this for you.
    """
    if (sizes := unpacked_sizes.get()) is not None:
        sizes.append(size)
