"""One view of a queue that gives messages up, be it a job store's or one like SQS."""

import asyncio
import json
import math

from kit.redrive import RedrivenQueue

from headrace.ports import Outgoing
from headrace_memory import MemoryStore


class Backlog:
    async def drained(self, within):
        """Whether every message was acknowledged or given up in time."""
        for _ in range(math.ceil(within)):
            if not await self.unsettled():
                return True
            await asyncio.sleep(1)
        return not await self.unsettled()


class Jobs(Backlog):
    def __init__(self, day):
        self._store = MemoryStore()
        self.consumer = self._store.queue("jobs", day.lease, day.max_deliveries)

    async def put(self, orders):
        await self._store.put_jobs("jobs", [Outgoing(order.body()) for order in orders])

    async def unsettled(self):
        counts = (await self._store.counts())["jobs"]
        return counts.scheduled + counts.waiting + counts.leased

    async def dead(self):
        jobs = await self._store.jobs("jobs", "dead", limit=1000)
        return {json.loads(job.body)["name"] for job in jobs}


class Redriven(Backlog):
    def __init__(self, day):
        self.consumer = RedrivenQueue(
            fifo=day.broker == "fifo",
            lease=day.lease,
            max_deliveries=day.max_deliveries,
            latency=day.latency,
            poll=day.poll,
        )

    async def put(self, orders):
        for order in orders:
            self.consumer.put(order.body(), key=order.name[0])

    async def unsettled(self):
        return len(self.consumer.unacked)

    async def dead(self):
        return {json.loads(message.body)["name"] for message in self.consumer.dead}
