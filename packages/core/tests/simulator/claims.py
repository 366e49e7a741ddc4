"""A store of idempotency keys that fails whenever the world's brokers might."""

import asyncio

from kit.broker import now

from headrace import TransportError
from headrace.ports import Claim


class FlakyClaims:
    def __init__(self, world):
        self._world = world
        self._owners = {}
        self._done_until = {}

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exc_info):
        pass

    async def claim_keys(self, scope, keys, owner, lease):
        await asyncio.sleep(self._world.scenario.latency)
        if self._world.calm:
            self._owners.clear()  # the claims of those that died have expired
        if self._world.strikes():
            raise TransportError("the store is down")
        return [self._claim(key, owner) for key in keys]

    def _claim(self, key, owner):
        if self._done_until.get(key, 0) > now():
            return Claim.COMPLETED
        return Claim.GRANTED if self._owners.setdefault(key, owner) == owner else Claim.HELD

    async def complete_keys(self, scope, keys, ttl):
        self._done_until |= dict.fromkeys(keys, now() + ttl)
        self._owners = {key: owner for key, owner in self._owners.items() if key not in keys}

    async def release_keys(self, scope, keys, owner):
        for key in keys:
            if self._owners.get(key) == owner:
                del self._owners[key]
