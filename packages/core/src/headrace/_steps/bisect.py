"""`bisect`: splitting a failed batch until the items that fail stand alone."""

from headrace._engine.batch import Batch
from headrace._engine.dispatcher import Step
from headrace._engine.entry import Entry, ids_of, judge
from headrace._engine.key_order import Stops, hold_back
from headrace._engine.verdict import UNTRIED
from headrace._log import describe, list_ids, logger


def with_bisection(whole: Step, attempt: Step) -> Step:
    """`whole` runs the batch, with its retries. Each half gets one `attempt`."""

    async def step(batch: Batch) -> None:
        await whole(batch)
        if batch.passed or not (suspects := _suspects(batch.entries)):
            return
        logger.warning(
            "channel %r: a batch failed with %s (ids %s); splitting it",
            batch.slot.counters.channel,
            describe(suspects[0].verdict.error),
            list_ids(ids_of(suspects)),
        )
        judge(suspects, UNTRIED)
        stops = Stops()
        waiting = _halves(suspects)
        while waiting and not batch.slot.must_halt():
            if half := hold_back(waiting.pop(), stops):
                await attempt(batch.part(half))
                if suspects := _suspects(half):
                    judge(suspects, UNTRIED)
                    waiting += _halves(suspects)
                else:
                    hold_back(half, stops)

    return step


def _suspects(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.verdict.shared]


def _halves(entries: list[Entry]) -> list[list[Entry]]:
    """The later half first, since they are taken from a stack."""
    middle = len(entries) // 2
    return [entries[middle:], entries[:middle]]
