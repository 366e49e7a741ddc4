"""`timeout`: a limit on one call of the handler."""

import asyncio

from headrace._engine.batch import Batch
from headrace._engine.isolation import Call
from headrace._errors import HandlerTimeoutError


def with_timeout(call: Call, seconds: float) -> Call:
    async def timed(batch: Batch) -> None:
        task = asyncio.current_task()
        assert task is not None
        loop = task.get_loop()

        def expire() -> None:
            batch.timed_out = True
            batch.slot.overdue += 1
            task.cancel()

        batch.expires = loop.time() + seconds
        timer = loop.call_at(batch.expires, expire)
        cause = None
        try:
            await call(batch)
            await batch.confirm_sends()
        except (Exception, asyncio.CancelledError) as error:
            if not batch.cancelled():
                raise
            cause = error
        finally:
            timer.cancel()
            if batch.timed_out:
                batch.slot.overdue -= 1
                task.uncancel()
        if batch.cancelled():
            message = f"the handler ran past its timeout of {seconds} s; raise it, or batch less"
            raise HandlerTimeoutError(message) from cause

    return timed
