"""A log that hands over its records in runs: all is as without them, at less cost."""

import asyncio
import random
import threading
from collections.abc import Sequence

import pytest
from kit.apps import Letters, Probe, fails_on, first_letter, takes
from kit.broker import Log, now
from msgspec import Struct

from headrace import App, BatchContext, TransportError, channel
from headrace._engine.batch import Batch
from headrace._engine.entry import Entry, in_process_entry
from headrace._engine.keyed_buffer import KeyedBuffer
from headrace._sources.broker.run_buffer import RunBuffer
from headrace.ports import CommitTracker, Delivery, Run
from headrace_conformance.clock import virtual_clock


def acked(log):
    return [message.acked for message in log.messages]


@pytest.mark.parametrize("concurrency", [1, 4])
@virtual_clock
async def test_records_that_are_simply_handled_get_no_delivery(concurrency):
    async def items(batch: list[int]):
        await asyncio.sleep(1)
        handled.extend(batch)

    log, app, handled = Log(partitions=3, in_runs=True).put(*range(200), key=str), App(), []
    app.add(channel(items), transport=log, batch_size=7, concurrency=concurrency)
    async with app:
        await log.emptied()
    assert (sorted(handled), log.deliveries_made) == (list(range(200)), 0)


@virtual_clock
async def test_a_run_is_committed_batch_by_batch():
    log, seen = Log(in_runs=True).put(*range(6)), []
    probe = Probe(lambda batch, context: seen.append(sum(acked(log))), transport=log, batch_size=2)
    async with probe.app:
        await log.emptied()
    assert seen == [0, 2, 4]


@virtual_clock
async def test_a_failure_within_a_run_holds_back_its_key_and_the_commit():
    def fail_one(batch, context):
        for item, message in zip(batch, context.messages, strict=True):
            if item == "b1":
                message.fail(ValueError())

    log = Log(in_runs=True).put("a1", "b1", "c1", "b2", "a2", "c2", key=first_letter)
    probe = Probe(fail_one, transport=log, batch_size=3)
    async with probe.app:
        await asyncio.sleep(60)
    assert {item for call in probe.calls for item in call} == {"a1", "b1", "c1", "a2", "c2"}
    assert acked(log) == [True] + [False] * 5


@pytest.mark.parametrize("place", range(4))
@pytest.mark.parametrize("bad", [b"{", None], ids=["broken", "tombstone"])
@virtual_clock
async def test_a_bad_record_anywhere_in_a_run_fails_alone(place, bad):
    log, letters = Log(in_runs=True).put(*range(place), bad, *range(place, 30), key="k"), Letters()
    probe = Probe(item_type=int, transport=log, batch_size=2, dead_letter=letters)
    async with probe.app:
        await log.emptied()
    assert (probe.handled, [letter.body for letter in letters]) == (list(range(30)), [bad])


@virtual_clock
async def test_no_run_overtakes_a_record_that_waits_for_its_codec():
    class Checked(Struct):
        n: int

        def __post_init__(self):
            if self.n < 18 and now() < 5:
                raise ConnectionError("the lookup is down")

    log = Log(in_runs=True).put(*({"n": n} for n in range(18)), key="k")
    probe = Probe(item_type=Checked, transport=log)
    async with probe.app:
        await asyncio.sleep(0.01)
        log.put({"n": 18}, key="k")
        await log.emptied(within=120)
    assert [each.n for each in probe.handled] == list(range(19))


@virtual_clock
async def test_runs_count_towards_capacity_bytes():
    log = Log(in_runs=True).put(*["12345678"] * 100)
    probe = Probe(takes(1), transport=log, capacity_bytes=200)
    async with probe.app:
        await asyncio.sleep(0.5)
        assert 10 <= sum(message.attempts for message in log.messages) <= 20


@virtual_clock
async def test_bytes_are_freed_however_a_record_leaves():
    log = Log(in_runs=True).put(*(n if n % 7 else b"{" for n in range(300)), key=str)
    options = {"batch_size": 3, "capacity_bytes": 20, "dead_letter": Letters()}
    probe = Probe(fails_on(*range(0, 300, 11)), int, transport=log, **options)
    async with probe.app:
        await log.emptied(within=600)
    assert probe.stats.buffered == 0
    assert all(acked(log))


@virtual_clock
async def test_no_run_starts_while_its_partition_is_in_doubt():
    log = Log(in_runs=True).put(1, 2, 3)
    subscribe, owned = log.subscribe, [True]

    def subscribe_as_owner(context):
        subscription = subscribe(context)
        log.member.owns = lambda partition: bool(owned)
        return subscription

    log.subscribe = subscribe_as_owner
    probe = Probe(lambda batch, context: batch == [1] and owned.clear(), transport=log)
    async with probe.app:
        await asyncio.sleep(60)
        assert (probe.calls, acked(log)) == ([[1]], [True, False, False])
        owned.append(True)
        await log.emptied(within=2)
    assert probe.calls == [[1], [2], [3]]


@virtual_clock
async def test_an_ack_that_comes_too_late_is_reported_by_the_records_ids(caplog):
    async def items(batch: Sequence[int], context: BatchContext):
        await asyncio.sleep(10)

    log, app = Log(in_runs=True).put(1, 2, 3), App()
    app.add(channel(items), transport=log, batch_size=2)
    async with app:
        await asyncio.sleep(1)
        await log.member.revoke("p0", 1)
        await asyncio.sleep(20)
    assert "could not acknowledge 2 message(s) (ids 'm0', 'm1')" in caplog.text
    assert acked(log) == [False] * 3


@virtual_clock
async def test_an_ack_that_raises_blocks_no_key():
    def refuse(receipt):
        raise TransportError("not now")

    log = Log(in_runs=True)
    probe = Probe(transport=log, batch_size=2)
    async with probe.app:
        log.member.ack_run = refuse
        await log.put(*range(10), key="k").emptied()
    assert probe.handled == list(range(10))


def run_of(count, bodies):
    tracker = CommitTracker(capacity=100, batch_size=1)
    tracker.assign("p")
    receipt = tracker.track_fitting("p", range(count), [1] * count, [None] * count, 100)
    return Run(receipt, bodies, [None] * count, to_delivery)


@pytest.mark.parametrize("bodies", [[b"1"], [b"1"] * 3])
def test_a_run_whose_lists_do_not_fit_its_receipt_is_refused(bodies):
    with pytest.raises(ValueError, match=f"a run of 2 .* a list of {len(bodies)}"):
        run_of(2, bodies)


@pytest.mark.parametrize(("start", "stop"), [(0, 4), (1, 1), (-1, 2)])
def test_a_part_cannot_reach_outside_its_run(start, stop):
    with pytest.raises(ValueError, match=f"no part from {start} to {stop}"):
        run_of(10, [b"1"] * 10).part(2, 5).part(start, stop)


def test_two_threads_that_ask_for_a_batchs_entries_get_the_same():
    def make_entry(item, number, key):
        if threading.current_thread() is not other:
            other.start()
            other.join()
        return in_process_entry(item, number, key)

    batch, theirs = Batch(None, ["item"], 0, make_entry), []
    other = threading.Thread(target=lambda: theirs.append(batch.entries))
    assert batch.entries is theirs[0]


def to_delivery(receipt, body, key):
    return Delivery(body, "", key=key, receipt=receipt, partition=receipt.partition)


def described(entries):
    return [(each.item, each.number, each.exclusive_key, each.order_key) for each in entries]


@pytest.mark.parametrize("seed", range(60))
def test_a_buffer_of_runs_gives_the_batches_that_a_buffer_of_entries_would(seed):
    pick, tracker = random.Random(seed), CommitTracker(capacity=10**6, batch_size=1)
    tracker.assign("p")
    settings = pick.randint(1, 6), pick.choice([0, 3])
    plain, in_runs, running = KeyedBuffer(*settings), RunBuffer(*settings), []
    all_keys = [None, "", *map(str, range(pick.choice([1, 5, 500])))]

    def entries_of(items, keys):
        keys = [("p",) if key is None else key for key in keys]
        return [Entry(item, None, key, key) for item, key in zip(items, keys, strict=True)]

    for time in range(150):
        step = pick.choice(["run"] * 4 + ["take", "release"] * 6 + ["entries", "remove", "flush"])
        keys = pick.choices(all_keys, k=pick.randint(1, 8))
        items = [(time, n) for n in range(len(keys))]
        if step in ("run", "entries"):
            plain.add_all(entries_of(items, keys), time)
        if step == "run":
            receipt = tracker.track_fitting("p", items, [1] * len(items), items, 100)
            in_runs.add_run(Run(receipt, items, keys, to_delivery), items, time)
        elif step == "entries":
            in_runs.add_all(entries_of(items, keys), time)
        elif step == "take":
            assert in_runs.due_at() == plain.due_at()
            if expected := plain.take(None, time):
                batch = in_runs.take(None, time)
                assert described(batch.entries) == described(expected.entries)
                assert batch.first_number == expected.first_number
                assert [body for run in batch.runs for body in run.bodies] in ([], batch.items)
                running.append((expected.keys, batch.keys))
        elif step == "release" and running:
            for buffer, busy in zip(
                (plain, in_runs), running.pop(time % len(running)), strict=True
            ):
                buffer.release(busy)
        elif step == "remove":
            removed = [each.remove(lambda entry: entry.item[1] == 2) for each in (plain, in_runs)]
            assert described(removed[1]) == described(removed[0])
        elif step == "flush":
            plain.close_oldest()
            in_runs.close_oldest()
        assert (len(in_runs), in_runs.oldest_number()) == (len(plain), plain.oldest_number())
