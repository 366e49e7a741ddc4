from contextlib import contextmanager

import pytest

from headrace.testing import Write
from headrace_aws import AwsConfig
from headrace_conformance import (
    AppSuite,
    Capability,
    ConsumerSuite,
    EventSourceSuite,
    Harness,
    ProducerSuite,
)
from headrace_kinesis import KinesisStream
from headrace_kinesis.testing import handed_back, lambda_event

from .fakes import THROTTLED, FaultyStore
from .streams import Stream


class KinesisHarness(Harness):
    name = "Kinesis"
    largest_message = 2_000_000
    backlog = 5000
    fast = True
    note = (
        "Two shards on LocalStack, which bounds throughput, with leases in a `MemoryStore`. "
        "Latency to the handler follows `poll_interval`, at its default of 0.5 s."
    )
    capabilities = (
        Capability.CONSUMER
        | Capability.EVENT_SOURCE
        | Capability.PARTIAL_RESPONSE
        | Capability.TEXT
        | Capability.BINARY
        | Capability.EXISTENCE_CHECK
        | Capability.KEY_ORDER
        | Capability.LOG
        | Capability.SEND_FAULTS
        | Capability.OUTAGES
        | Capability.TIMESTAMPS
        | Capability.OFFSETS
        | Capability.PING
        | Capability.BYTE_BOUND
        | Capability.OWNERSHIP
        | Capability.BACKLOG
        | Capability.BROWSING
        | Capability.SEEKING
        | Capability.FOREIGN_MESSAGES
    )

    def __init__(self, client, proxy):
        self._client = client
        self._proxy = proxy
        self._leases = FaultyStore()

    def transport(self, destination):
        return KinesisStream(
            destination.name,
            leases=self._leases,
            group="conformance",
            aws=AwsConfig(endpoint_url=self._proxy.url, fast=self.fast),
            lease_timeout=3,
            poll_interval=0.2,
        )

    def program(self, destination):
        return (
            "from headrace_kinesis import KinesisStream\n"
            "from headrace_memory import MemoryStore\n"
            f"transport = KinesisStream({destination.name!r}, leases=MemoryStore(), group='group')"
        )

    async def create(self, destination):
        Stream(self._client, destination.name).create(shards=2)

    async def delete(self, destination):
        Stream(self._client, destination.name).delete()

    def event(self, destination, messages):
        writes = [Write(message.body, key=message.key or "none") for message in messages]
        return lambda_event(destination.name, writes)

    def handed_back(self, event, response):
        return handed_back(event, response)

    def fail_send(self, position):
        self._proxy.fail_entries("PutRecords", [position], THROTTLED)

    async def send_foreign(self, destination):
        Stream(self._client, destination.name).put(("key", b""))

    @contextmanager
    def outage(self):
        """The leases go too, since it is they that say who owns a shard."""
        self._leases.down = True
        try:
            with self._proxy.refusing():
                yield
        finally:
            self._leases.down = False


class TestKinesis(ProducerSuite, ConsumerSuite, EventSourceSuite, AppSuite):
    @pytest.fixture
    def harness(self, kinesis, proxy):
        return KinesisHarness(kinesis, proxy)


class ThroughBotocore(KinesisHarness):
    name = "Kinesis, fast=False"
    fast = False


class TestKinesisThroughBotocore(ProducerSuite, ConsumerSuite):
    test_measurement = None  # the benchmarks compare the two paths

    @pytest.fixture
    def harness(self, kinesis, proxy):
        return ThroughBotocore(kinesis, proxy)
