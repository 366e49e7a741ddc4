import pytest
from aiokafka import AIOKafkaProducer

from headrace.ports import ID_HEADER
from headrace_conformance import (
    AppSuite,
    Capability,
    ConsumerSuite,
    EventSourceSuite,
    Harness,
    ProducerSuite,
)
from headrace_conformance.servers import MockKafka
from headrace_kafka import KafkaTopic
from headrace_kafka.testing import handed_back, lambda_event


class AsWritten:
    """A codec for messages that are encoded already."""

    def encode(self, message):
        return message.body, {**message.headers, **({ID_HEADER: message.id} if message.id else {})}


class KafkaHarness(Harness):
    name = "Kafka"
    quiet = 0.3
    largest_message = 2**20
    backlog = 20_000
    note = "Four partitions on librdkafka's mock cluster, which bounds throughput and latency."
    capabilities = (
        Capability.CONSUMER
        | Capability.EVENT_SOURCE
        | Capability.PARTIAL_RESPONSE
        | Capability.TEXT
        | Capability.BINARY
        | Capability.HEADERS
        | Capability.IDS
        | Capability.TOMBSTONES
        | Capability.EXISTENCE_CHECK
        | Capability.KEY_ORDER
        | Capability.LOG
        | Capability.TIMESTAMPS
        | Capability.OFFSETS
        | Capability.PING
        | Capability.BYTE_BOUND
        | Capability.OWNERSHIP
        | Capability.RUNS
        | Capability.BACKLOG
        | Capability.BROWSING
        | Capability.SEEKING
        | Capability.FOREIGN_MESSAGES
    )

    def __init__(self, server, quick_group, proxy=None):
        self.server = server
        self.quick_group = quick_group
        if proxy:
            self.capabilities |= Capability.OUTAGES
            self.outage = proxy.refusing

    def transport(self, destination):
        return KafkaTopic(
            destination.name,
            bootstrap_servers=self.server.bootstrap_servers,
            group=destination.name,
            timeout=3,
            consumer_options=self.quick_group,
        )

    def program(self, destination):
        name, servers = destination.name, self.server.bootstrap_servers
        return (
            "from headrace_kafka import KafkaTopic\n"
            f"transport = KafkaTopic({name!r}, bootstrap_servers={servers!r}, group={name!r})"
        )

    async def create(self, destination):
        self.server.create_topic(destination.name, 4)

    async def send_foreign(self, destination):
        async with AIOKafkaProducer(bootstrap_servers=self.server.bootstrap_servers) as producer:
            await producer.send_and_wait(destination.name, value=None, key=b"")

    def event(self, destination, messages):
        return lambda_event(destination.name, messages, key=lambda m: m.key, codec=AsWritten())

    def handed_back(self, event, response):
        return handed_back(event, response)


class TestKafka(ProducerSuite, ConsumerSuite, EventSourceSuite, AppSuite):
    @pytest.fixture
    def harness(self, kafka, quick_group, measuring):
        if isinstance(kafka, MockKafka) and not measuring:
            with kafka.proxied() as proxy:
                yield KafkaHarness(kafka, quick_group, proxy)
        else:
            yield KafkaHarness(kafka, quick_group)
