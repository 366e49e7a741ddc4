"""From the records of a Lambda event to items, and from verdicts back to records."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from headrace._codecs.json import text_loader
from headrace._declare.options import Options
from headrace._engine.batch import Batch, Slot
from headrace._engine.buffer import Buffer, PlainBuffer
from headrace._engine.entry import Entry
from headrace._engine.key_order import Stops
from headrace._engine.keyed_buffer import KeyedBuffer
from headrace._engine.verdict import POSTPONED
from headrace._log import describe, logger
from headrace._sources.decoding import STRIKES, CodecUnavailable, Decoder, broker_key
from headrace.ports import Delivery, EventRecords, Ordering
from headrace.ports._codec import Codec

_HANDED_BACK = "channel %r: its codec is unavailable (%s), so records are handed back undecoded"


def buffer_of(records: EventRecords, codec: Codec[Any], options: Options) -> Buffer:
    """All the event's items. Each entry's ticket is the number of its record."""
    plain = _RecordBuffer(records, codec, options)
    if plain.items and (options.key is None or options.concurrency == 1):
        return plain
    buffer = KeyedBuffer(options.batch_size, 0)
    buffer.make_entry = plain.make_entry
    buffer.extend(*plain.load(plain.items), 0)
    for entry in plain.decode(range(len(buffer), len(records.deliveries))):
        buffer.add(entry, 0)
    return buffer


class _RecordBuffer(PlainBuffer):
    """Holds plain JSON bodies, and decodes each batch as it is taken, while memory is warm.

    It learns the keys too late to keep them apart, so batches with keys run one at a time.
    """

    def __init__(self, records: EventRecords, codec: Codec[Any], options: Options) -> None:
        def make_entry(item: Any, number: int, key: Hashable) -> Entry:
            return Entry(item, records.deliveries[number], key, ticket=number, number=number)

        super().__init__(options.batch_size, 0)
        self.make_entry = make_entry
        self._records, self._codec, self._key = records, codec, options.key
        self._load: Any = text_loader(codec)
        self._name = options.name
        self._busy = self._outage = False
        if self._load and records.ordering is Ordering.NONE:
            self.items += records.bodies or ()

    def load(self, bodies: list[str]) -> tuple[list[Any], list[str]]:
        """The items and keys of the first bodies, as far as those need no entry."""
        items: list[Any] = []
        with suppress(Exception):  # `decode` meets that record again, and says what is wrong
            items.extend(map(self._load, bodies))
        try:
            # Not `map`, which would take a key function's StopIteration for the end.
            keys = [key(item) for item in items] if (key := self._key) else []
            "".join(keys)  # the quickest check that each is text
        except Exception:
            return [], []
        return items, keys

    def decode(self, numbers: range) -> Iterator[Entry]:
        deliveries, ordering = self._records.deliveries, self._records.ordering
        decoder = Decoder(self._codec, self._key, ordering)
        for number in numbers:
            for entry in self._entries(decoder, deliveries[number], number):
                entry.number, entry.order_key = number, _order_key(entry.message, ordering)
                yield entry

    def _entries(self, decoder: Decoder, message: Delivery, number: int) -> list[Entry]:
        """There is no time to wait for a codec, so an outage hands the rest back, unblamed."""
        deliveries, strikes = self._records.deliveries, 0
        while not self._outage:
            try:
                return decoder.entries(message, number)
            except CodecUnavailable as failure:
                witnesses = _ever_further(number, len(deliveries) - 1)
                strikes += 1
                if not any(decoder.decodes(deliveries[each]) for each in witnesses):
                    self._outage = True
                    logger.warning(_HANDED_BACK, self._name, describe(failure.error))
                elif strikes == STRIKES:
                    return [decoder.undecodable(message, number, failure.error)]
        entry = decoder.stand_in(message, number)
        entry.verdict = POSTPONED
        return [entry]

    def due_at(self) -> float:
        return -math.inf if self.items and not self._busy else math.inf

    def take(self, slot: Slot, now: float) -> Batch | None:
        if self._busy or not self.items or (batch := super().take(slot, now)) is None:
            return None
        first, count = batch.first_number, len(batch.items)
        batch.items, batch.keys = self.load(batch.items)
        if len(batch.items) < count:
            rest = self.decode(range(first + len(batch.items), first + count))
            batch.keep_only([*batch.entries, *rest])
            batch.keys = [entry.exclusive_key for entry in batch.entries] if self._key else None
        self._busy = bool(batch.keys)
        return batch

    def release(self, keys: Iterable[Hashable]) -> None:
        self._busy = False


def _ever_further(start: int, last: int) -> Iterator[int]:
    """A few numbers after `start`, up to `last`, which reach past a run of bad records."""
    step = 1
    while start < last:
        yield (start := min(start + step, last))
        step *= 2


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
