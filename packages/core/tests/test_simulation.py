import asyncio
import re

import pytest
from simulator.seeds import simulate

from headrace._calling.context import CallContext
from headrace._engine.batch import Batch
from headrace._engine.keyed_buffer import KeyedBuffer
from headrace._send import queue
from headrace._sources.broker import fetcher
from headrace._sources.broker.byte_budget import ByteBudget
from headrace._sources.broker.followers import Followers
from headrace._sources.broker.quarantine import Quarantine
from headrace._sources.broker.watchdog import Watchdog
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


def suspect_no_message(patch):
    patch.setattr(Quarantine, "screen", lambda quarantine, tickets: tickets)


def forget_fifo_followers(patch):
    patch.setattr(Followers, "are_expected", lambda followers: False)


def ignore_the_byte_bound(patch):
    patch.setattr(ByteBudget, "fit", lambda budget, count, held, urgent: (count, 2**30))


def overlook_a_hung_batch(patch):
    patch.setattr(Watchdog, "give_back", lambda watchdog: None)


def never_ping(patch):
    patch.setattr(fetcher, "keep_pinging", lambda *arguments: asyncio.sleep(0))


def failures():
    for seed in SEEDS:
        try:
            simulate(seed)
        except AssertionError as error:
            yield "\n".join([str(error), *error.__notes__])


@pytest.mark.parametrize(
    ("plant", "symptom"),
    [
        (ack_a_swallowed_timeout, "acknowledged unhandled|counted, not handled"),
        (free_keys_early, "shares a key"),
        (commit_the_latest_record, "acknowledged unhandled"),
        (overlook_failed_entries, "acknowledged unhandled|reported accepted"),
        (suspect_no_message, "died, and not"),
        (forget_fifo_followers, "died, and not"),
        (ignore_the_byte_bound, "bytes were held"),
        (overlook_a_hung_batch, "stayed behind the hung batch"),
        (never_ping, "and not 'reconnecting'"),
    ],
)
def test_a_planted_bug_is_found_and_its_seed_is_named(plant, symptom, monkeypatch):
    plant(monkeypatch)
    assert any(re.search(rf"(?s)({symptom}).*simulate --seed \d+", each) for each in failures())
