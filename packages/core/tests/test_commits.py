"""How a log's partitions share `capacity_bytes`, and how old their unsettled records are."""

import random

import pytest

from headrace.ports import CommitTracker


def tracker_of(partitions, capacity_bytes=1000):
    tracker = CommitTracker(capacity=10_000, batch_size=1, capacity_bytes=capacity_bytes)
    for partition in partitions:
        tracker.assign(partition)
    return tracker


def fill(tracker, partition, size):
    receipts = []
    while tracker.room(partition):
        receipts.append(tracker.track(partition, len(receipts), size))
    return receipts


def test_a_partition_that_is_alone_has_all_the_bytes():
    assert len(fill(tracker_of("a"), "a", 10)) == 100


def test_stuck_partitions_borrow_up_to_half_between_them_and_the_rest_keep_their_shares():
    tracker = tracker_of("abcdefghij")
    assert [len(fill(tracker, partition, 10)) for partition in "abc"] == [50, 10, 10]
    assert tracker.room_in_bytes("d") == 100


@pytest.mark.parametrize("capacity_bytes", [1, 1000])
def test_one_record_is_allowed_whatever_its_size(capacity_bytes):
    tracker = tracker_of("ab", capacity_bytes)
    assert [len(fill(tracker, partition, 5000)) for partition in "ab"] == [1, 1]


def test_a_record_settled_behind_a_stuck_one_frees_its_bytes_once():
    tracker = tracker_of("a")
    _, *later = fill(tracker, "a", 100)
    tracker.settle(later + later)
    assert tracker.room_in_bytes("a") == 900


@pytest.mark.parametrize("end", ["assign", "unassign"])
def test_the_bytes_of_an_assignment_end_with_it(end):
    tracker = tracker_of("abcd")
    stale = fill(tracker, "a", 100)
    getattr(tracker, end)("a")
    assert tracker.room_in_bytes("b") == 500
    tracker.settle(stale)
    assert tracker.room_in_bytes("b") == 500


def test_a_partition_is_as_old_as_its_first_unsettled_record():
    tracker = tracker_of("a")
    first, second, third = (tracker.track("a", n, written_at=100.0 + n) for n in range(3))
    times = []
    for receipt in (second, first, third):
        tracker.settle([receipt])
        times.append(tracker.unsettled_since("a"))
    assert times == [100, 102, None]


@pytest.mark.parametrize("seed", range(50))
def test_track_fitting_takes_what_a_loop_over_track_would(seed):
    chance = random.Random(seed)
    one_by_one, at_once = (
        CommitTracker(capacity=40, batch_size=1, capacity_bytes=1000) for _ in range(2)
    )
    for tracker in (one_by_one, at_once):
        tracker.assign("a")
        tracker.assign("b")
    for partition in "abab":
        sizes = chance.choices([0, 10, 50, 250], k=chance.randrange(25))
        max_bytes, expected = chance.choice([0, 60, 500, 10_000]), []
        for position, size in enumerate(sizes):
            if not one_by_one.room(partition) or sum(sizes[: position + 1]) > max_bytes:
                break
            expected.append(one_by_one.track(partition, position, size, 7.0))
        places, times = range(len(sizes)), [7.0] * len(sizes)
        fitting = at_once.track_fitting(partition, places, sizes, times, max_bytes)
        receipts = fitting.split() if fitting else []
        assert [each.position for each in receipts] == [each.position for each in expected]
        one_by_one.settle(expected[1::2])
        at_once.settle(receipts[1::2])
        for question in (CommitTracker.room_in_bytes, CommitTracker.unsettled_since):
            assert question(at_once, partition) == question(one_by_one, partition)


@pytest.mark.parametrize("seed", range(50))
def test_parts_of_runs_may_be_settled_in_any_order_and_more_than_once(seed):
    pick, tracker = (
        random.Random(seed),
        CommitTracker(capacity=50, batch_size=1, capacity_bytes=999),
    )
    tracker.assign("a")
    runs, unsettled = [], list(range(30))
    for start, stop in [(0, 1), (1, 13), (13, 30)]:
        places = range(start, stop)  # which serve as sizes and times too
        runs.append((start, tracker.track_fitting("a", places, places, places, 999)))
    while unsettled:
        first, run = pick.choice(runs)
        start, stop = sorted(pick.sample(range(run.count + 1), 2))
        part = run.part(start, stop)
        receipts = pick.choice([[part], part.split()])
        assert tracker.settle(receipts) == [None] * len(receipts)
        unsettled = [n for n in unsettled if n - first not in range(start, stop)]
        head = min(unsettled, default=30)
        assert [each.position for each in tracker.unsaved()] == ([head - 1] if head else [])
        assert tracker.unsettled_since("a") == min(unsettled, default=None)
        assert (tracker.room("a"), tracker.room_in_bytes("a")) == (20 + head, 999 - sum(unsettled))


def test_the_receipt_to_commit_is_the_one_that_track_returned():
    tracker = tracker_of("a")
    tracker.settle([receipt := tracker.track("a", 7)])
    assert tracker.unsaved()[0] is receipt
