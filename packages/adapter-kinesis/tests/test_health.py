"""What a subscription can tell core: whether AWS answers, its lag, and what it still owns."""

import asyncio

import pytest

from headrace import TransportError
from headrace.ports import PartitionOwner, Pingable
from headrace_conformance.clock import virtual_clock
from headrace_memory import MemoryStore

from .fakes import THROTTLED, FakeKinesis, Worker, refusal, until

HOUR = 3600


@virtual_clock
async def test_a_ping_fails_while_kinesis_or_the_lease_store_is_lost():
    kinesis = FakeKinesis("s")
    async with Worker(kinesis, MemoryStore()) as worker:
        assert isinstance(worker.subscription, Pingable)
        kinesis.faults["ListShards"] = [TransportError("no connection")]
        with pytest.raises(TransportError, match="no connection"):
            await worker.subscription.ping()
        worker.store.down = True
        with pytest.raises(TransportError, match="the store is down"):
            await worker.subscription.ping()
        worker.store.down = False
        await worker.subscription.ping()


@virtual_clock
async def test_a_ping_fails_while_reads_do_but_not_for_throttling():
    kinesis = FakeKinesis("s")
    async with Worker(kinesis, MemoryStore()) as worker:
        kinesis.faults["GetRecords"] = [TransportError("no connection")] * 100
        await asyncio.sleep(20)
        with pytest.raises(TransportError, match="cannot read s: no connection"):
            await worker.subscription.ping()
        kinesis.faults["GetRecords"] = [refusal(THROTTLED, retryable=True)] * 100
        await asyncio.sleep(8)
        kinesis.faults["ListShards"] = [refusal("LimitExceededException", retryable=True)]
        await worker.subscription.ping()


@virtual_clock
async def test_lag_is_the_age_of_the_oldest_unsettled_record_delivered_or_not():
    async def lag_in_hours():
        await asyncio.sleep(2)
        return round(worker.lag / HOUR)

    kinesis = FakeKinesis("idle", "busy")
    for hours in (3, 2, 1):
        kinesis.put("busy", "x", age=hours * HOUR)
    async with Worker(kinesis, MemoryStore()) as worker:
        assert await lag_in_hours() == 3  # paused from the start
        stuck, later = await worker.take(2)
        await worker.ack([later])
        assert await lag_in_hours() == 3
        await worker.ack([stuck])
        assert await lag_in_hours() == 1
        await worker.ack(await worker.take(1))
        await asyncio.sleep(2)
        assert worker.lag == 0
        kinesis.put("busy", "x", age=5 * HOUR)  # paused just as the page ended
        assert await lag_in_hours() == 5


@virtual_clock
async def test_lag_grows_while_a_shard_cannot_be_read():
    kinesis = FakeKinesis("s")
    async with Worker(kinesis, MemoryStore()) as worker:
        await asyncio.sleep(5)
        kinesis.faults["GetRecords"] = [refusal(THROTTLED, retryable=True)] * 100
        await asyncio.sleep(30)
        assert worker.lag == pytest.approx(30, abs=2)


@virtual_clock
async def test_a_frozen_worker_knows_before_any_timer_that_its_lease_may_have_lapsed(monkeypatch):
    kinesis = FakeKinesis("s")
    async with Worker(kinesis, MemoryStore()) as worker:
        assert isinstance(worker.subscription, PartitionOwner)
        for _ in range(100):
            await asyncio.sleep(0.3)
            assert worker.subscription.owns("s")
        assert not worker.subscription.owns("another")
        loop = asyncio.get_running_loop()
        thawed_at = loop.time() + 9
        with monkeypatch.context() as frozen:
            frozen.setattr(loop, "time", lambda: thawed_at)
            assert not worker.subscription.owns("s")


@virtual_clock
async def test_a_silent_worker_stops_owning_its_shard_before_another_takes_it():
    kinesis, store = FakeKinesis("s"), MemoryStore()

    async def silence(scope, lease):
        await asyncio.Event().wait()

    async with Worker(kinesis, store) as silent, Worker(kinesis, store) as other:
        assert (silent.subscription.owns("s"), other.subscription.owns("s")) == (True, False)
        silent.store.before_swap = silence
        await until(lambda: not silent.subscription.owns("s"))
        assert not other.subscription.owns("s")
        await until(lambda: other.subscription.owns("s"))
        assert not silent.subscription.owns("s")
        silent.store.before_swap = None
