"""Noticing that another service keeps its idempotency keys under the same channel name.

Each channel claims its own name in the store, with its source as the owner. So the workers of one
service renew one claim, and a service that reads another source finds it held.
"""

import asyncio
import hashlib
import math
from collections.abc import Awaitable, Callable, Iterator

from headrace._declare.policies import Idempotency
from headrace._declare.spec import ChannelSpec
from headrace._engine.batch import Batch
from headrace._engine.dispatcher import Step
from headrace._log import describe, logger
from headrace.ports import Claim, Diagnostic
from headrace.ports._rules import identity_of

_MARKS = "headrace:scopes:1"  # the 1 is the version of how an owner is derived
_AFTER_AN_ERROR = 30


class ScopeMark:
    def __init__(self, spec: ChannelSpec, settings: Idempotency) -> None:
        self._spec = spec
        self._settings = settings
        names = list(_names_in(identity_of(spec.consumer, "consumer")))
        self._owner = hashlib.sha256(ascii(names).encode()).hexdigest()[:32]
        self._due = -math.inf if names and settings.scope is None else math.inf

    async def renew(self, open_store: Callable[[], Awaitable[object]]) -> list[Diagnostic]:
        """Claim the name if that is due, and warn if another source has it."""
        name, ttl, now = self._spec.name, self._settings.ttl, asyncio.get_running_loop().time()
        if now < self._due:
            return []
        self._due = now + ttl / 2
        try:
            await open_store()
            # Long enough to outlast the keys that are completed before the next renewal.
            answers = await self._settings.store.claim_keys(_MARKS, [name], self._owner, 1.5 * ttl)
        except Exception as error:  # a batch's own claim reports an outage
            self._due = min(self._due, now + _AFTER_AN_ERROR)
            logger.debug("channel %r: could not check its scope: %s", name, describe(error))
            return []
        if Claim.HELD not in answers:
            return []
        message = (
            f"channel {name!r} shares its idempotency keys with a channel of the same name that "
            "reads another queue or group, so each would skip what the other has handled; set "
            f"Idempotency(scope=) to a name of this service's own, or to {name!r} to share them"
        )
        return [Diagnostic("HR012", message, "warning", self._spec.location)]

    def around(self, inner: Step, open_store: Callable[[], Awaitable[object]]) -> Step:
        async def step(batch: Batch) -> None:
            for finding in await self.renew(open_store):
                logger.warning("%s: %s", finding.code, finding.message)
            await inner(batch)

        return step


def _names_in(identity: object) -> Iterator[str]:
    """The parts that every process agrees on. A URL is left out, as it may hold a password."""
    if isinstance(identity, tuple):
        for part in identity:
            yield from _names_in(part)
    elif isinstance(identity, str) and "://" not in identity:
        yield identity
