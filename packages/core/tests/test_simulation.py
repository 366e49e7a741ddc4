import pytest
from simulator.seeds import simulate

from headrace._calling.context import CallContext
from headrace._engine.batch import Batch
from headrace._engine.keyed_buffer import KeyedBuffer
from headrace._send import queue
from headrace.ports import CommitTracker

SEEDS = range(400)


@pytest.mark.parametrize("first", SEEDS[::100])
def test_the_guarantees_hold(first):
    for seed in range(first, first + 100):
        simulate(seed)


def test_a_seed_replays_exactly():
    traces = [simulate(seed) for seed in range(30)]
    assert any(traces)
    assert traces == [simulate(seed) for seed in range(30)]


def ack_a_swallowed_timeout(patch):
    patch.setattr(Batch, "cancelled", lambda batch: False)
    patch.setattr(CallContext, "cancelled", property(lambda context: context._batch.timed_out))


def free_keys_early(patch):
    take = KeyedBuffer.take

    def take_and_release(buffer, slot, now):
        batch = take(buffer, slot, now)
        buffer.release(batch.keys if batch else ())
        return batch

    patch.setattr(KeyedBuffer, "take", take_and_release)


def commit_the_latest_record(patch):
    def settle(tracker, receipts):
        for receipt in receipts:
            if assignment := tracker._assignments.get(receipt.partition):
                assignment.unsaved = receipt
                assignment.window.clear()
        return [None] * len(receipts)

    patch.setattr(CommitTracker, "settle", settle)


def overlook_failed_entries(patch):
    send = queue._send

    async def optimistic(sender, parcels):
        outcomes, error = await send(sender, parcels)
        return outcomes if error else [None] * len(parcels), error

    patch.setattr(queue, "_send", optimistic)


@pytest.mark.parametrize(
    ("plant", "symptom"),
    [
        (ack_a_swallowed_timeout, "acknowledged unhandled|counted, not handled"),
        (free_keys_early, "shares a key"),
        (commit_the_latest_record, "acknowledged unhandled"),
        (overlook_failed_entries, "acknowledged unhandled|reported accepted"),
    ],
)
def test_a_planted_bug_is_found_and_its_seed_is_named(plant, symptom, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(AssertionError, match=rf"(?s)({symptom}).*simulate --seed \d+"):
        for seed in SEEDS:
            simulate(seed)
