"""Rates, a flaky store to share them through, rival workers, and the checks on every window."""

import asyncio
import math
from collections import defaultdict

from kit.broker import now

from headrace import App, Rate, TransportError, channel
from headrace.ports import reserve_in
from simulator.watcher import Watcher

_EARLY = 1e-5


class FlakyRates:
    """It fails or stalls whenever the world's brokers might, before or after it has reserved."""

    def __init__(self, world):
        self._world = world
        self._records = {}
        self.calls = 0
        self.awaited = []
        """The reserved times that a call had to wait for."""

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exc_info):
        pass

    async def reserve_rate(self, scope, request):
        self.calls += 1
        await self._travel()
        self._records[scope], reservation = reserve_in(self._records.get(scope), now(), request)
        await self._travel()
        if reservation.wait:
            self.awaited.append(now() + reservation.wait)
        return reservation

    async def _travel(self):
        scenario = self._world.scenario
        await asyncio.sleep(scenario.features.store_latency / 2)
        if self._world.strikes():
            if scenario.chance(0.7):
                raise TransportError("the store is down")
            await asyncio.sleep(scenario.random.uniform(0, 2))


class Rates(Watcher):
    """Routes with equal shared rates use one scope, and so do the rivals."""

    def __init__(self, world):
        super().__init__(world)
        self._store = None if self.scenario.features.rate == "local" else FlakyRates(world)
        self._starts = defaultdict(list)
        self._calls = 0
        self._pauses = []

    def paused(self, tag):
        self._pauses.append([now(), math.inf])

    def resumed(self, tag):
        self._pauses[-1][1] = now()

    def rate(self, count, per):
        return Rate(count, per, self._store, self._store and f"{count} per {per}")

    def opened(self, call):
        # A shared rate counts from before the factories open, and a local one from the handler.
        if self._store and (rate := call.options.get("rate")):
            self._count(rate, rate, len(call.names))

    def started(self, call):
        if not (rate := call.options.get("rate")):
            return
        if not self._store:
            self._count(call.tag, rate, len(call.names))
        if self.scenario.source == "queue" and self.scenario.host == "worker":
            self._check_prefetch(call, *rate)

    def _count(self, scope, rate, items):
        (count, per), starts = rate, self._starts[scope]
        self._calls += 1
        starts += [now()] * items
        held = sum(at > now() - per + _EARLY for at in starts[-count - 1 :])
        self.expect(held <= count, f"a window of {per} s held more than {count}")

    def _check_prefetch(self, call, count, per):
        """Routes, keys, groups and bundles all make a worker hold what it cannot start."""
        scenario = self.scenario
        others = scenario.features.router or scenario.keyed or scenario.uses("batch_by")
        if scenario.nothing_fails and not (others or scenario.bundled or scenario.controls):
            bound = max(count, count / per) + call.options["concurrency"] * count
            waiting = self.world.app.stats(self.world.channels[call.tag]).buffered
            self.expect(scenario.sends_its_own or waiting <= bound, f"{waiting} wait for the rate")

    async def run_rivals(self):
        if self.scenario.features.rate == "shared with rivals":
            rates = [each["rate"] for each in self.scenario.routes.values() if "rate" in each]
            await asyncio.gather(*map(self._run_rival, rates[:1] * 2))

    async def _run_rival(self, rate):
        handled = []

        async def rival(batch: list[int]):
            self._count(rate, rate, len(batch))
            handled.extend(batch)

        app, numbers = App(shutdown_timeout=3600), channel(rival)
        app.add(numbers, rate=self.rate(*rate), batch_size=self.scenario.random.choice([1, 3]))
        async with app:
            await app.writer(numbers).write_many(range(5))
        self.expect(handled == list(range(5)), f"a rival handled {handled}")

    def finished(self):
        scenario = self.scenario
        # A store that is slower than the margin costs more calls, until the margin has grown.
        is_quick = scenario.features.store_latency < 0.01
        is_calm = scenario.nothing_fails and scenario.has_time_for_all and not scenario.stop_after
        if self._store and is_quick and is_calm:
            # A turn that falls in a pause is lost, and must be asked for again.
            lost = sum(
                start <= at <= end for at in self._store.awaited for start, end in self._pauses
            )
            asked = self._store.calls - lost
            self.expect(asked <= self._calls, f"{asked} store calls for {self._calls} of handlers")
