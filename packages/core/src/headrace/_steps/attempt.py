"""The innermost step: one call, and the verdict that it gives each entry."""

import asyncio

from headrace._engine.batch import Batch
from headrace._engine.dispatcher import Step
from headrace._engine.entry import judge
from headrace._engine.isolation import Call, call_isolated
from headrace._engine.key_order import Stops, hold_back
from headrace._engine.verdict import AGAIN, HANDLED, POSTPONED, Verdict

EXITS = (KeyboardInterrupt, SystemExit, GeneratorExit)
"""All else that a handler can raise is a failure of its batch."""


class Halted(Exception):
    """The call was left unfinished, through no fault of its items."""


def attempt(call: Call) -> Step:
    async def step(batch: Batch) -> None:
        try:
            await call_isolated(call, batch)
        except BaseException as error:
            conclude_raised(batch, error)
        else:
            conclude_returned(batch)

    return step


def conclude_raised(batch: Batch, error: BaseException) -> None:
    if isinstance(error, EXITS):
        raise error
    if isinstance(error, Halted):
        judge(batch.entries, POSTPONED)
    elif batch.slot.out_of_time():
        raise asyncio.CancelledError from None
    else:
        judge(batch.entries, Verdict(AGAIN, error, shared=len(batch.items) > 1))


def conclude_returned(batch: Batch) -> None:
    if batch.slot.out_of_time():
        raise asyncio.CancelledError
    if rejected := batch.rejected:
        judge(batch.entries, HANDLED)
        for entry, error in rejected.items():
            entry.verdict = Verdict(AGAIN, error, singled_out=True)
        hold_back(batch.entries, Stops())
    else:
        batch.passed = True
        if batch.known_entries:
            judge(batch.known_entries, HANDLED)
