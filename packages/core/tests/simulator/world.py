"""The app under test, the brokers around it, and what has become of each item."""

import asyncio
import math
from collections import Counter

from kit.broker import Log, Queue, now

from headrace import App, TransportError
from headrace.ports import Failure
from simulator.bounds import Bounds
from simulator.contexts import Contexts, tenant
from simulator.handler import handle
from simulator.items import name_of, names_among, names_in
from simulator.leases import ExtendTrouble
from simulator.middleware import Middleware
from simulator.order import Order
from simulator.promptness import Promptness
from simulator.rates import Rates
from simulator.steering import Later, Never, NoFault
from simulator.wiring import add_channels


class World:
    def __init__(self, scenario):
        self.scenario = scenario
        self.calm = False
        """No more faults, and every handler behaves."""

        self.stopping = False
        self.violations = []
        self.trace = []
        self.calls = Counter()
        self.succeeded = set()
        self.dropped = []
        self.dead = set()
        self.running = []
        self.written = []
        self.unsent = list(scenario.messages)
        self._checked_acks = set()
        self.extend_trouble = ExtendTrouble(scenario)
        self.downstream = self._faulty(Queue("downstream", fifo=True, latency=scenario.latency))
        self.graveyard = self._graveyard()
        self.source = self._source()
        self.send_burst()
        self.rates, middleware = Rates(self), Middleware(self)
        self.watchers = [
            kind(self) for kind in (Bounds, Order, Promptness, Later, Never, NoFault, Contexts)
        ]
        self.watchers += [self.rates, middleware]
        propagated = [tenant] if scenario.features.propagates else []
        self.app = App(shutdown_timeout=scenario.time_limit, propagate=propagated)
        self.channels = add_channels(self)
        middleware.install(self.app, list(self.channels.values()))

    def expect(self, holds, guarantee):
        # Not an assert: the app would take that for the handler's own failure.
        if not holds:
            self.violations.append(f"at {now():.3f} s: {guarantee}")

    def _source(self):
        scenario = self.scenario
        if scenario.source is None:
            return None
        if scenario.source == "log":
            source = Log(partitions=2, in_runs=scenario.in_runs, latency=scenario.latency)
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
        for key, body, headers in burst:
            self.source.put(body, key=key, headers=headers)

    def _faulty(self, broker):
        async def fault(operation, argument):
            if operation == "extend" and (failures := await self.extend_trouble(argument)):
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

    def open(self, call):
        for watcher in self.watchers:
            watcher.opened(call)

    async def call(self, call, out):
        if not self.scenario.features.middleware:
            self.open(call)
        self.trace.append((round(now(), 6), tuple(call.names)))
        for watcher in self.watchers:
            watcher.started(call)
        self.calls.update(call.names)
        self.running.append(call)
        try:
            await handle(self, call, out)
        except BaseException as error:
            self._end(call, error)
            raise
        self._end(call, None)

    def _end(self, call, error):
        self.running.remove(call)
        if call.context.cancelled if call.context else asyncio.current_task().cancelling():
            return
        if error is None:
            self.succeeded.update(name for name in call.names if name not in call.singled_out)
        for watcher in self.watchers:
            watcher.ended(call, error)

    def start_afresh(self):
        for watcher in self.watchers:
            watcher.started_afresh()

    def _graveyard(self):
        def note_and_store(message):
            self._note_dead(names_in(message.body), message.headers["headrace-error"])
            store(message)

        graveyard = Queue("graveyard", latency=self.scenario.latency)
        store, graveyard.store = graveyard.store, note_and_store
        return self._faulty(graveyard)

    async def bury(self, letters):
        await asyncio.sleep(self.scenario.latency)
        if self.strikes():
            raise OSError("the dead-letter store is down")
        for each in letters:
            names = [name_of(each.item)] if each.item else names_in(each.body)
            self._note_dead(names, repr(each.error))

    def _note_dead(self, names, reason):
        self.dead.update(names)
        for watcher in self.watchers:
            watcher.buried(names, reason)

    def copies_of(self, name):
        messages = self.source.messages if self.source else ()
        return [message for message in messages if name in names_in(message.body)]

    def is_safe(self, item):
        forwarded = not self.scenario.forwards or item in names_among(self.downstream.messages)
        handled = item in self.succeeded and forwarded
        return handled or item in self.dead or item in self.scenario.ignored

    def check_acks(self):
        for message in self.source.messages if hasattr(self, "source") else ():
            if message.acked and message not in self._checked_acks:
                self._checked_acks.add(message)
                for item in names_in(message.body):
                    self.expect(self.is_safe(item), f"{item} was acknowledged unhandled")
