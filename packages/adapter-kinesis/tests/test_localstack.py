"""The adapter's own calls, against LocalStack."""

import asyncio
import time
from email.utils import formatdate

import pytest

from headrace import ConfigurationError, TransportError
from headrace.ports import Outgoing
from headrace_conformance.faults import Reply
from headrace_kinesis import KinesisStream
from headrace_memory import MemoryStore

from .fakes import THROTTLED, Worker, aggregate, bodies, until


@pytest.fixture
def worker_for(aws):
    store = MemoryStore()

    def worker_for(stream, **options):
        options = {"name": stream.name, "lease_timeout": 3, "poll_interval": 0.2, **options}
        return Worker(aws, store, **options)

    return worker_for


async def test_paged_shard_lists_expired_iterators_and_throttling_lose_nothing(
    new_stream, proxy, worker_for
):
    stream = new_stream(shards=3)
    stream.put(*[(f"key-{number}", f"{number:02}") for number in range(30)])

    def one_shard_a_page(request, forward):
        token = request.json.get("NextToken")
        assert token is None or request.json == {"NextToken": token}
        reply = forward(request.with_json({"StreamName": stream.name}))
        index = int(token or 0)
        more = {"NextToken": str(index + 1)} if index < 2 else {}
        return reply.with_json({"Shards": [reply.json["Shards"][index]], **more})

    def four_records_a_page(request, forward):
        return forward(request.with_json({**request.json, "Limit": 4}))

    proxy.intercept("ListShards", one_shard_a_page, times=None)
    proxy.intercept("GetRecords", four_records_a_page, times=3)
    proxy.replace("GetRecords", Reply.aws_error("ExpiredIteratorException"), times=3)
    proxy.replace("GetRecords", Reply.aws_error(THROTTLED), times=3)
    async with worker_for(stream) as worker:
        assert sorted(bodies(await worker.take(30))) == [f"{number:02}" for number in range(30)]
    assert len(proxy.requests("GetShardIterator")) == 6
    assert worker.errors == []


async def test_a_paused_worker_reports_its_lag_and_a_ping_follows_an_outage(
    new_stream, proxy, worker_for
):
    stream = new_stream()
    written_at = time.time()
    stream.put(("key", "waiting"))
    async with worker_for(stream) as worker:
        await until(lambda: worker.lag and worker.lag > 1.5)
        assert worker.lag < time.time() - written_at + 1
        with proxy.refusing(), pytest.raises(TransportError, match="ListShards"):
            await worker.subscription.ping()
        await worker.subscription.ping()


@pytest.mark.parametrize("in_parent", [[b"last"], []], ids=["checkpointed", "empty"])
async def test_resharding_a_parent_that_split_while_stopped_is_finished_before_its_children(
    new_stream, worker_for, in_parent
):
    stream = new_stream()
    for body in in_parent:
        stream.put(("key", body))
    async with worker_for(stream) as worker:
        await worker.ack(await worker.take(len(in_parent)))
    stream.split(0)
    stream.put(*[(f"key-{number}", str(number)) for number in range(10)])
    async with worker_for(stream) as worker:
        first = await worker.take(1)
        assert (await worker.store.checkpoint("shardId-000000000000"))["finished"]
        assert sorted(bodies(first + await worker.take(9))) == list("0123456789")


async def test_a_restart_goes_on_from_within_an_aggregate_on_a_stream_given_by_arn(
    new_stream, worker_for
):
    stream = new_stream()
    stream.put(("a", aggregate(("a", b"1"), ("b", b"2"), ("a", b"3"))), ("c", b"4"))
    async with worker_for(stream, name=stream.arn) as worker:
        await worker.ack(await worker.take(2))
    async with worker_for(stream) as worker:
        assert bodies(await worker.take(2)) == ["3", "4"]


async def test_latest_means_the_groups_first_start_even_if_nothing_came_during_it(
    new_stream, worker_for
):
    stream = new_stream()
    stream.put(("key", b"in a shard that closed before"))
    stream.split(0)
    stream.put(("key", b"before"))
    await asyncio.sleep(1.1)  # the start is rounded down to a second
    async with worker_for(stream, start="latest"):
        pass
    stream.put(("key", b"while stopped"))
    async with worker_for(stream, start="latest") as worker:
        assert bodies(await worker.take(1)) == ["while stopped"]


async def test_latest_goes_by_the_services_clock_if_the_local_one_is_wrong(
    new_stream, proxy, worker_for
):
    an_hour_ago = int(time.time()) - 3600

    def with_another_date(request, forward):
        return Reply(headers={"date": formatdate(an_hour_ago)}, body=forward(request).body)

    proxy.intercept("ListShards", with_another_date)
    async with worker_for(new_stream(), start="latest") as worker:
        assert (await worker.store.checkpoint("shardId-000000000000"))["since"] == an_hour_ago


async def test_a_missing_stream_is_named_to_both_roles(aws):
    missing = "HR019: Kinesis stream 'misspelt' does not exist in us-east-1"
    with pytest.raises(ConfigurationError, match=missing):
        await KinesisStream("misspelt", aws=aws).open_sender().__aenter__()
    with pytest.raises(ConfigurationError, match=missing):
        await Worker(aws, MemoryStore(), name="misspelt").__aenter__()


async def test_each_entry_is_read_whatever_the_failed_count_says(new_stream, proxy, aws):
    results = [{"ErrorCode": THROTTLED}, {"SequenceNumber": "1"}, {"ErrorCode": "InternalFailure"}]
    proxy.replace("PutRecords", Reply.of({"FailedRecordCount": 0, "Records": results}))
    async with KinesisStream(new_stream().name, aws=aws).open_sender() as sender:
        outcomes = await sender.send([Outgoing(b"x")] * 3)
    assert [outcome and outcome.retryable for outcome in outcomes] == [True, None, True]
    [request] = proxy.requests("PutRecords")
    assert len({record["PartitionKey"] for record in request.json["Records"]}) == 3
