"""Channels and services that share a queue, or a store of idempotency keys."""

import asyncio

import pytest
from kit.apps import Probe
from kit.broker import Queue

from headrace import App, ConfigurationError, HeadraceWarning, Idempotency, TransportError
from headrace.inspection import describe
from headrace_conformance.clock import virtual_clock
from headrace_kinesis import KinesisStream
from headrace_memory import MemoryStore
from headrace_sqs import SqsQueue

pytestmark = pytest.mark.filterwarnings("error::headrace.HeadraceWarning")


class Named(Queue):
    def __init__(self, *identity):
        super().__init__()
        self.identity = identity

    def identify(self, role):
        return self.identity


def service(queue, store, **settings):
    return Probe(name="orders", transport=queue, idempotency=Idempotency(store, **settings))


async def handled_by(queue, store, **settings):
    probe = service(queue.put(*range(20)), store, **settings)
    async with probe.app:
        await queue.emptied()
    return len(probe.handled)


def told():
    return pytest.warns(HeadraceWarning, match=r"HR012: channel 'orders'.*Idempotency\(scope=\)")


@virtual_clock
async def test_a_second_service_is_told_at_its_start_and_runs_everything_in_its_own_scope():
    store = MemoryStore()
    assert await handled_by(Named("stream", "billing"), store) == 20
    with told():
        async with service(Named("stream", "shipping"), store).app:
            pass
    assert await handled_by(Named("stream", "shipping"), store, scope="shipping") == 20


@virtual_clock
async def test_the_default_scope_is_the_channels_name_and_naming_it_shares_the_keys():
    store = MemoryStore()
    await store.complete_keys("orders", ["m0:0", "m1:0"], 60)
    assert await handled_by(Named("old"), store) == 18
    assert await handled_by(Named("new"), store, scope="orders") == 0


@virtual_clock
async def test_the_workers_of_one_service_are_not_told_even_with_a_new_password():
    store = MemoryStore()
    assert await handled_by(Named(("postgresql://me:old@db", object()), "jobs"), store) == 20
    assert await handled_by(Named(("postgresql://me:new@db", object()), "jobs"), store) == 0


@virtual_clock
async def test_a_name_is_taken_for_as_long_as_its_keys_last():
    store, queue = MemoryStore(), Named("billing")
    async with service(queue, store, ttl=10).app:
        for item in range(40):
            await asyncio.sleep(1)
            await queue.put(item).emptied()
        await asyncio.sleep(9)
        with told():
            async with service(Named("shipping"), store).app:
                pass
    await asyncio.sleep(7)
    assert await handled_by(Named("shipping"), store) == 20


@virtual_clock
async def test_in_lambda_the_first_invocation_logs_it(caplog):
    store, queue = MemoryStore(), Named("shipping").put(1)
    await handled_by(Named("billing"), store)
    probe = service(queue, store)
    for _ in range(2):
        await probe.invoke(queue.event())
    assert caplog.text.count("Idempotency(scope=)") == 1


@virtual_clock
async def test_a_store_that_is_down_at_the_start_is_asked_again(caplog):
    class Flaky(MemoryStore):
        down = False

        async def claim_keys(self, *arguments):
            if self.down:
                raise TransportError("down")
            return await super().claim_keys(*arguments)

    store, queue = Flaky(), Named("shipping")
    await handled_by(Named("billing"), store)
    store.down = True
    async with service(queue, store).app:
        store.down = False
        await asyncio.sleep(30)
        await queue.put(1).emptied()
    assert "Idempotency(scope=)" in caplog.text


@pytest.mark.parametrize("scope", ["", "a\0", 7])
def test_a_scope_is_a_name(scope):
    with pytest.raises(ConfigurationError, match="Idempotency scope"):
        Idempotency(MemoryStore(), scope=scope)


def findings(first, second, host="worker"):
    app = App()
    Probe(app=app, name="placed", transport=first)
    Probe(app=app, name="paid", transport=second)
    return describe(app, host).findings


@pytest.mark.parametrize("host", ["worker", "lambda"])
def test_two_channels_that_read_one_queue_get_a_warning(host):
    [finding] = findings(SqsQueue("events"), SqsQueue("events"), host)
    assert (finding.code, finding.level) == ("HR014", "warning")
    assert "'placed' and 'paid'" in finding.message
    assert "Tagged" in finding.message
    assert findings(SqsQueue("events"), SqsQueue("others"), host) == []


def test_two_groups_may_read_one_stream():
    leases = MemoryStore()

    def stream(group):
        return KinesisStream("events", group=group, leases=leases)

    assert findings(stream("billing"), stream("shipping")) == []
    assert len(findings(stream("billing"), stream("billing"))) == 1
