"""A worker starts nothing of a partition that may have passed to another worker."""

import asyncio

from kit.apps import Letters, Probe
from kit.broker import Log, now

from headrace import Retry
from headrace_conformance.clock import virtual_clock


class LapsingLog(Log):
    """Its member cannot tell whether it owns its partitions, until `sure_from`."""

    sure_from = 0

    def subscribe(self, context):
        subscription = super().subscribe(context)
        self.member.owns = lambda partition: now() >= self.sure_from
        return subscription


@virtual_clock
async def test_no_batch_starts_while_its_partition_is_in_doubt():
    def lapse_after_the_first(batch, context):
        log.sure_from = 60

    log = LapsingLog().put(1, 2, 3)
    probe = Probe(lapse_after_the_first, transport=log)
    async with probe.app:
        await asyncio.sleep(59)
        assert probe.calls == [[1]]
        await log.emptied(within=2)
    assert probe.calls == [[1], [2], [3]]


@virtual_clock
async def test_no_retry_or_dead_letter_follows_while_the_partition_is_in_doubt():
    def lapse_and_fail(batch, context):
        if len(probe.calls) == 1:
            log.sure_from = 60
            raise ValueError

    log, letters = LapsingLog().put(1), Letters()
    probe = Probe(lapse_and_fail, transport=log, retry=Retry(attempts=3), dead_letter=letters)
    async with probe.app:
        await asyncio.sleep(59)
        assert probe.calls == [[1]]
        await log.emptied(within=2)
    assert (probe.handled, letters) == ([1], [])
