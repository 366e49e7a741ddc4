"""Opening and closing aiokafka's consumers and producers, and classifying their errors."""

import asyncio
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from aiokafka import AIOKafkaClient, errors

from headrace import ConfigurationError, TransportError
from headrace_kafka._settings import Settings

# A goodbye only spares the group a session timeout, so it is not worth a long wait.
_GOODBYE_TIMEOUT = 3.0
_CANCEL_INTERVAL = 0.1

_TRANSIENT = (
    OSError,  # timeouts too
    errors.CoordinatorLoadInProgressError,
    errors.NotLeaderForPartitionError,
    # A new producer, which follows any failed write, cures these.
    errors.OutOfOrderSequenceNumber,
    errors.ProducerFenced,
    errors.UnknownProducerId,
)
_REMEDIES = {
    TimeoutError: "the brokers did not answer in time",
    errors.GroupAuthorizationFailedError: "grant READ on the group",
    errors.KafkaConnectionError: "check bootstrap_servers and the TLS and SASL settings",
    errors.MessageSizeTooLargeError: "shrink the item, or raise the topic's max.message.bytes",
    errors.RecordTooLargeError: "raise max_partition_fetch_bytes in consumer_options",
    errors.TopicAuthorizationFailedError: "grant READ or WRITE on the topic",
    # What aiokafka makes of INVALID_RECORD, among others.
    errors.UnknownError: "see the broker's log (a compacted topic refuses a record with no key)",
    errors.UnsupportedCodecError: "install aiokafka[lz4,snappy,zstd]",
}


def classify(action: str, error: BaseException) -> TransportError:
    """The error to raise when `action`, such as "write to Kafka topic 'x'", failed."""
    reason = str(error) or type(error).__name__
    if isinstance(error, errors.CommitFailedError):  # its own advice does not apply here
        reason = "the group is rebalancing, or has gone on without this worker"
    if remedy := _REMEDIES.get(type(error)):
        reason += f"; {remedy}"
    # aiokafka raises its bare base class where no broker answered.
    retryable = (
        isinstance(error, _TRANSIENT)
        or type(error) is errors.KafkaError
        or getattr(error, "retriable", False)
    )
    failure = TransportError(f"could not {action}: {reason}", retryable=retryable)
    failure.__cause__ = error
    return failure


async def connect(
    kind: Callable[..., Any], options: Mapping[str, Any], settings: Settings
) -> tuple[Any, int]:
    """Start a consumer or a producer. Return it, and how many partitions the topic has."""
    topic = settings.topic
    client = None
    try:
        client = kind(**options)
        async with asyncio.timeout(settings.timeout):
            await client.start()
            # Asking about one topic would create it, on a broker with the default settings.
            cluster = await _connections(client).fetch_all_metadata()
        if topic not in cluster.topics():
            raise ConfigurationError(
                "HR019",
                f"Kafka topic {topic!r} does not exist at {settings.bootstrap_servers}, or this "
                "client may not describe it; create it, or correct the name or the ACLs",
            )
    except BaseException as error:
        if client is not None:
            await disconnect(client, wait=False)
        if isinstance(error, ConfigurationError) or not isinstance(error, Exception):
            raise
        if client is None:
            message = f"Kafka topic {topic!r}: aiokafka refused the options: {error}"
            raise ConfigurationError("HR006", message) from error
        raise classify(f"connect to Kafka for topic {topic!r}", error) from error
    return client, len(cluster.partitions_for_topic(topic))


async def disconnect(client: Any, *, wait: bool) -> None:
    """Stop a consumer or a producer. Unless told to `wait`, or if cancelled, skip the goodbyes.

    aiokafka's `stop` may wait for a broker for ever, and if cancelled leaves its tasks running:
    a producer would go on sending. It has no abort, so the tasks are found by their owners.
    """
    stopping = asyncio.create_task(client.stop())
    try:
        await asyncio.wait([stopping], timeout=_GOODBYE_TIMEOUT if wait else 0)
    finally:
        await cancel([stopping])
        while tasks := _tasks_of(client):
            await cancel(tasks)
        closing = asyncio.create_task(_connections(client).close())
        await asyncio.wait([closing], timeout=_CANCEL_INTERVAL)
        await cancel([closing])


async def cancel(tasks: Collection[asyncio.Task[Any]]) -> None:
    """End tasks, however they end. Some of aiokafka's need telling twice."""
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=_CANCEL_INTERVAL)
    for task in tasks:
        if not task.cancelled():
            task.exception()


def _connections(client: Any) -> Any:
    return next(part for part in vars(client).values() if isinstance(part, AIOKafkaClient))


def _tasks_of(client: Any) -> list[asyncio.Task[Any]]:
    parts = {
        id(part) for part in vars(client).values() if type(part).__module__.startswith("aiokafka.")
    }
    return [
        task
        for task in asyncio.all_tasks()
        if inspect.iscoroutine(coroutine := task.get_coro())
        and id(inspect.getcoroutinelocals(coroutine).get("self")) in parts
    ]
