"""When a worker acknowledges a message or gives it back, and what it does if that call fails."""

import asyncio

import pytest
from kit.apps import Probe, Words, fails_on, takes
from kit.broker import Log, Queue

from headrace_conformance.clock import virtual_clock


@pytest.mark.parametrize("broker", [Queue, Log])
@virtual_clock
async def test_a_message_of_several_items_is_acked_once_and_only_after_its_last(broker):
    source = broker().put(b"a b c")
    probe = Probe(takes(10), str, transport=source, codec=Words())
    async with probe.app:
        await asyncio.sleep(29)
        assert (probe.handled, source.called("ack")) == (["a", "b"], [])
        await source.emptied(within=2)
    assert (probe.handled, len(source.called("ack"))) == (["a", "b", "c"], 1)


@pytest.mark.parametrize("poison", ["a", "b", "c"])
@virtual_clock
async def test_a_message_of_several_items_comes_again_whichever_of_them_fails(poison):
    queue = Queue().put(b"a b c")
    probe = Probe(fails_on(poison, times=1), str, transport=queue, codec=Words())
    async with probe.app:
        await queue.emptied(within=5)
    assert probe.handled[-3:] == ["a", "b", "c"]
    assert (queue.called("release"), queue.called("ack")) == ([[("m0", 1.0)]], [["m0"]])
