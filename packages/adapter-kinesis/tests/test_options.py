import math

import pytest

from headrace import ConfigurationError, InvalidMessageError, TransportError
from headrace.ports import Outgoing
from headrace_aws import AwsConfig
from headrace_kinesis import KinesisStream
from headrace_memory import MemoryStore

from .fakes import FakeKinesis


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("name_or_arn", ""),
        ("name_or_arn", "two words"),
        ("name_or_arn", "arn:aws:sqs:us-east-1:000000000000:orders"),
        ("leases", "a-table"),
        ("group", ""),
        ("start", "TRIM_HORIZON"),
        ("lease_timeout", 0),
        ("lease_timeout", math.nan),
        ("poll_interval", 0.1),
        ("poll_interval", "1"),
    ],
)
def test_a_bad_option_is_named(option, value):
    with pytest.raises(ConfigurationError, match=f"HR006: KinesisStream got {option}=.*; pass "):
        KinesisStream(**{"name_or_arn": "orders", option: value})


def test_only_a_worker_needs_leases_and_a_group():
    stream = KinesisStream("orders")
    assert [*stream.diagnose("producer"), *stream.diagnose("event_source")] == []
    leases, group = stream.diagnose("consumer")
    assert leases.code == group.code == "HR014"
    assert "leases=" in leases.message
    assert "group=" in group.message
    assert not [*KinesisStream("orders", leases=MemoryStore(), group="g").diagnose("consumer")]


def test_a_consumer_is_its_stream_its_group_and_the_store_of_its_leases():
    store = MemoryStore()
    arn = "arn:aws:kinesis:eu-west-1:111111111111:stream/orders"

    def identity(name="orders", role="consumer", leases=store, group="billing", **aws):
        return KinesisStream(name, leases=leases, group=group, aws=AwsConfig(**aws)).identify(role)

    different = [
        identity(),
        identity("refunds"),
        identity(group="audit"),
        identity(leases=MemoryStore()),
        identity(region="eu-west-2"),
        identity(profile="other"),
        identity(endpoint_url="http://127.0.0.1:1"),
        identity(arn),
        identity(arn.replace("1111", "2222")),
    ]
    assert len(set(different)) == len(different)
    assert identity(timeout=1, session_token="fresh") == identity()
    assert identity(arn, region="us-east-1", profile="other") == identity(arn)
    assert identity(role="producer", group="audit", leases=None) == identity(role="producer")


@pytest.mark.parametrize("key", ["", "k" * 257, "\ud800"], ids=["empty", "long", "not Unicode"])
def test_a_key_that_kinesis_would_refuse_is_refused_first(key):
    with pytest.raises(InvalidMessageError, match="partition key"):
        KinesisStream("orders").check(Outgoing(b"x", key))


async def test_a_key_is_limited_in_characters_and_counted_in_bytes():
    stream, message = KinesisStream("orders", aws=FakeKinesis()), Outgoing(b"12", "水" * 256)
    stream.check(message)
    async with stream.open_sender() as sender:
        assert sender.size_of(message) == 2 + 3 * 256


@pytest.mark.parametrize(("summary", "mebibytes"), [({}, 1), ({"MaxRecordSizeInKiB": 4096}, 4)])
async def test_the_largest_record_is_the_streams_own(summary, mebibytes):
    kinesis = FakeKinesis()
    kinesis.summary.update(summary)
    async with KinesisStream("orders", aws=kinesis).open_sender() as sender:
        assert sender.limits.max_message_bytes == mebibytes * 2**20


async def test_a_reply_for_too_few_records_accepts_none():
    kinesis = FakeKinesis()
    kinesis.faults["PutRecords"] = [{"Records": [{}]}]
    async with KinesisStream("orders", aws=kinesis).open_sender() as sender:
        with pytest.raises(TransportError, match="answered for 1 of 2 records"):
            await sender.send([Outgoing(b"a"), Outgoing(b"b")])
