"""The reference log again, handing over its records in runs."""

from functools import partial

from headrace.ports import Run
from headrace_conformance import Capability

from .log import Log, LogHarness, LogSubscription


class RunSubscription(LogSubscription):
    async def receive_runs(self, max_messages, max_bytes):
        self.max_bytes = max_bytes
        return await self.wait_for(partial(self.fetch_runs, max_messages))

    def fetch_runs(self, count):
        runs, room = [], self.max_bytes
        for partition, start in self.positions.items():
            if not (records := self.destination.records[partition][start : start + count]):
                continue
            sizes = [len(each.body or b"") for each in records]
            times = [self.destination.written_at[each.token] for each in records]
            offsets = range(start, start + len(records))
            limit = room if runs else self.room_for_first(sizes[0])
            if receipt := self.tracker.track_fitting(partition, offsets, sizes, times, limit):
                runs.append(self.run_of(receipt, records, times))
                self.positions[partition] += receipt.count
                count, room = count - receipt.count, room - receipt.size
        return runs

    def room_for_first(self, size):
        return max(self.max_bytes, size)

    def run_of(self, receipt, records, times):
        records, times = records[: receipt.count], times[: receipt.count]
        bodies, keys = [each.body for each in records], [each.key for each in records]
        return Run(receipt, bodies, keys, self.to_delivery, [times])

    def ack_run(self, receipt):
        [outcome] = self.settle([receipt])
        return outcome


class RunLog(Log):
    subscription = RunSubscription


class RunLogHarness(LogHarness):
    name = "reference log in runs"
    capabilities = LogHarness.capabilities | Capability.RUNS
    transport_class = RunLog
