"""`Retry`: calling a failed batch again in place."""

import asyncio

from headrace._declare.policies import Retry
from headrace._engine.backoff import jittered
from headrace._engine.batch import Batch
from headrace._engine.dispatcher import Step
from headrace._engine.entry import failed, ids_of, judge
from headrace._engine.verdict import AGAIN, UNTRIED, Verdict
from headrace._log import list_ids, logger


def with_retry(attempt: Step, retry: Retry) -> Step:
    def covers(error: BaseException | None) -> bool:
        # A CancelledError of the handler's own is an ordinary failure.
        ordinary = retry.on is Exception and isinstance(error, asyncio.CancelledError)
        return ordinary or isinstance(error, retry.on)

    async def step(batch: Batch) -> None:
        slot = batch.slot
        await attempt(batch)
        for calls in range(1, retry.attempts):
            if batch.passed or slot.halted:
                return
            again = [entry for entry in failed(batch.entries) if covers(entry.verdict.error)]
            if not again:
                return
            delay = jittered(calls, retry.backoff, retry.max_backoff)
            in_time = slot.holds.now() + delay < slot.holds.deadline
            logger.warning(
                "channel %r: call %d of %d failed (ids %s); %s",
                slot.counters.channel,
                calls,
                retry.attempts,
                list_ids(ids_of(again)),
                f"retrying in {delay:.2f} s" if in_time else "no time is left to retry",
                exc_info=again[0].verdict.error,
            )
            judge(again, UNTRIED if in_time else Verdict(AGAIN, delay=delay))
            if not in_time:
                return
            await asyncio.sleep(delay)
            if slot.must_halt():
                return
            slot.counters.retried += len(again)
            batch = batch.part(again)
            await attempt(batch)

    return step
