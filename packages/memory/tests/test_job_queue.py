"""The transport that every store shares."""

import asyncio
import math

import pytest
from msgspec.structs import replace

from headrace import ConfigurationError, InvalidMessageError, TransportError
from headrace.ports import (
    ByteBounded,
    Consumer,
    JobStore,
    Outgoing,
    Pingable,
    Producer,
    Release,
)
from headrace_conformance.clock import virtual_clock
from headrace_memory import MemoryStore


class CountingStore(MemoryStore):
    takes = 0

    async def take_jobs(self, *args):
        self.takes += 1
        return await super().take_jobs(*args)


class PlainStore:
    """A slow store with only the methods that every store must have."""

    queue = JobStore.queue
    down = False

    def __init__(self):
        self._inner = MemoryStore()
        for name in ("max_hot_jobs", "put_jobs", "watch_jobs", "counts"):
            setattr(self, name, getattr(self._inner, name))

    async def __aenter__(self):
        pass

    async def __aexit__(self, *exc_info):
        pass

    async def take_jobs(self, *args):
        taken = await self._remotely(self._inner.take_jobs, *args)
        return replace(taken, deliveries=[replace(d, leased_at=None) for d in taken.deliveries])

    async def jobs(self, *args, **options):
        return await self._remotely(self._inner.jobs, *args, **options)

    async def _remotely(self, call, *args, **options):
        if self.down:
            raise TransportError("the store is down")
        answer = await call(*args, **options)
        await asyncio.sleep(1)
        return answer


def test_a_queue_is_a_transport_that_names_its_store():
    store = MemoryStore()
    queue = store.queue("orders")
    assert isinstance(queue, Producer)
    assert isinstance(queue, Consumer)
    assert (queue.store, queue.name, queue.lease, queue.max_deliveries) == (store, "orders", 30, 5)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *(("name", value) for value in ["", "é" * 128, "a\0", "\ud800", None]),
        *(("lease", value) for value in [0, -1, math.inf, math.nan, "30"]),
        *(("max_deliveries", value) for value in [0, 2**31, 1.5, None]),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_an_option_out_of_range_is_refused(option, value):
    with pytest.raises(ConfigurationError, match=f"HR006.*{option}"):
        MemoryStore().queue(**{"name": "orders", option: value})


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("id", value) for value in ["", "x" * 1025, "a\0", "\ud800", 7]),
        *(("delay", value) for value in [-1, math.inf, math.nan, "1"]),
        *(("priority", value) for value in [2**31, -(2**31), 0.5]),
        *(("headers", value) for value in [{"a": 1}, {1: "a"}, {"a": "\ud800"}]),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_message_that_some_store_could_not_hold_is_refused(field, value):
    with pytest.raises(InvalidMessageError, match=field.removesuffix("s")):
        MemoryStore().queue("orders").check(Outgoing(b"", **{field: value}))


@virtual_clock
async def test_an_idle_worker_sleeps_until_a_job_is_written_or_due():
    store = CountingStore()
    async with store.queue("q").subscribe(None) as subscription:
        receiving = asyncio.create_task(subscription.receive(1))
        await asyncio.sleep(1000)
        await store.put_jobs("other", [Outgoing(b"")])
        await asyncio.sleep(1000)
        assert store.takes == 1
        await store.put_jobs("q", [Outgoing(b"", delay=500)])
        assert len(await receiving) == 1
    assert (asyncio.get_running_loop().time(), store.takes) == (2500, 3)


@virtual_clock
async def test_a_death_is_logged_and_its_error_made_fit_to_store(caplog):
    store = MemoryStore()
    await store.put_jobs("q", [Outgoing(b"")])
    async with store.queue("q", max_deliveries=1).subscribe(None) as subscription:
        [delivery] = await subscription.receive(1)
        await subscription.release([Release(delivery.receipt, error="\0\ud800" + "x" * 10**6)])
    [job] = await store.jobs("q", "dead")
    assert job.error == r"\x00\ud800" + "x" * 1998
    assert "1 job(s) of queue 'q' ran out of deliveries" in caplog.text


@pytest.mark.parametrize(
    ("store", "bounded"), [(MemoryStore, True), (PlainStore, False), (CountingStore, False)]
)
@virtual_clock
async def test_bytes_are_bounded_only_by_a_store_whose_own_take_can(store, bounded):
    async with store().queue("q").subscribe(None) as subscription:
        assert isinstance(subscription, ByteBounded) == bounded


@virtual_clock
async def test_a_store_without_a_ping_is_pinged_by_a_call_that_changes_nothing():
    store = PlainStore()
    await store.put_jobs("q", [Outgoing(b"")])
    async with store.queue("q").subscribe(None) as subscription:
        assert isinstance(subscription, Pingable)
        await subscription.ping()
        store.down = True
        with pytest.raises(TransportError):
            await subscription.ping()
    assert (await store.counts())["q"].waiting == 1


@virtual_clock
async def test_a_lease_is_counted_from_before_the_take_that_found_the_job():
    store = PlainStore()
    await store.put_jobs("q", [Outgoing(b"", delay=100)])
    async with store.queue("q").subscribe(None) as subscription:
        [delivery] = await subscription.receive(1)
    assert (delivery.leased_at, asyncio.get_running_loop().time()) == (101, 102)


@virtual_clock
async def test_after_a_failure_one_receive_returns_as_soon_as_the_store_answers():
    store = PlainStore()
    async with store.queue("q").subscribe(None) as subscription:
        store.down = True
        for _ in range(2):
            with pytest.raises(TransportError):
                await subscription.receive(1)
        store.down = False
        assert await asyncio.wait_for(subscription.receive(1), 2) == []
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(subscription.receive(1), 1000)
