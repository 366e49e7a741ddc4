"""What the reference transports share: the broker, sending, events and the harness."""

import asyncio
import base64
import json
import math
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import accumulate

from headrace import ConfigurationError, InvocationError, TransportError
from headrace.ports import Delivery, EventRecords, Failure, Outgoing, SendFeatures, SendLimits
from headrace_conformance import Capability, Harness
from headrace_conformance.clock import VirtualClockLoop

TIMEOUT = 20


def now():
    return asyncio.get_running_loop().time()


def weigh(message):
    return len(message.body or b"") + sum(map(len, message.headers.values()))


class Broker:
    def __init__(self):
        self.destinations = {}
        self.down = False
        self.reply_delay = 0
        self.faults = {"send": {}, "ack": {}}
        self.waiters = set()

    def reach(self):
        if self.down:
            raise TransportError("the broker is down")

    def find(self, name):
        self.reach()
        if name not in self.destinations:
            raise ConfigurationError("HR019", f"there is no destination {name!r}")
        return self.destinations[name]

    async def call(self, operation, entries, apply):
        await self.round_trip()
        self.reach()
        faults, self.faults[operation] = self.faults.get(operation, {}), {}
        outcomes = [faults.get(index) or apply(entry) for index, entry in enumerate(entries)]
        self.wake()
        return outcomes

    async def round_trip(self):
        await asyncio.sleep(0.001 + min(self.reply_delay, TIMEOUT))
        if self.reply_delay > TIMEOUT:
            raise TransportError("the broker did not answer")

    def wake(self):
        for waiter in self.waiters:
            waiter.set()


class Sender:
    limits = SendLimits(
        max_messages=10, max_bytes=4096, max_message_bytes=2048, max_per_key=1, max_calls=4
    )

    def __init__(self, broker, destination):
        self.broker = broker
        self.destination = destination

    def size_of(self, message):
        return weigh(message)

    async def send(self, batch):
        if len(batch) > 10 or sum(map(weigh, batch)) > 4096:
            raise TransportError("the call is too large", retryable=False)
        return await self.broker.call("send", batch, self.store)

    def store(self, message):
        if weigh(message) > 2048:
            return Failure("the message is too large")
        return self.destination.append(message)


class Subscription:
    """Subclasses have `fetch`, which gives what can be delivered now."""

    def __init__(self, broker, destination, context):
        self.broker = broker
        self.destination = destination
        self.context = context
        self.interrupts = 0
        self.max_bytes = math.inf

    async def open(self):
        pass

    async def close(self):
        pass

    async def ping(self):
        await self.broker.call("ping", [], None)

    async def receive_within(self, max_messages, max_bytes):
        self.max_bytes = max_bytes
        return await self.receive(max_messages)

    def fitting(self, messages):
        """How many of these, from the first, one receive may return."""
        totals = accumulate(len(each.body or b"") for each in messages)
        return sum(n == 0 or total <= self.max_bytes for n, total in enumerate(totals))

    async def receive(self, max_messages):
        return await self.wait_for(lambda: self.fetch(max_messages))

    async def wait_for(self, fetch):
        interrupts = self.interrupts
        while interrupts == self.interrupts:
            self.broker.reach()
            if deliveries := fetch():
                if self.broker.reply_delay:
                    await asyncio.sleep(self.broker.reply_delay)
                return deliveries
            self.broker.waiters.add(woken := asyncio.Event())
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(0.25):  # leases and delays end unannounced
                        await woken.wait()
            finally:
                self.broker.waiters.discard(woken)
        return []

    def interrupt(self):
        self.interrupts += 1
        self.broker.wake()


class Transport:
    """A producer and an event source."""

    features = SendFeatures()
    sender = Sender
    ordering = None

    def __init__(self, broker, name):
        self.broker = broker
        self.event_name = name

    def check(self, message):
        pass

    @asynccontextmanager
    async def open_sender(self):
        yield self.sender(self.broker, self.broker.find(self.event_name))

    def names_in(self, event):
        match event:
            case {"reference": str(name), "entries": list()}:
                return {name}
        return None

    def read_event(self, event):
        return EventRecords([self.read_entry(each) for each in event["entries"]], self.ordering)

    def read_entry(self, entry):
        position = entry["position"]
        if not isinstance(position, int):
            raise InvocationError("an entry has no position")
        known = {"receipt": position, "key": entry["key"], "partition": entry["partition"]}
        known["timestamp"] = entry["time"] if isinstance(entry["time"], float) else None
        known["offset"] = None if entry["partition"] is None else position
        try:
            body = None if entry["body"] is None else base64.b64decode(entry["body"])
            headers = entry["text"] | {k: base64.b64decode(v) for k, v in entry["bytes"].items()}
        except (TypeError, ValueError) as error:
            return Delivery(b"", str(position), error=error, **known)
        return Delivery(body, entry["id"] or str(position), headers, **known)

    def respond(self, unacked):
        return {"again": [each.receipt for each in unacked]}


class Subscribable(Transport):
    subscription = None

    @asynccontextmanager
    async def subscribe(self, context):
        subscription = self.subscription(self.broker, self.broker.find(self.event_name), context)
        await subscription.open()
        try:
            yield subscription
        finally:
            await subscription.close()

    @asynccontextmanager
    async def open_observer(self):
        async def read():
            return self.backlog(self.broker.find(self.event_name))

        yield read


def to_base64(data):
    return None if data is None else base64.b64encode(data).decode()


class ReferenceHarness(Harness):
    capabilities = (
        Capability.EVENT_SOURCE
        | Capability.EXISTENCE_CHECK
        | Capability.SEND_FAULTS
        | Capability.SEND_REFUSALS
        | Capability.OUTAGES
        | Capability.TIMESTAMPS
    )
    transport_class = None

    def __init__(self, transport_class=None):
        self.broker = Broker()
        self.transport_class = transport_class or self.transport_class

    def new_loop(self):
        return VirtualClockLoop()

    def transport(self, destination):
        return self.transport_class(self.broker, destination.name)

    async def delete(self, destination):
        del self.broker.destinations[destination.name]

    def partition_of(self, key):
        return None

    def event(self, destination, messages):
        entries = [
            {
                "position": position,
                "time": time.time(),
                "id": each.id,
                "key": each.key,
                "partition": self.partition_of(each.key),
                "body": to_base64(each.body),
                "text": {k: v for k, v in each.headers.items() if isinstance(v, str)},
                "bytes": {k: to_base64(v) for k, v in each.headers.items() if isinstance(v, bytes)},
            }
            for position, each in enumerate(messages)
        ]
        return json.loads(json.dumps({"reference": destination.name, "entries": entries}))

    def handed_back(self, event, response):
        return response["again"]

    def fail_send(self, position):
        self.broker.faults["send"][position] = Failure("throttled", retryable=True)

    def refuse_send(self, position):
        self.broker.faults["send"][position] = Failure("forbidden")

    async def send_foreign(self, destination):
        self.broker.destinations[destination.name].append(Outgoing(None, token="foreign"))

    def fail_ack(self, position):
        self.broker.faults["ack"][position] = Failure("throttled", retryable=True)

    @contextmanager
    def slow_replies(self, seconds):
        self.broker.reply_delay = seconds
        try:
            yield
        finally:
            self.broker.reply_delay = 0

    @contextmanager
    def outage(self):
        self.broker.down = True
        self.broker.wake()
        try:
            yield
        finally:
            self.broker.down = False
