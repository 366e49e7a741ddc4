"""The app under test, the brokers around it, and the checks that are made as it runs."""

import asyncio
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from kit.broker import Log, Queue, now

from headrace import (
    App,
    BatchContext,
    Idempotency,
    TransportError,
    Writer,
    channel,
    producer_channel,
)
from headrace.ports import Failure
from simulator.claims import FlakyClaims
from simulator.items import Bundles, Job, key_of, name_of, names_among, names_in
from simulator.leases import ExtendTrouble
from simulator.scenario import LARGEST_BUNDLE


class World:
    def __init__(self, scenario):
        self.scenario = scenario
        self.calm = False
        """No more faults, and every handler behaves."""

        self.violations = []
        self.trace = []
        self.calls = Counter()
        self.succeeded = set()
        self.dropped = []
        self.letters = []
        self.running = []
        self.written = []
        self.unsent = list(scenario.messages)
        self._checked_acks = set()
        self._extend_trouble = ExtendTrouble(scenario)
        self.downstream = self._faulty(Queue("downstream", fifo=True, latency=scenario.latency))
        self.graveyard = self._faulty(Queue("graveyard", latency=scenario.latency))
        self.source = self._source()
        self.send_burst()
        self._build_app()

    def expect(self, holds, guarantee):
        # Not an assert: the app would take that for the handler's own failure.
        if not holds:
            self.violations.append(f"at {now():.3f} s: {guarantee}")

    def _source(self):
        scenario = self.scenario
        if scenario.source is None:
            return None
        if scenario.source == "log":
            source = Log(partitions=2, latency=scenario.latency)
        else:
            source = Queue(
                fifo=scenario.ordered,
                lease=scenario.lease,
                max_receipts=scenario.max_receipts,
                max_acks=scenario.max_acks,
                latency=scenario.latency,
            )
        notify = source.notify
        source.notify = lambda: (self.check_acks(), notify())
        return self._faulty(source)

    def send_burst(self):
        size = math.ceil(len(self.scenario.messages) / self.scenario.bursts)
        burst, self.unsent = self.unsent[:size], self.unsent[size:]
        for key, body in burst:
            self.source.put(body, key=key)

    def _faulty(self, broker):
        async def fault(operation, argument):
            if operation == "extend" and (failures := await self._extend_trouble(argument)):
                return failures
            if not self.strikes() or (operation in ("subscribe", "open_sender") and not self.calls):
                return None
            roll = self.scenario.random.random()
            if roll < 0.2:
                await asyncio.sleep(self.scenario.random.uniform(0, 4))
            elif roll < 0.3:
                raise TransportError("broken", retryable=False)
            elif roll < 0.6 or not isinstance(argument, list):
                raise TransportError("disconnected")
            else:
                hit = [n for n in range(len(argument)) if self.scenario.chance(0.5)]
                return dict.fromkeys(hit, Failure("throttled", retryable=True))
            return None

        broker.fault = fault
        return broker

    def strikes(self):
        return not self.calm and self.scenario.chance(self.scenario.fault_rate)

    def _build_app(self):
        scenario = self.scenario

        async def injected(batch: Sequence[object], context: BatchContext, out: Writer[list[str]]):
            await self._call(list(batch), context, out)

        async def direct(batch: list[Job]):
            names = [job.name for job in batch]
            batch.clear()  # the list is the handler's own
            await self._call(names, None, self.app.writer(results))

        results = producer_channel(list[str], name="out", key=lambda item: item[0][0])
        self.channel = channel(direct if scenario.direct else injected, name="items")
        self.app = App(shutdown_timeout=scenario.time_limit)
        self.app.add(results, transport=self.downstream)
        claims = Idempotency(FlakyClaims(self), key=name_of) if scenario.idempotency else None
        targets = {None: None, "function": self._bury, "transport": self.graveyard}
        self.app.add(
            self.channel,
            transport=self.source,
            codec=Bundles(scenario.make_item) if scenario.bundled else None,
            key=key_of if scenario.keyed else None,
            on_drop=lambda item: self.dropped.append(name_of(item)),
            dead_letter=targets[scenario.dead_letter],
            idempotency=claims,
            **scenario.options,
        )

    async def _call(self, batch, context, out):
        self._check_start(batch)
        self.running.append(batch)
        try:
            await self._handle(batch, context, out)
        finally:
            self.running = [other for other in self.running if other is not batch]

    async def _handle(self, batch, context, out):
        scenario = self.scenario
        self.calls.update(batch)
        traits = {
            item: kind
            for item in batch
            for kind, lasts in [scenario.traits.get(item, (None, 0))]
            if self.calls[item] <= lasts and not self.calm
        }
        if (seconds := scenario.random.choice([None, 0, 0.01, 0.3])) is not None:
            await asyncio.sleep(seconds)
        for position, item in enumerate(batch):
            if scenario.forwards == "write":
                await out.write([item])
            elif scenario.forwards == "try_write":
                assert out.try_write([item])
            match traits.get(item):
                case "raises":
                    raise ValueError(item)
                case "rejects":
                    context.messages[position].fail(ValueError(item))
                case "cancels itself":
                    raise asyncio.CancelledError
                case "slow" | "hangs" as kind:
                    await asyncio.sleep(1 if kind == "slow" else 40)
                case "outlasts leases":
                    await asyncio.sleep(scenario.lease * scenario.random.uniform(2, 4))
                case "raises late":  # so that its release races an extend
                    await self._extend_trouble.wait_for_slow_call()
                    raise ValueError(item)
                case "swallows" | "will not stop" as kind:
                    with suppress(asyncio.CancelledError):
                        await asyncio.sleep(40)
                    await asyncio.sleep(0 if kind == "swallows" else 20)
        if not (context.cancelled if context else asyncio.current_task().cancelling()):
            self.succeeded.update(item for item in batch if traits.get(item) != "rejects")

    async def _bury(self, letters):
        await asyncio.sleep(self.scenario.latency)
        if self.strikes():
            raise OSError("the dead-letter store is down")
        for each in letters:
            self.letters += [name_of(each.item)] if each.item else names_in(each.body)

    @property
    def dead(self):
        return {*self.letters, *names_among(self.graveyard.messages)}

    def is_safe(self, item):
        forwarded = not self.scenario.forwards or item in names_among(self.downstream.messages)
        return (item in self.succeeded and forwarded) or item in self.dead

    def check_acks(self):
        for message in self.source.messages if hasattr(self, "source") else ():
            if message.acked and message not in self._checked_acks:
                self._checked_acks.add(message)
                for item in names_in(message.body):
                    self.expect(self.is_safe(item), f"{item} was acknowledged unhandled")

    def _check_start(self, batch):
        scenario, options = self.scenario, self.scenario.options
        self.trace.append((round(now(), 6), tuple(batch)))
        self.expect(0 < len(batch) <= options["batch_size"], f"a batch of {len(batch)}")
        most = 5 if scenario.controls else options["concurrency"]
        chunks = options["parallel"].limit if options["parallel"] else 1
        self.expect(len(self.running) < most * chunks, "too many calls at once")
        if scenario.host in ("process", "worker"):
            # What is deferred has left the buffer, and a log's shares are rounded up.
            bound = options["capacity"] + (most + 2) * options["batch_size"]
            bound *= LARGEST_BUNDLE if scenario.bundled else 1
            buffered = self.app.stats(self.channel).buffered
            self.expect(scenario.sends_its_own or buffered <= bound, f"{buffered} are buffered")
        if scenario.keyed:
            busy = {item[0] for call in self.running for item in call}
            self.expect(busy.isdisjoint(item[0] for item in batch), f"{batch} shares a key")
        for position, item in enumerate(batch):
            self._check_order(item, batch[:position])
            self.expect(scenario.trait(item) != "undecodable", f"{item} reached the handler")
        if isinstance(self.source, Queue) and scenario.host == "worker" and not scenario.fault_rate:
            leased = set(names_among(self.source.in_hand))
            self.expect(leased.issuperset(batch), f"{batch} started without a lease")

    def _check_order(self, item, before_it):
        scenario = self.scenario
        in_arrival_order = scenario.host == "process" and scenario.keeps_arrival_order
        if scenario.ordered:
            earlier = names_among(self.source.messages)
            settled = self.succeeded | self.dead
        elif (
            scenario.host == "process"
            and not scenario.options["parallel"]
            and (scenario.keyed or in_arrival_order)
        ):
            earlier, settled = self.written, {*self.calls, *self.dropped}
        else:
            return
        for other in earlier:
            if other == item:
                break
            if other in settled or other in before_it:
                continue
            if other[0] == item[0] or (in_arrival_order and not self._waits_for_a_retry(other)):
                self.expect(False, f"{item} started before {other} was settled")

    def _waits_for_a_retry(self, item):
        """A retry that the shutdown has no time for is put off, and its key waits with it."""
        scenario = self.scenario
        if not (scenario.keyed and scenario.options["retry"] and scenario.stop_after is not None):
            return False
        failed = set(self.calls) - self.succeeded - self.dead
        return now() > scenario.stop_after and any(each[0] == item[0] for each in failed)
