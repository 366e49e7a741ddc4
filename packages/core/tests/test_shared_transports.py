"""Channels that send through one transport object share its sender, and so its limits."""

import asyncio
from collections.abc import Sequence

from kit.apps import Probe, fails_on
from kit.broker import Queue
from kit.hosts import every_host
from msgspec import structs

from headrace import App, Writer, channel, producer_channel
from headrace_conformance.clock import virtual_clock


def one_call_at_a_time(latency):
    queue = Queue("shared", latency=latency)
    queue.send_limits = structs.replace(queue.send_limits, max_calls=1)
    return queue


@every_host
def test_max_calls_holds_for_two_channels_together(run):
    @channel
    async def items(batch: Sequence[int], words: Writer[str], numbers: Writer[float]):
        await asyncio.gather(words.write_many("a" * 15), numbers.write_many([0.5] * 15))

    app, shared = App(), one_call_at_a_time(latency=0)
    app.add(producer_channel(str), transport=shared)
    app.add(producer_channel(float), transport=shared)
    run(app, items, [1])
    assert (len(shared.messages), shared.most_at_once["send"]) == (30, 1)
    assert len(shared.called("open_sender")) == 1


@virtual_clock
async def test_max_calls_holds_for_writes_and_dead_letters_together():
    shared = one_call_at_a_time(latency=1)
    writing = Probe(producer=shared)
    failing = [Probe(fails_on(1), app=writing.app, name=n, dead_letter=shared) for n in "ab"]
    async with writing.app:
        await asyncio.gather(*(probe.writer.write(1) for probe in (writing, *failing)))
    assert (shared.items, shared.most_at_once["send"]) == ([1, 1, 1], 1)


@virtual_clock
async def test_max_calls_holds_for_invocations_that_overlap():
    async def invoke(item):
        async with target.app.invocation(timeout=30) as call:
            await asyncio.sleep(item / 10)
            await call.writer(source.channel).write(item)

    shared = one_call_at_a_time(latency=1)
    target = Probe(producer=shared, name="target")
    source = Probe(lambda batch, _: target.writer.write_many(batch * 15), app=target.app)
    await asyncio.gather(invoke(1), invoke(2))
    assert (len(shared.messages), shared.most_at_once["send"]) == (30, 1)


@virtual_clock
async def test_two_channels_never_have_one_key_in_flight_twice():
    shared = Queue(fifo=True, latency=1)
    first = Probe(producer=shared, key=lambda _: "A")
    second = Probe(producer=shared, key=lambda _: "A", app=first.app, name="second")
    async with first.app:
        await asyncio.gather(first.writer.write(1), second.writer.write(2))
    assert (shared.items, shared.most_at_once["send"]) == ([1, 2], 1)
