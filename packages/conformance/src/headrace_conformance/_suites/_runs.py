"""What a log promises when it hands over its records in runs."""

import asyncio
from collections.abc import Sequence

from headrace.ports import Run, RunReader
from headrace_conformance._harness import Capability
from headrace_conformance._suite import promise
from headrace_conformance._suites._items import message, messages, numbers
from headrace_conformance._suites._ordering import hand_over
from headrace_conformance._suites._reader import Reader
from headrace_conformance._suites._rig import Rig, TransportSuite
from headrace_conformance._suites._waiting import TICK, patiently, until

_RUNS = Capability.CONSUMER | Capability.LOG | Capability.RUNS

_MAX_BYTES = 1000
_GAP = 4  # the record that is left unsettled


def _run_reader(reader: Reader) -> RunReader:
    assert isinstance(reader.subscription, RunReader)
    return reader.subscription


def _count(runs: Sequence[Run]) -> int:
    return sum(run.receipt.count for run in runs)


async def _take_runs(rig: Rig, reader: Reader, count: int, most: int = 5) -> list[Run]:
    runs: list[Run] = []
    async with patiently(rig.harness, lambda: f"{count} records in runs; {_count(runs)} came"):
        while _count(runs) < count:
            came = await _run_reader(reader).receive_runs(most, _MAX_BYTES)
            assert _count(came) <= most
            assert sum(run.receipt.size for run in came) <= _MAX_BYTES
            runs += came
            await asyncio.sleep(0 if came else TICK)
    return runs


class ConsumerRuns(TransportSuite):
    @promise(_RUNS)
    async def test_a_run_says_what_its_deliveries_say(self, rig: Rig) -> None:
        """Runs keep within the limits, and their lists agree with the deliveries made from them.

        Cut every list to `receipt.count`, and give each delivery the receipt that it is made with.
        """
        await rig.send(*(message(n, f"key-é{n % 2}", "x" * (n % 4 * 150)) for n in range(12)))
        runs = await _take_runs(rig, await rig.subscribe(), 12)
        for run in runs:
            made = run.deliveries()
            assert [each.body for each in made] == list(run.bodies)
            assert [each.key for each in made] == list(run.keys)
            assert {each.partition for each in made} == {run.receipt.partition}
            assert [each.receipt.size for each in made] == [len(b or b"") for b in run.bodies]
        arrived = [each for run in runs for each in run.deliveries()]
        for key in (0, 1):
            of_key = [each for each in arrived if each.key == f"key-é{key}"]
            assert numbers(of_key) == list(range(key, 12, 2))

    @promise(_RUNS)
    async def test_a_record_over_the_bound_comes_in_a_run_alone(self, rig: Rig) -> None:
        """A record that is larger than `max_bytes` is still handed over, with no other.

        For a call's first run, give `track_fitting` at least the size of the first record.
        """
        await rig.send(*(message(n, text="x" * _MAX_BYTES) for n in range(3)))
        reader, arrived = _run_reader(await rig.subscribe()), 0
        async with patiently(rig.harness, lambda: f"3 records in runs; {arrived} came"):
            while arrived < 3:
                count = _count(await reader.receive_runs(3, _MAX_BYTES))
                assert count <= 1
                arrived += count
                await asyncio.sleep(0 if count else TICK)

    @promise(_RUNS)
    async def test_the_ack_of_a_run_from_a_lost_partition_is_refused(self, rig: Rig) -> None:
        """`ack_run` returns a Failure for a partition that has moved.

        Return the outcome that `CommitTracker.settle` gives.
        """
        owner, moved = await hand_over(rig)
        assert _run_reader(owner).ack_run(moved[0].receipt) is not None

    @promise(_RUNS)
    async def test_a_delivery_can_be_made_at_any_time(self, rig: Rig) -> None:
        """A record's delivery is the same when it is made again, after later receives and its ack.

        Make it from the arguments of `to_delivery` alone, and never use a run's lists again.
        """
        await rig.send(*messages(4, "key"))
        reader = await rig.subscribe()
        [run] = await _take_runs(rig, reader, 1, most=1)
        [first] = run.deliveries()
        await _take_runs(rig, reader, 3)
        assert _run_reader(reader).ack_run(run.receipt) is None
        [again] = run.deliveries()
        assert (again.id, again.body, again.offset) == (first.id, first.body, first.offset)

    @promise(_RUNS)
    async def test_the_ack_of_a_part_commits_no_more_than_that_part(self, rig: Rig) -> None:
        """What `ack_run` is given is committed, up to the first record that it was not given.

        Pass the receipt to `CommitTracker.settle`, and commit as after `ack`.
        """
        await rig.send(*messages(8, "key"))
        reader = await rig.subscribe()
        runs = await _take_runs(rig, reader, 8, most=8)
        first = 0
        for run in runs:
            gap, count = _GAP - first, run.receipt.count
            for start, stop in (0, min(gap, count)), (max(0, gap + 1), count):
                if start < stop:
                    assert _run_reader(reader).ack_run(run.receipt.part(start, stop)) is None
            first += count
        await reader.close()
        assert (await rig.leftovers(["key"], 0))[:1] == [_GAP]

    @promise(_RUNS)
    async def test_the_ack_of_a_run_makes_room(self, rig: Rig) -> None:
        """A call that waits because the partition has used its share goes on after `ack_run`.

        Wake `receive_runs` there, as `ack` does.
        """
        await rig.send(*messages(2, "key"))
        reader = await rig.subscribe(capacity=1)
        [held] = await _take_runs(rig, reader, 1)
        waiting = asyncio.create_task(_take_runs(rig, reader, 1))
        try:
            await asyncio.sleep(5 * TICK)
            assert not waiting.done()
            assert _run_reader(reader).ack_run(held.receipt) is None
            await until(rig.harness, waiting.done, "the next record")
            assert numbers(waiting.result()[0].deliveries()) == [1]
        finally:
            waiting.cancel()
            await asyncio.gather(waiting, return_exceptions=True)
