"""`capacity_bytes` bounds what a channel holds from a broker, and what it holds to send."""

import asyncio
import gc
import gzip
import math
import weakref

import pytest
from kit.apps import Probe, Words, first_letter
from kit.broker import Log, Queue, slows
from msgspec import structs

from headrace import App, ConfigurationError, Gzip, SendError, TransportError, producer_channel
from headrace.ports import Failure, Outgoing
from headrace_conformance.clock import virtual_clock
from headrace_memory import MemoryStore

KIB, MIB = 2**10, 2**20


class Sizes:
    """A codec whose item is the size of its body, so that a test holds no large items."""

    def encode(self, item):
        return bytes(item), {}

    def decode(self, body, headers):
        return [len(body)]


class Jobs(MemoryStore):
    """It bounds a take in bytes. One of more than `link` bytes times out."""

    def __init__(self, link=math.inf):
        super().__init__()
        self.link = link
        self.taken_bytes = 0
        self.asked = []

    async def take_jobs_within(self, queue, limit, lease, max_deliveries, max_bytes):
        self.asked.append(max_bytes)
        bodies = [len(job.body) for job in await self.jobs(queue, "waiting", limit=limit)]
        if min(sum(bodies), max_bytes) > self.link:
            await asyncio.sleep(5)
            raise TransportError("timed out")
        taken = await super().take_jobs_within(queue, limit, lease, max_deliveries, max_bytes)
        self.taken_bytes += sum(len(each.body) for each in taken.deliveries)
        return taken

    async def holding(self, *bodies):
        await self.put_jobs("jobs", [Outgoing(body) for body in bodies])
        return self.queue("jobs")


async def most_held_from(store, sizes, **options):
    """The most bytes that had been taken and not yet handled, when any batch ended."""
    held = []

    async def behave(batch, context):
        await asyncio.sleep(0.001)
        held.append(store.taken_bytes - sum(probe.handled))

    bodies = {size: bytes(size) for size in set(sizes)}
    queue = await store.holding(*map(bodies.get, sizes))
    probe = Probe(behave, transport=queue, codec=Sizes(), **options)
    async with probe.app:
        await asyncio.sleep(20)
    assert sorted(probe.handled) == sorted(sizes)
    return max(held)


@virtual_clock
async def test_by_default_a_channel_holds_64_mib_of_large_jobs():
    assert 32 * MIB < await most_held_from(Jobs(), [MIB] * 300) <= 64 * MIB


@pytest.mark.parametrize("options", [{}, {"concurrency": 8}, {"batch_size": 100}])
@virtual_clock
async def test_large_jobs_after_small_ones_pass_the_bound_by_one_message_at_most(options):
    sizes = [10] * 300 + [30 * KIB] * 200
    assert await most_held_from(Jobs(), sizes, capacity_bytes=MIB, **options) <= MIB + 30 * KIB


@pytest.mark.parametrize("concurrency", [1, 8])
@virtual_clock
async def test_parallel_polls_of_a_queue_that_cannot_count_bytes_share_the_bound(concurrency):
    held = []

    async def behave(batch, context):
        await asyncio.sleep(0.001)
        held.append(sum(each.attempts for each in queue.messages) - len(probe.handled))

    queue = Queue(latency=0.0001).put(*[bytes(50 * KIB)] * 200)
    options = {"capacity_bytes": 20 * 50 * KIB, "concurrency": concurrency}
    async with (probe := Probe(behave, transport=queue, codec=Sizes(), **options)).app:
        await queue.emptied()
    assert 10 < max(held) <= 21


@pytest.mark.parametrize("broker", [Queue, lambda: Queue(fifo=True), Log])
@virtual_clock
async def test_a_message_that_is_larger_than_the_bound_is_handled_by_itself(broker):
    source = broker().put(*[bytes(5000)] * 5, key="a")
    probe = Probe(transport=source, codec=Sizes(), capacity_bytes=1, batch_size=5)
    async with probe.app:
        await source.emptied(within=1)
    assert probe.calls == [[5000]] * 5


@pytest.mark.parametrize("broker", [Queue, Log])
@virtual_clock
async def test_bytes_are_counted_after_decompression(broker):
    decoded, held = [], []

    class Counting(Sizes):
        def decode(self, body, headers):
            decoded.append(len(body))
            return super().decode(body, headers)

    async def behave(batch, context):
        await asyncio.sleep(0.001)
        held.append(sum(decoded) - sum(probe.handled))

    source = broker().put(*[gzip.compress(bytes(100 * KIB))] * 100)
    probe = Probe(behave, transport=source, codec=Gzip(Counting()), capacity_bytes=MIB)
    async with probe.app:
        await source.emptied(within=5)
    assert MIB / 2 < max(held) <= MIB + 100 * KIB


@pytest.mark.parametrize("trouble", ["raises", "undecodable", "no item"])
@virtual_clock
async def test_a_messages_bytes_are_freed_however_it_ends(trouble):
    def behave(batch, context):
        if batch != ["good"]:
            raise ValueError

    body = {"raises": b"x", "undecodable": b"\xff", "no item": b" "}[trouble] * 1000
    queue = Queue().put(*[body] * 50, b"good")
    options = {"capacity_bytes": 3000, "max_failure_pause": 0}
    async with (probe := Probe(behave, transport=queue, codec=Words(), **options)).app:
        await asyncio.sleep(0.5)
    assert probe.handled == ["good"]


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("kind", ["jobs", "queue", "log"])
@virtual_clock
async def test_the_open_batch_closes_when_the_bound_stops_the_fetching(kind, compressed):
    body = gzip.compress(bytes(30 * KIB)) if compressed else bytes(30 * KIB)
    if kind == "jobs":
        source = await Jobs().holding(*[body] * 100)
    else:
        source = (Queue() if kind == "queue" else Log()).put(*[body] * 100)
    codec = Gzip(Sizes()) if compressed else Sizes()
    options = {"batch_size": 100, "flush_interval": 600, "capacity_bytes": 300 * KIB}
    async with (probe := Probe(transport=source, codec=codec, **options)).app:
        await asyncio.sleep(1)
        assert len(probe.handled) >= 90
    assert all(5 <= len(call) <= 11 for call in probe.calls[:-1])


@virtual_clock
async def test_a_batch_stays_open_while_there_is_room():
    queue = Queue().put(*[bytes(KIB)] * 30)
    options = {"batch_size": 100, "flush_interval": 60, "capacity_bytes": MIB}
    async with (probe := Probe(transport=queue, codec=Sizes(), **options)).app:
        await queue.emptied()
    assert (probe.times, len(probe.calls[0])) == ([60], 30)


@virtual_clock
async def test_a_take_that_timed_out_is_asked_again_smaller_and_the_backlog_drains():
    store = Jobs(link=2 * MIB)
    queue = await store.holding(*[bytes(MIB)] * 200)
    probe = Probe(transport=queue, codec=Sizes(), batch_size=50)
    async with probe.app:
        await asyncio.sleep(200)
    assert store.asked[:3] == [16 * MIB, 4 * MIB, MIB]
    assert len(probe.handled) == 200


@virtual_clock
async def test_takes_grow_back_once_the_link_is_fast_again():
    store = Jobs(link=0)
    queue = await store.holding(*[bytes(MIB)] * 300)
    async with Probe(transport=queue, codec=Sizes(), batch_size=16).app:
        await asyncio.sleep(60)
        assert store.asked[-1] == 64 * KIB
        store.link = math.inf
        await asyncio.sleep(60)
    assert store.asked[-1] == 16 * MIB


@virtual_clock
async def test_a_queue_that_cannot_count_bytes_is_asked_for_fewer_messages_after_a_timeout():
    async def slow_link(operation, count):
        if operation == "receive" and min(count, len(queue.unacked)) > 2:
            await asyncio.sleep(5)
            raise TransportError("timed out")

    queue = Queue().put(*[bytes(MIB)] * 50)
    queue.fault = slow_link
    async with Probe(transport=queue, codec=Sizes(), batch_size=10).app:
        await queue.emptied(within=200)


class Outbox:
    """A channel that only writes, to a broker that accepts nothing until it `opens`."""

    def __init__(self, broker=None, *, is_open=False, **options):
        self.broker = broker or Queue()
        limits = {"max_messages": 1000, "max_bytes": 16 * MIB, "max_message_bytes": 8 * MIB}
        self.broker.send_limits = structs.replace(self.broker.send_limits, **limits)
        self.opens = asyncio.Event()
        if not is_open:
            self.broker.fault = self._wait
        self.app, self._channel = App(), producer_channel(object, name="out")
        self.app.add(self._channel, producer=self.broker, **{"codec": Sizes(), **options})
        self.writer = self.app.writer(self._channel)

    async def _wait(self, operation, argument):
        if operation == "send":
            await self.opens.wait()

    @property
    def held(self):
        return self.app.stats(self._channel).buffered

    @property
    def sizes(self):
        return [len(message.body) for message in self.broker.messages]


@pytest.mark.parametrize(
    ("options", "size", "accepted"),
    [({}, MIB, 64), ({"capacity_bytes": 1000}, 300, 4), ({"capacity_bytes": 1}, 5000, 1)],
)
@virtual_clock
async def test_try_write_refuses_once_the_bytes_to_send_are_used_up(options, size, accepted):
    outbox = Outbox(**options)
    async with outbox.app:
        assert sum(outbox.writer.try_write(size) for _ in range(100)) == accepted
        outbox.opens.set()
        await outbox.writer.flush()
        assert outbox.writer.try_write(size)
    assert outbox.sizes == [size] * (accepted + 1)


@virtual_clock
async def test_writes_wait_for_room_and_are_sent_in_the_order_of_their_calls():
    outbox, sizes = Outbox(Queue(fifo=True), capacity_bytes=1000), [*range(300, 330)]
    async with outbox.app:
        writes = asyncio.gather(*map(outbox.writer.write, sizes))
        await asyncio.sleep(10)
        assert outbox.held == 4
        outbox.opens.set()
        await writes
    assert outbox.sizes == sizes


@virtual_clock
async def test_a_newcomer_does_not_overtake_a_write_that_waits_for_room():
    async def write_two(first, second):
        await outbox.writer.write(first)
        await outbox.writer.write(second)

    outbox = Outbox(Queue(latency=1), is_open=True, capacity_bytes=1)
    async with outbox.app:
        await asyncio.gather(write_two(1, 4), outbox.writer.write(2), outbox.writer.write(3))
    assert outbox.sizes == [1, 2, 3, 4]


@virtual_clock
async def test_write_many_reads_no_further_than_there_is_room():
    ahead = []

    def items():
        for count in range(100):
            ahead.append(count - len(outbox.sizes))
            yield 100

    outbox = Outbox(Queue(latency=0.1), is_open=True, capacity_bytes=1000)
    async with outbox.app:
        await outbox.writer.write_many(items())
    assert (max(ahead), len(outbox.sizes)) == (9, 100)


@virtual_clock
async def test_several_calls_of_write_many_share_the_bound():
    outbox = Outbox(capacity_bytes=1000)
    async with outbox.app:
        writes = asyncio.gather(*(outbox.writer.write_many([100] * 30) for _ in range(20)))
        await asyncio.sleep(10)
        assert outbox.held == 10
        outbox.opens.set()
        await writes
    assert len(outbox.sizes) == 600


@virtual_clock
async def test_a_write_that_is_cancelled_while_it_waits_is_not_sent_and_holds_up_no_other():
    outbox = Outbox(capacity_bytes=1)
    async with outbox.app:
        writes = [asyncio.create_task(outbox.writer.write(size)) for size in (1, 2, 3)]
        await asyncio.sleep(1)
        writes[1].cancel()
        outbox.opens.set()
        await asyncio.wait(writes)
    assert outbox.sizes == [1, 3]


@virtual_clock
async def test_a_write_that_failed_frees_its_bytes():
    async def refuse(operation, argument):
        if operation == "send":
            raise TransportError("denied", retryable=False)

    outbox = Outbox(capacity_bytes=1)
    outbox.broker.fault = refuse
    async with outbox.app, asyncio.timeout(10):
        results = await asyncio.gather(*map(outbox.writer.write, [5] * 3), return_exceptions=True)
    assert [type(result) for result in results] == [SendError] * 3


@pytest.mark.parametrize("ending", ["flush", "shutdown"])
@virtual_clock
async def test_a_flush_or_a_shutdown_waits_for_the_writes_that_wait_for_room(ending):
    outbox = Outbox(Queue(latency=1), is_open=True, capacity_bytes=1)
    async with outbox.app:
        writes = asyncio.gather(*map(outbox.writer.write, [1, 2, 3]))
        await asyncio.sleep(0.1)
        if ending == "flush":
            await outbox.writer.flush()
            assert outbox.sizes == [1, 2, 3]
    assert outbox.sizes == [1, 2, 3]
    await writes


@virtual_clock
async def test_a_handler_that_holds_all_the_received_bytes_can_still_write_to_its_channel():
    async def behave(batch, context):
        if batch == [5000]:
            await probe.writer.write_many([600] * 3)

    queue = Queue().put(bytes(5000))
    async with (probe := Probe(behave, transport=queue, codec=Sizes(), capacity_bytes=1000)).app:
        await queue.emptied(within=5)
    assert probe.handled == [5000, 600, 600, 600]


def timing_out_above(link):
    async def fault(operation, batch):
        if operation == "send" and sum(len(message.body) for message in batch) > link:
            await asyncio.sleep(5)
            raise TransportError("timed out")

    return fault


@pytest.mark.parametrize("link", [4 * MIB, MIB, 100 * KIB])
@virtual_clock
async def test_a_send_that_timed_out_is_sent_again_smaller_until_all_of_it_is_through(link):
    outbox, sizes = Outbox(), [20 * KIB + number for number in range(800)]
    outbox.broker.fault = timing_out_above(link)
    async with outbox.app:
        await outbox.writer.write_many(sizes)
    assert sorted(outbox.sizes) == sizes


@virtual_clock
async def test_a_key_keeps_its_order_when_a_request_is_sent_again_in_parts():
    outbox = Outbox(Log(), codec=Words(), key=first_letter)
    outbox.broker.send_limits = structs.replace(outbox.broker.send_limits, max_per_key=1000)
    outbox.broker.fault = timing_out_above(200 * KIB)
    async with outbox.app:
        await outbox.writer.write_many("a" * (20 * KIB + number) for number in range(200))
    assert outbox.sizes == [20 * KIB + number for number in range(200)]


@virtual_clock
async def test_a_message_that_is_always_refused_fails_no_other_part_of_its_request():
    outbox, sizes = Outbox(), [20 * KIB + number for number in range(200)]
    time_out = timing_out_above(100 * KIB)

    async def fault(operation, batch):
        await time_out(operation, batch)
        if operation == "send" and len(batch[0].body) == sizes[0]:
            return {0: Failure("throttled", retryable=True)}
        return {}

    outbox.broker.fault = fault
    async with outbox.app:
        with pytest.raises(SendError) as raised:
            await outbox.writer.write_many(sizes)
    assert (len(raised.value.failures), sorted(outbox.sizes)) == (1, sizes[1:])


@virtual_clock
async def test_a_send_that_times_out_at_every_size_still_fails():
    outbox = Outbox()
    outbox.broker.fault = timing_out_above(0)
    async with outbox.app:
        with pytest.raises(SendError) as raised:
            await outbox.writer.write_many([20 * KIB] * 100)
    assert (len(raised.value.failures), len(outbox.broker.called("send"))) == (100, 8)


@virtual_clock
async def test_sends_grow_back_once_the_link_is_fast_again():
    outbox = Outbox()
    outbox.broker.fault = timing_out_above(100 * KIB)
    async with outbox.app:
        await outbox.writer.write_many([20 * KIB] * 20)
        outbox.broker.fault = timing_out_above(math.inf)
        for _ in range(10):
            await outbox.writer.write_many([20 * KIB] * 50)
    assert len(outbox.broker.called("send")[-1]) == 50


@pytest.mark.parametrize("value", [0, -1, 1.5, None, "64MB"])
def test_a_capacity_bytes_that_is_no_count_is_refused(value):
    with pytest.raises(ConfigurationError, match="capacity_bytes"):
        Probe(capacity_bytes=value)


@virtual_clock
async def test_a_large_body_is_let_go_while_its_ack_waits_for_the_broker():
    class Body(bytearray):
        """Unlike bytes, it can be watched through a weak reference."""

    class Copying(Queue):
        def delivery(self, message, receipt):
            body = Body(message.body)
            bodies.append(weakref.ref(body))
            return structs.replace(super().delivery(message, receipt), body=body)

    bodies = []
    queue = Copying().put(*["x" * 100_000] * 10)
    queue.fault = slows("ack", 5)
    probe = Probe(transport=queue)
    async with probe.app:
        await asyncio.sleep(4)
        gc.collect()
        assert (len(probe.handled), len(queue.unacked)) == (10, 10)
        assert [body() is None for body in bodies] == [True] * 10
        await queue.emptied()
