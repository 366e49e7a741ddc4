"""A channel's options, and their ranges."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias, TypedDict, get_args

from msgspec import Struct, structs

from headrace._checks import (
    require,
    require_count,
    require_function,
    require_seconds,
    user_location,
)
from headrace._declare.policies import Backoff, CircuitBreaker, Parallel, Retry
from headrace._errors import ConfigurationError
from headrace.ports._abilities import DEFAULT_CAPACITY_BYTES

FullMode: TypeAlias = Literal["wait", "drop_oldest", "drop_newest", "drop_write"]


class ChannelOptions(TypedDict, total=False):
    """The keywords of `channel`, `App.add` and `dispatch`. Durations are seconds."""

    name: str
    batch_size: int
    flush_interval: float
    capacity: int
    full_mode: FullMode | None
    on_drop: Callable[[Any], object] | None
    concurrency: int
    key: Callable[[Any], str] | None
    timeout: float | None
    retry: Retry | None
    bisect: bool
    breaker: CircuitBreaker | None
    parallel: Parallel | None
    restart_on_fault: bool
    max_restarts: int | None
    safety_margin: float
    capacity_bytes: int
    redelivery: Backoff
    max_failure_pause: float


class Options(Struct, frozen=True):
    name: str
    batch_size: int = 1
    flush_interval: float = 0.0
    capacity: int = 1024
    full_mode: FullMode | None = None
    on_drop: Callable[[Any], object] | None = None
    concurrency: int = 1
    key: Callable[[Any], str] | None = None
    timeout: float | None = None
    retry: Retry | None = None
    bisect: bool = False
    breaker: CircuitBreaker | None = None
    parallel: Parallel | None = None
    restart_on_fault: bool = True
    max_restarts: int | None = None
    safety_margin: float = 0.5
    capacity_bytes: int = DEFAULT_CAPACITY_BYTES
    redelivery: Backoff = Backoff()
    max_failure_pause: float = 10.0

    @property
    def restarts(self) -> float:
        """How many faults in a row the channel goes on after."""
        if not self.restart_on_fault:
            return 0
        return math.inf if self.max_restarts is None else self.max_restarts

    def override(self, changes: Mapping[str, Any]) -> "Options":
        for name in changes.keys() - set(self.__struct_fields__):
            known = ", ".join(self.__struct_fields__)
            raise ConfigurationError(
                "HR006", f"there is no option {name!r}; use one of {known}", user_location()
            )
        options = structs.replace(self, **changes)
        options._check()
        return options

    def _check(self) -> None:
        require(isinstance(self.name, str) and self.name != "", "name", self.name, "some text")
        require_count("capacity", self.capacity, code="HR004")
        require_count("capacity_bytes", self.capacity_bytes, code="HR004")
        require_count("batch_size", self.batch_size, code="HR005")
        fits = self.batch_size <= self.capacity
        require(fits, "batch_size", self.batch_size, f"at most capacity, {self.capacity}", "HR005")
        require_count("concurrency", self.concurrency)
        require_seconds("flush_interval", self.flush_interval, zero=True, inf=True)
        require_seconds("safety_margin", self.safety_margin, zero=True)
        require_seconds("max_failure_pause", self.max_failure_pause, zero=True)
        require(isinstance(self.redelivery, Backoff), "redelivery", self.redelivery, "a Backoff")
        if self.timeout is not None:
            require_seconds("timeout", self.timeout)
        if self.max_restarts is not None:
            require_count("max_restarts", self.max_restarts, least=0)
        modes = get_args(FullMode)
        require(self.full_mode in (None, *modes), "full_mode", self.full_mode, f"one of {modes}")
        require_function("key", self.key)
        require_function("on_drop", self.on_drop)
        for name in ("bisect", "restart_on_fault"):
            value = getattr(self, name)
            require(isinstance(value, bool), name, value, "True or False")
        for name, kind in (("retry", Retry), ("breaker", CircuitBreaker), ("parallel", Parallel)):
            value = getattr(self, name)
            require(value is None or isinstance(value, kind), name, value, f"a {kind.__name__}")
