"""A worker keeps the lease of each message in hand, and starts no message whose lease is gone."""

import asyncio

import pytest
from kit.apps import Probe, takes
from kit.broker import Queue, now

from headrace import TransportError
from headrace.ports import Failure
from headrace_conformance.clock import virtual_clock


def deliveries(queue):
    return [message.attempts for message in queue.messages]


@virtual_clock
async def test_leases_are_kept_again_after_an_idle_spell():
    queue = Queue(lease=6)
    probe = Probe(takes(20), transport=queue)
    async with probe.app:
        for item in range(3):
            await queue.put(item).emptied(within=21)
            await asyncio.sleep(60)
    assert (probe.handled, queue.lapsed) == ([0, 1, 2], [])


@pytest.mark.parametrize("max_acks", [1, 4])
@virtual_clock
async def test_more_leases_than_one_call_holds_are_all_kept(max_acks):
    queue = Queue(lease=6, max_receipts=3, max_acks=max_acks, latency=0.01).put(*range(50))
    async with Probe(takes(20), transport=queue, batch_size=50, flush_interval=1).app:
        await queue.emptied(within=25)
    assert (deliveries(queue), queue.lapsed) == ([1] * 50, [])


async def raises(ids):
    raise TransportError("disconnected")


async def throttles(ids):
    return dict.fromkeys(range(len(ids)), Failure("throttled", retryable=True))


async def never_answers(ids):
    await asyncio.Event().wait()


@pytest.mark.parametrize("trouble", [raises, throttles, never_answers])
@pytest.mark.parametrize("spoiled_call", [1, 3])
@virtual_clock
async def test_one_failed_extend_costs_no_lease(trouble, spoiled_call):
    async def fault(operation, ids):
        if operation == "extend" and len(queue.called("extend")) == spoiled_call:
            return await trouble(ids)
        return None

    queue = Queue(lease=30).put(1, 2)
    queue.fault = fault
    async with Probe(takes(200), transport=queue, batch_size=2).app:
        await queue.emptied(within=201)
    assert len(queue.called("extend")) > spoiled_call
    assert (deliveries(queue), queue.lapsed) == ([1, 1], [])


@virtual_clock
async def test_an_extend_in_flight_does_not_replace_the_delay_of_a_release():
    extending = asyncio.Event()

    async def extend_slowly(operation, _):
        if operation == "extend":
            extending.set()
            await asyncio.sleep(0.5)  # it lands before the delay of 1 s is over

    async def fail_during_the_first_extend(batch, context):
        if not extending.is_set():
            await extending.wait()
            raise ValueError

    queue = Queue(lease=60).put(1)
    queue.fault = extend_slowly
    async with Probe(fail_during_the_first_extend, transport=queue).app:
        await extending.wait()
        failed_at = now()
        await queue.emptied()
        assert now() - failed_at < 5
    assert (deliveries(queue), queue.overwritten) == ([2], [])
