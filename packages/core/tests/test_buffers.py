"""The buffers alone, against plain models."""

import math

from hypothesis import given, settings
from hypothesis import strategies as st

from headrace._engine.buffer import PlainBuffer
from headrace._engine.keyed_buffer import KeyedBuffer
from headrace.ports import CommitTracker

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)
operations = st.lists(
    st.tuples(
        st.sampled_from(["put"] * 5 + ["take"] * 3 + ["release", "oldest", "newest", "remove"]),
        st.integers(0, 3),
    ),
    max_size=80,
)


@seeded
@given(st.sampled_from([PlainBuffer, KeyedBuffer]), st.integers(1, 5), operations)
def test_without_busy_keys_a_buffer_is_a_list(kind, batch_size, steps):
    buffer, model = kind(batch_size, 0), []
    for number, (operation, _) in enumerate(steps):
        if operation == "put":
            buffer.put(number, number, 0)
            model.append(number)
        elif operation == "take":
            batch = buffer.take(None, 0)
            assert (batch.items if batch else []) == model[:batch_size]
            del model[:batch_size]
        elif operation == "oldest" and model:
            assert buffer.pop(oldest=True).item == model.pop(0)
        elif operation == "newest" and model:
            assert buffer.pop(oldest=False).item == model.pop()
        assert len(buffer) == len(model)
    assert [entry.item for entry in buffer.clear()] == model


@seeded
@given(
    st.sampled_from([PlainBuffer, KeyedBuffer]),
    st.integers(1, 5),
    st.sampled_from([0, 3, math.inf]),
    st.lists(st.booleans(), max_size=60),
)
def test_a_batch_is_due_when_full_or_its_first_item_has_waited(kind, batch_size, interval, steps):
    buffer, arrivals = kind(batch_size, interval), []
    for now, puts in enumerate(steps):
        if puts:
            buffer.put(now, now, now)
            arrivals.append(now)
            continue
        due = len(arrivals) >= batch_size or bool(arrivals and now >= arrivals[0] + interval)
        assert (buffer.take(None, now) is not None) == due
        del arrivals[: batch_size * due]


@seeded
@given(st.integers(1, 4), operations)
def test_keys_keep_their_order_never_overlap_and_never_idle(batch_size, steps):
    buffer, waiting, running = KeyedBuffer(batch_size, 0), [], []
    for number, (operation, key) in enumerate(steps):
        busy = {each for batch in running for each in batch.keys}
        if operation == "put":
            buffer.put((key, number), key, 0)
            waiting.append((key, number))
        elif operation == "take":
            runnable = [item for item in waiting if item[0] not in busy]
            batch = buffer.take(None, 0)
            taken = batch.items if batch else []
            assert len(taken) == min(batch_size, len(runnable))
            for item in taken:
                assert item == next(each for each in runnable if each[0] == item[0])
                runnable.remove(item)
                waiting.remove(item)
            running += [batch] if batch else []
        elif operation == "release" and running:
            buffer.release(running.pop(key % len(running)).keys)
        elif operation == "oldest" and waiting:
            assert buffer.pop(oldest=True).item == waiting.pop(0)
        elif operation == "newest" and waiting:
            assert buffer.pop(oldest=False).item == waiting.pop()
        elif operation == "remove":
            removed = buffer.remove(lambda entry, key=key: entry.exclusive_key == key)
            assert [entry.item for entry in removed] == [item for item in waiting if item[0] == key]
            waiting = [item for item in waiting if item[0] != key]
        assert len(buffer) == len(waiting)


@seeded
@given(st.permutations(range(12)))
def test_a_commit_is_the_end_of_the_unbroken_run_whatever_the_gaps(order):
    tracker = CommitTracker(capacity=12, batch_size=1)
    tracker.assign("p")
    receipts = [tracker.track("p", position * 7) for position in range(12)]
    settled = set()
    for position in order:
        assert tracker.settle([receipts[position]]) == [None]
        settled.add(position)
        run = next(number for number in range(13) if number not in settled)
        assert tracker.unsaved() == receipts[:run][-1:]
        assert tracker.room("p") == run


def test_a_receipt_from_an_earlier_assignment_settles_nothing():
    tracker = CommitTracker(capacity=10, batch_size=1)
    tracker.assign("p")
    stale = tracker.track("p", 5)
    tracker.assign("p")
    tracker.track("p", 5)
    assert tracker.settle([stale])[0].reason == "partition 'p' was reassigned"
    assert (tracker.unsaved(), tracker.is_settled("p")) == ([], False)
