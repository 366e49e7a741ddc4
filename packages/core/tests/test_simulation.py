import asyncio
import re
from collections import deque
from itertools import count, islice

import pytest
from simulator.scenario import Scenario
from simulator.seeds import plan_of, simulate

from headrace._calling.context import CallContext
from headrace._declare import propagation
from headrace._declare.registry import Registry
from headrace._engine import grouped_buffer
from headrace._engine.batch import Batch, Slot
from headrace._engine.deferred import Deferred
from headrace._engine.entry import failed
from headrace._engine.keyed_buffer import KeyedBuffer
from headrace._engine.sized_buffer import SizedBuffer
from headrace._send import queue
from headrace._sources import in_process
from headrace._sources.broker import fetcher
from headrace._sources.broker.awaiting_intake import AwaitingIntake
from headrace._sources.broker.byte_budget import ByteBudget
from headrace._sources.broker.followers import Followers
from headrace._sources.broker.quarantine import Quarantine
from headrace._sources.broker.run_buffer import RunBuffer
from headrace._sources.broker.watchdog import Watchdog
from headrace._sources.decoding import decoder
from headrace._steps import attempt, retry
from headrace._steps.rate.local import LocalLimit
from headrace._steps.rate.shared import SharedLimit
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
                assignment.unsaved, assignment.in_window = receipt, 0
                assignment.window.clear()
        return [None] * len(receipts)

    patch.setattr(CommitTracker, "settle", settle)


def overlook_the_keys_of_runs(patch):
    patch.setattr(RunBuffer, "_runs_are_next", lambda buffer: not (buffer._next or buffer._unseen))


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


def cut_delays_short(patch):
    add = Deferred.add

    def add_for_half(deferred, batch, groups):
        add(deferred, batch, [(entries, delay / 2) for entries, delay in groups])

    patch.setattr(Deferred, "add", add_for_half)


def ignore_pauses(patch):
    patch.setattr(Slot, "pause", lambda slot, seconds: None)


def reject_whole_batches(patch):
    async def leave_as_it_is(batch, step):
        pass

    patch.setattr(attempt, "narrow_rejection", leave_as_it_is)


def retry_rejections(patch):
    patch.setattr(retry, "faulted", failed)


def ignore_the_retry_predicate(patch):
    patch.setattr(retry, "_predicate_of", lambda on: lambda error: True)


def use_only_the_last_middleware(patch):
    use = Registry.use
    patch.setattr(Registry, "use", lambda it, made, channels: channels and use(it, made, channels))


def take_the_first_tenant(patch):
    patch.setattr(propagation, "shared_by", next)


def forget_the_rates_window(patch):
    patch.setattr(LocalLimit, "_room", lambda limit, now: limit._rate.count)


def keep_a_shared_rate_apart(patch):
    ask, numbers = SharedLimit.ask, {}

    def ask_alone(limit, count, deadline):
        limit._scope = str(numbers.setdefault(limit, len(numbers)))
        return ask(limit, count, deadline)

    patch.setattr(SharedLimit, "ask", ask_alone)


def ask_the_store_twice(patch):
    ask = SharedLimit.ask

    async def ask_twice(limit, count, deadline):
        await ask(limit, count, deadline)
        return await ask(limit, count, deadline)

    patch.setattr(SharedLimit, "ask", ask_twice)


def give_each_route_its_own_keys(patch):
    key_of = grouped_buffer._key_of
    patch.setattr(grouped_buffer, "_key_of", lambda entry: (entry.route, key_of(entry)))


def mix_groups(patch):
    for module in (decoder, in_process):
        patch.setattr(module, "group_of", lambda *arguments: None)


def let_a_key_wait_for_a_timer(patch):
    patch.setattr(grouped_buffer, "_hurry", lambda claim: None)


def ignore_batch_bytes(patch):
    patch.setattr(SizedBuffer, "_gather", KeyedBuffer._gather)


def ignore_a_written_key(patch):
    patch.setattr(decoder, "KEY_HEADER", "another header")


def pass_on_whatever_is_decoded_first(patch):
    advance = AwaitingIntake.advance

    def advance_out_of_order(intake):
        done = {ticket for ticket, each in intake._decodings.items() if each.result}
        intake.waiting = deque(sorted(intake.waiting, key=lambda ticket: ticket not in done))
        advance(intake)

    patch.setattr(AwaitingIntake, "advance", advance_out_of_order)


def failures(seeds):
    for seed in seeds:
        try:
            simulate(seed)
        except AssertionError as error:
            yield "\n".join([str(error), *error.__notes__])


def shows(symptom, seeds):
    return any(
        re.search(rf"(?s)({symptom}).*simulate --seed \d+", each) for each in failures(seeds)
    )


@pytest.mark.parametrize(
    ("plant", "symptom"),
    [
        (ack_a_swallowed_timeout, "acknowledged unhandled|counted, not handled"),
        (free_keys_early, "shares a key"),
        (overlook_the_keys_of_runs, "shares a key|started before"),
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
    assert shows(symptom, range(1000))


@pytest.mark.parametrize(
    ("plant", "features", "symptom"),
    [
        (cut_delays_short, ["steers"], "ran early"),
        (ignore_pauses, ["steers"], "started during a pause"),
        (reject_whole_batches, ["steers"], "were not rejected"),
        (retry_rejections, ["steers"], "yet was retried"),
        (ignore_the_retry_predicate, ["retries_by_predicate"], "yet was retried"),
        (use_only_the_last_middleware, ["middleware"], "the middleware around"),
        (take_the_first_tenant, ["propagates"], "saw the tenant"),
        (forget_the_rates_window, ["rate"], "held more than"),
        (keep_a_shared_rate_apart, ["rate"], "held more than"),
        (ask_the_store_twice, ["rate", "on_a_calm_day"], "store calls for"),
        (give_each_route_its_own_keys, ["router"], "shares a key|started before"),
        (mix_groups, ["groups"], "mixes groups"),
        (let_a_key_wait_for_a_timer, ["groups", "on_a_calm_day"], "though a batch was due"),
        (ignore_batch_bytes, ["measures"], "passes batch_bytes"),
        (ignore_a_written_key, ["written_keys"], "shares a key"),
        (pass_on_whatever_is_decoded_first, ["async_codec"], "started before"),
    ],
)
def test_a_bug_in_a_feature_is_found_by_the_seeds_that_use_it(
    plant, features, symptom, monkeypatch
):
    def uses_them(seed):
        plan = plan_of(seed)
        return isinstance(plan, Scenario) and all(getattr(plan.features, each) for each in features)

    plant(monkeypatch)
    assert shows(symptom, islice(filter(uses_them, count()), 400))
