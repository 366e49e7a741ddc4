"""Checks that each key keeps its order, whatever routes, groups and calls its items are in."""

from simulator.items import names_among
from simulator.watcher import Watcher


class Order(Watcher):
    def started(self, call):
        key = self.scenario.key
        busy = {key(name) for other in self.world.running for name in other.names} - {None}
        self.expect(busy.isdisjoint(map(key, call.names)), f"{call.names} shares a key")
        for position, item in enumerate(call.names):
            self._check(item, call.names[:position])

    def _check(self, item, before_it):
        world, scenario, key = self.world, self.scenario, self.scenario.key(item)
        in_arrival_order = scenario.host == "process" and scenario.keeps_arrival_order
        if scenario.ordered:
            earlier = names_among(world.source.messages)
            settled = world.succeeded | world.dead | scenario.ignored
        elif (
            scenario.host == "process"
            and not scenario.uses("parallel")
            and (key or in_arrival_order)
        ):
            earlier, settled = world.written, {*world.calls, *world.dropped}
        else:
            return
        for other in earlier:
            if other == item:
                break
            if other in settled or other in before_it:
                continue
            if other[0] == key or (in_arrival_order and not self._waits_for_a_retry(other)):
                self.expect(False, f"{item} started before {other} was settled")

    def _waits_for_a_retry(self, item):
        """A retry that the shutdown has no time for is put off, and its key waits with it."""
        world, scenario = self.world, self.scenario
        if not (scenario.keyed and scenario.uses("retry") and world.stopping):
            return False
        failed = set(world.calls) - world.succeeded - world.dead
        return any(each[0] == item[0] for each in failed)
