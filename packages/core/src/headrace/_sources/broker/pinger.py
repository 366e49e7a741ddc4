"""Noticing a lost broker, which a poll that only waits would never do."""

import asyncio
from collections.abc import Callable

from headrace._engine.counters import Counters
from headrace._errors import TransportError
from headrace._log import logger
from headrace.ports import Pingable

# The first two add up to less than the 30 s within which health must show the loss.
_INTERVAL, _TIMEOUT, _INTERVAL_WHILE_LOST = 20.0, 7.0, 2.0


async def keep_pinging(
    broker: Pingable, counters: Counters, on_answer: Callable[[bool], None]
) -> None:
    """`on_answer` is told whether the broker had been lost."""
    lost = counters.reconnecting
    try:
        while True:
            await asyncio.sleep(_INTERVAL_WHILE_LOST if lost else _INTERVAL)
            error = await _ping(broker)
            if error is None:
                if counters.unreachable:
                    logger.info("channel %r: the broker answers again", counters.channel)
                on_answer(lost)
            elif not counters.unreachable:
                counters.warn(error, "cannot reach its broker: ")
            lost = counters.unreachable = error is not None
    finally:
        counters.unreachable = False


async def _ping(broker: Pingable) -> Exception | None:
    try:
        async with asyncio.timeout(_TIMEOUT):
            await broker.ping()
    except TimeoutError:
        return TransportError(f"the broker did not answer within {_TIMEOUT:g} s")
    except Exception as error:
        # A refusal, such as denied access to the call that a ping makes, is still an answer.
        if isinstance(error, OSError) or (isinstance(error, TransportError) and error.retryable):
            return error
    return None
