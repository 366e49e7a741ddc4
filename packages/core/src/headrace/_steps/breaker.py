"""`CircuitBreaker`: pausing a channel while everything fails."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable

from headrace._declare.policies import CircuitBreaker
from headrace._engine.batch import Batch, Slot
from headrace._engine.dispatcher import Step
from headrace._engine.entry import Entry, faulted, judge, unsettled
from headrace._engine.holds import Hold, Holds
from headrace._engine.tasks import spawn
from headrace._engine.verdict import BLOCKED, DEAD, DONE, UNTRIED
from headrace._log import call_back, logger


class Breaker:
    """The state, which overlapping and later invocations share."""

    def __init__(self, channel: str, settings: CircuitBreaker) -> None:
        self._channel = channel
        self._settings = settings
        self._failures = 0
        self._open_until: float | None = None
        self._probe: Slot | None = None
        self._inside: set[Slot] = set()
        self._gates: set[Holds] = set()
        self.telling: set[asyncio.Task[None]] = set()
        """Async callbacks under way. The drain does not wait for them, but a host does."""

    def guard(self, inner: Step) -> Step:
        async def step(batch: Batch) -> None:
            slot = batch.slot
            probe = self._open_until is not None
            if probe and not slot.holds.placed.get(Hold.BREAKER):  # no probe is due
                judge(batch.entries, BLOCKED)
                if rest := _rest_of_dead_letters(batch):
                    judge(rest, UNTRIED)
                    await inner(batch.part(rest))
                return
            # A log tries a bad record again for ever, which says nothing of an outage.
            known_bad = batch.entries[0].repeated
            self._inside.add(slot)
            try:
                if probe:
                    self._probe = slot
                    self._set_gates()
                await inner(batch)
                self._judge(batch, probe, known_bad)
            finally:
                self._leave(slot)

        return step

    def _leave(self, slot: Slot) -> None:
        self._inside.discard(slot)
        if self._probe is slot:
            self._probe = None
            self._set_gates()

    def attach(self, holds: Holds) -> None:
        """Hold a dispatcher back whenever the breaker is open, until `detach`."""
        self._gates.add(holds)
        self._set_gate(holds)

    def detach(self, holds: Holds) -> None:
        """A probe that its host left behind must not keep later invocations from probing."""
        self._gates.discard(holds)
        for slot in [slot for slot in self._inside if slot.holds is holds]:
            self._leave(slot)

    def _judge(self, batch: Batch, probe: bool, known_bad: bool) -> None:
        now = batch.slot.holds.now()
        if batch.slot.halted:
            # Its steps were cut short, so it says nothing new, and is not at fault.
            left = unsettled(batch.entries)
            judge((e for e in left if not (e.verdict.later or e.verdict.final)), BLOCKED)
        elif batch.passed or any(entry.verdict.fate is DONE for entry in batch.entries):
            self._failures = 0
            if probe:
                self._open_until = None
                logger.info("channel %r: the breaker closed", self._channel)
                self._tell("on_close", self._settings.on_close)
        elif faulted(batch.entries):
            if probe:
                self._open_until = now + self._settings.cooldown
            elif not known_bad:
                self._failures += 1
                if self._failures >= self._settings.failures:
                    self._inside.discard(batch.slot)  # this one does take the usual steps
                    self._trip(now)

    def _trip(self, now: float) -> None:
        self._open_until = now + self._settings.cooldown
        for slot in self._inside:
            slot.halted = True
        self._set_gates()
        logger.warning(
            "channel %r: the breaker opened after %d failed batches; probing every %s s",
            self._channel,
            self._failures,
            self._settings.cooldown,
        )
        self._tell("on_open", self._settings.on_open)

    def _set_gates(self) -> None:
        for holds in list(self._gates):
            self._set_gate(holds)

    def _set_gate(self, holds: Holds, cooled: bool = False) -> None:
        if self._open_until is None:
            holds.lift(Hold.BREAKER)
        elif self._probe is not None:
            holds.place(Hold.BREAKER)
        elif cooled or holds.now() >= self._open_until:
            # One more than those still running, so that a stuck batch cannot block the probe.
            running = sum(slot.holds is holds for slot in self._inside)
            holds.place(Hold.BREAKER, allowing=running + 1)
        else:
            holds.place(Hold.BREAKER)
            holds.at(self._open_until, Hold.BREAKER, lambda hold: self._set_gate(holds, True))

    def _tell(self, name: str, callback: Callable[[], object] | None) -> None:
        result = None if callback is None else call_back(self._channel, name, callback)
        if inspect.isawaitable(result):
            telling = self._await_callback(name, result)
            task = spawn(asyncio.get_running_loop(), telling, f"headrace:{name}")
            self.telling.add(task)
            task.add_done_callback(self.telling.discard)

    async def _await_callback(self, name: str, result: Awaitable[object]) -> None:
        try:
            await result
        except Exception:
            logger.exception("channel %r: %s raised", self._channel, name)


def _rest_of_dead_letters(part: Batch) -> list[Entry]:
    """The entries of the messages of which an earlier item has just been dead-lettered.

    They cannot wait for a probe. The whole message would come again, and fail at that item.
    """
    earlier = () if part.slot.batch is None else part.slot.batch.entries
    dead = {id(entry.message) for entry in earlier if entry.verdict.fate is DEAD}
    return [entry for entry in part.entries if id(entry.message) in dead]
