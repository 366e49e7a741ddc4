"""Lambda's events from Amazon MSK and self-managed Kafka."""

from base64 import b64decode
from collections.abc import Sequence
from typing import Any

from msgspec import Struct, ValidationError, convert, structs

from headrace import DecodeError, InvocationError
from headrace.ports import Delivery, EventRecords, Ordering
from headrace_kafka._records import decode_key, to_delivery

MSK = "aws:kafka"
SELF_MANAGED = "SelfManagedKafka"


class _Record(Struct):
    """Only the offset is checked here, so that any other fault fails its record alone."""

    offset: int
    timestamp: Any = None
    key: Any = None
    value: Any = None
    headers: Any = None


class _Event(Struct):
    records: dict[str, list[_Record]]


def topics_in(event: Any) -> set[str] | None:
    if not isinstance(event, dict) or event.get("eventSource") not in (MSK, SELF_MANAGED):
        return None
    partitions = event.get("records")
    if not isinstance(partitions, dict):
        return None
    return {partition.rpartition("-")[0] for partition in partitions}


def read(event: Any) -> EventRecords:
    try:
        partitions = convert(event, _Event).records
    except ValidationError as error:
        raise InvocationError(f"a Kafka event has a record with no offset: {error}") from None
    deliveries = [
        _unpack(partition, record)
        for partition, records in partitions.items()
        for record in records
    ]
    return EventRecords(deliveries, Ordering.LOG)


def respond(unacked: Sequence[Delivery]) -> dict[str, Any]:
    return {
        "batchItemFailures": [
            {"itemIdentifier": {"partition": delivery.partition, "offset": delivery.receipt}}
            for delivery in unacked
        ]
    }


def _unpack(partition: str, record: _Record) -> Delivery:
    offset, timestamp = record.offset, record.timestamp
    key = value = None
    try:
        value = _decode(record.value)
        key = decode_key(_decode(record.key))
        headers = [
            (name, bytes(signed & 0xFF for signed in content or ()))
            for header in record.headers or ()
            for name, content in header.items()
        ]
    except (AttributeError, TypeError, ValueError):
        if value is None and record.value is not None:
            value = str(record.value).encode("utf-8", "backslashreplace")  # for its dead letter
        error = DecodeError(
            f"the record at offset {offset} of {partition} is not as Lambda packs one: "
            "its key and value must be base64, and its headers lists of bytes"
        )
        delivery = to_delivery(partition, offset, timestamp, key, value, (), offset)
        return structs.replace(delivery, error=error)
    return to_delivery(partition, offset, timestamp, key, value, headers, offset)


def _decode(text: str | None) -> bytes | None:
    return None if text is None else b64decode(text, validate=True)
