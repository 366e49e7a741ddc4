"""Noticing that fetches time out. aiokafka only logs that, and asks for as much again."""

from collections.abc import Iterable
from typing import Any

from aiokafka import TopicPartition

from headrace_kafka._fetch_sizes import FetchSizes


class FetchTimeoutError(Exception):
    """Ends a subscription, so that another can be opened with smaller fetches."""


class Stalls:
    """Adds up how long each partition has been waited for since a fetch of it was answered."""

    def __init__(self, consumer: Any, request_timeout: float, sizes: FetchSizes) -> None:
        self._consumer = consumer
        self._request_timeout = request_timeout
        self._sizes = sizes
        self._waits: dict[TopicPartition, tuple[int | None, float]] = {}

    def waited(self, partitions: Iterable[TopicPartition], seconds: float) -> None:
        """Count a wait. Raise if a fetch must have timed out, and a smaller one can be made."""
        for tp in partitions:
            answered_at = self._consumer.last_poll_timestamp(tp)
            known, so_far = self._waits.get(tp, (None, 0.0))
            so_far = so_far + seconds if answered_at == known else 0.0
            self._waits[tp] = answered_at, so_far
            if so_far > self._request_timeout and self._sizes.shrink():
                raise FetchTimeoutError(
                    f"a fetch had no answer in {self._request_timeout:g} s; "
                    "the worker will join its group again and ask for less at a time"
                )

    def forget(self) -> None:
        self._waits.clear()
