"""What a subscription can tell core: whether Kafka answers, its lag, and what it still owns."""

import asyncio
import time

import pytest
from aiokafka import AIOKafkaConsumer, errors

from headrace import TransportError
from headrace.ports import PartitionOwner, Pingable
from headrace_conformance.clock import virtual_clock
from headrace_conformance.servers import mock_kafka_server
from headrace_kafka._session import Session


def hours_ago(hours):
    return int(time.time() - hours * 3600) * 1000


async def answers(member):
    try:
        await member.subscription.ping()
    except TransportError:
        return False
    return True


@pytest.mark.parametrize("outage", ["refusing", "stalling"])
async def test_a_ping_fails_during_an_outage_and_passes_after_it(faulty, until, outage):
    faulty.create()
    async with faulty.member(timeout=1) as member:
        assert isinstance(member.subscription, Pingable)
        await until(lambda: member.subscription.owns(f"{faulty.name}-0"))
        await until(lambda: answers(member))
        with getattr(faulty.proxy, outage)(), pytest.raises(TransportError) as caught:
            await member.subscription.ping()
        assert caught.value.retryable
        assert f"reach the brokers of Kafka topic '{faulty.name}'" in str(caught.value)
        await until(lambda: answers(member))
        await faulty.write(b"after")
        assert [each.body for each in await member.take(1)] == [b"after"]


async def test_a_lost_coordinator_fails_the_ping_and_holds_back_records(topic, until, monkeypatch):
    topic.create()
    await topic.write(b"a")

    async def unavailable(self, offsets):
        raise errors.GroupCoordinatorNotAvailableError

    monkeypatch.setattr(AIOKafkaConsumer, "commit", unavailable)
    async with topic.member(timeout=1) as member:
        taking = asyncio.create_task(member.take(1))
        await until(lambda: member.errors)
        with pytest.raises(TransportError, match=f"membership of Kafka group '{topic.group}'"):
            await member.subscription.ping()
        assert not taking.done()
        monkeypatch.undo()
        [delivery] = await taking
        assert member.subscription.owns(delivery.partition)


async def test_lag_is_the_age_of_the_oldest_unsettled_record_delivered_or_not(topic, until):
    async def lag_becomes(hours):
        member.lags.clear()
        await until(lambda: member.lags and round(member.lags[-1] / 3600) == hours)

    topic.create(2)
    for hours in (3, 2, 1):
        await topic.write(b"x", timestamp_ms=hours_ago(hours))
    async with topic.member() as member:
        await lag_becomes(3)  # paused from the start
        stuck, later = await member.take(2)
        await member.ack([later])
        await lag_becomes(3)
        await member.ack([stuck])
        await lag_becomes(1)
        await member.ack(await member.take(1))
        await until(lambda: member.lags[-1] == 0)
        await topic.write(b"x", partition=1, timestamp_ms=hours_ago(5))  # paused while idle
        await lag_becomes(5)


async def test_a_silent_member_stops_owning_its_partition_before_another_gets_it(topic):
    with mock_kafka_server() as topic.server:
        topic.create()
        await topic.write(b"x")
        direct = int(topic.server.bootstrap_servers.rpartition(":")[2])
        with topic.server.proxied() as proxy:
            async with topic.member() as silent:
                [held] = await silent.take(1)
                assert isinstance(silent.subscription, PartitionOwner)
                assert silent.subscription.owns(held.partition)
                assert not silent.subscription.owns(f"{topic.name}-1")
                with proxy.stalling():
                    topic.server.advertise(direct)
                    async with topic.member() as other:
                        [again] = await other.take(1)
                        assert again.id == held.id
                        assert other.subscription.owns(held.partition)
                        assert not silent.subscription.owns(held.partition)
                        assert silent.revokes == []  # it has heard nothing


async def test_an_idle_member_keeps_owning_and_a_frozen_one_knows_at_once(topic, until):
    topic.create()
    await topic.write(b"a", b"b")
    async with topic.member() as member:
        handled, held = await member.take(2)
        await member.ack([handled])
        await asyncio.sleep(2.2)  # past the session timeout, with nothing to commit
        await until(lambda: member.subscription.owns(held.partition))
        assert (member.revokes, await topic.committed()) == ([], [1])
        time.sleep(2)  # noqa: ASYNC251 - the freeze
        assert not member.subscription.owns(held.partition)
        await until(lambda: member.subscription.owns(held.partition))


@pytest.mark.parametrize(
    ("session", "rebalance", "heartbeat", "certain_for"),
    [(10, 30, 3, 7), (45, 30, 3, 27), (10, 30, 9, 5)],
)
@virtual_clock
async def test_a_session_is_counted_from_when_the_commit_was_sent(
    session, rebalance, heartbeat, certain_for
):
    counted = Session(
        {
            "session_timeout_ms": session * 1000,
            "rebalance_timeout_ms": rebalance * 1000,
            "heartbeat_interval_ms": heartbeat * 1000,
        }
    )
    assert not counted.is_certain
    await asyncio.sleep(certain_for - 0.01)
    counted.confirm(sent_at=0)
    assert counted.is_certain
    await asyncio.sleep(0.02)
    assert not counted.is_certain
