"""From the records of a Lambda event to items, and from verdicts back to records."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

from headrace._codecs.json import text_loader
from headrace._declare.options import Options
from headrace._engine.buffer import Buffer, PlainBuffer
from headrace._engine.entry import Entry
from headrace._engine.key_order import Stops
from headrace._engine.keyed_buffer import KeyedBuffer
from headrace._sources.decoding import Decoder, broker_key
from headrace.ports import Delivery, EventRecords, Ordering
from headrace.ports._codec import Codec


def buffer_of(records: EventRecords, codec: Codec[Any], options: Options) -> Buffer:
    """All the event's items. Each entry's ticket is the number of its record."""
    deliveries = records.deliveries

    def make_entry(item: Any, number: int, key: Hashable) -> Entry:
        return Entry(item, deliveries[number], key, ticket=number, number=number)

    buffer: PlainBuffer | KeyedBuffer
    items, keys = _plain_items(records, codec, options)
    if options.key is None and records.ordering is Ordering.NONE:
        buffer = PlainBuffer(options.batch_size, 0, make_entry)
        buffer.items = items
    else:
        buffer = KeyedBuffer(options.batch_size, 0, make_entry)
        buffer.extend(items, keys, 0)
    if len(items) < len(deliveries):
        decode = Decoder(codec, options.key, records.ordering).entries
        rest = [deliveries[each] for each in range(len(items), len(deliveries))] if items else None
        for number, delivery in enumerate(rest or deliveries, len(items)):
            for entry in decode(delivery, number):
                entry.order_key = _order_key(delivery, records.ordering)
                buffer.add(entry, 0)
    return buffer


def _plain_items(
    records: EventRecords, codec: Codec[Any], options: Options
) -> tuple[list[Any], list[str]]:
    """The items and keys of the first records, as far as those need no entry."""
    items: list[Any] = []
    keys: list[str] = []
    if records.bodies and records.ordering is Ordering.NONE and (load := text_loader(codec)):
        with suppress(Exception):  # the decoder meets that record again, and says what is wrong
            items.extend(map(load, records.bodies))
        if options.key is not None:
            try:
                keys = list(map(options.key, items))
                "".join(keys)  # the quickest check that each is text
            except Exception:
                return [], []
    return items, keys


def _order_key(delivery: Delivery, ordering: Ordering) -> Hashable:
    if ordering is Ordering.LOG:
        # Lambda resumes a partition at its first failure, so nothing after that is worth running.
        return (delivery.partition,)
    return broker_key(delivery) if ordering is Ordering.KEY else None


def unacknowledged(records: EventRecords, entries: Sequence[Entry]) -> list[Delivery]:
    """The records of these unsettled entries, and all the records that those hold back."""
    numbers = dict.fromkeys(entry.ticket for entry in entries)
    if not numbers or records.ordering is Ordering.NONE:
        return [records.deliveries[number] for number in numbers]
    stops, unacked = Stops(), []
    for number, delivery in enumerate(records.deliveries):
        record = Entry(None, delivery, None, _order_key(delivery, records.ordering), number=number)
        if number in numbers or stops.blocks(record):
            stops.add(record)
            unacked.append(delivery)
    return unacked
