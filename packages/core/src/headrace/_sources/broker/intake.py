"""Messages on their way to the buffer. One waits here for room, or for its codec to recover."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress

from headrace._codecs.waiting import at_once
from headrace._engine.entry import Entry
from headrace._engine.verdict import AGAIN, HANDLED
from headrace._sources.broker.codec_outage import CodecOutage
from headrace._sources.broker.ticket import Ticket
from headrace._sources.decoding.decoder import CodecUnavailable, Decoder, is_outage
from headrace._sources.feed import Feed
from headrace.ports import Delivery
from headrace.ports._unpacked import unpacked_sizes

# A message that is not yet decoded comes after every item that is.
_AFTER_ALL_ITEMS = 2**62


class NotYetDecoded(Exception):
    """The first message's codec is still at work."""


class Intake:
    """Decodes messages in order, and counts the bytes of all that are in hand."""

    def __init__(
        self, decoder: Decoder, feed: Feed, on_empty: Callable[[list[Ticket]], None]
    ) -> None:
        """`on_empty` gets the messages that hold no item."""
        self._decoder = decoder
        self._entries_of: Callable[[Delivery, Ticket], list[Entry]] = decoder.entries
        self._feed = feed
        self._on_empty = on_empty
        self._capacity = feed.options.capacity_bytes
        self._timer: asyncio.TimerHandle | None = None
        self.outage = CodecOutage(decoder, feed.counters)
        self.waiting: deque[Ticket] = deque()
        self.set_aside: list[Ticket] = []
        """The quarantine's messages. Even decoding one might kill the worker."""

        self.raw_bytes = self.decoded_bytes = 0

    @property
    def bytes(self) -> int:
        return self.raw_bytes + self.decoded_bytes

    def is_stuck(self) -> bool:
        """Messages wait for room or for their codec to recover, so more would only pile up."""
        return bool(self.waiting)

    def is_decoding(self) -> bool:
        """More items are about to come, with no poll."""
        return False

    def advance(self) -> None:
        """Decode as many as there is room for."""
        if not self.waiting or self._timer is not None:
            return
        unpacked: list[int] = []
        token = unpacked_sizes.set(unpacked)
        try:
            self._decode(unpacked)
        finally:
            unpacked_sizes.reset(token)
        self._feed.wake()

    def _decode(self, unpacked: list[int]) -> None:
        waiting, decode = self.waiting, self._entries_of
        room, raw = self._capacity - self.decoded_bytes, 0
        decoded = self._decoder.plain_entries(waiting) if self.raw_bytes <= room else []
        if decoded:
            raw = sum([waiting.popleft().size for _ in decoded])
            room -= raw
        while waiting and room > 0:
            ticket = waiting[0]
            try:
                entries = decode(ticket.message, ticket)
            except NotYetDecoded:
                break
            except CodecUnavailable as failure:
                if not (entries := self._after_outage(failure)):
                    break
                unpacked.clear()
            waiting.popleft()
            raw += (size := ticket.size)
            if unpacked:
                ticket.size = size = size + sum(unpacked)
                unpacked.clear()
            if entries:
                room -= size
                decoded += entries
            if len(entries) != 1:
                ticket.open = len(entries)
                if not entries:
                    self._on_empty([ticket])
        self._feed.add(decoded)
        self.raw_bytes -= raw
        self.decoded_bytes = self._capacity - room
        if self._timer is None and (raw or not waiting or room <= 0):
            self.outage.end()

    def _after_outage(self, failure: CodecUnavailable) -> list[Entry]:
        witnessed = at_once(self.outage.is_witnessed(self.waiting, failure.message))
        return self._wait_or_blame(failure, witnessed)

    def _wait_or_blame(self, failure: CodecUnavailable, witnessed: bool) -> list[Entry]:
        ticket = self.waiting[0]
        if (delay := self.outage.next_try(ticket, failure.error, witnessed)) is None:
            return [self._decoder.undecodable(ticket.message, ticket, failure.error)]
        self._timer = self._feed.host.loop.call_later(delay, self._try_again)
        return []

    def _try_again(self) -> None:
        self._timer = None
        if not self.waiting:
            self.outage.end()
        self._feed.changed()

    def put_aside(self, tickets: Iterable[Ticket]) -> None:
        for ticket in tickets:
            ticket.suspect = True
            self.set_aside.append(ticket)

    def let_in(self, ticket: Ticket) -> None:
        """Let a message that was put aside go on to the buffer."""
        self.set_aside.remove(ticket)
        self.waiting.append(ticket)

    def decode_again(self, entry: Entry) -> list[Entry]:
        """A log never delivers a failed record again, so its codec gets another chance here."""
        blamed = entry.verdict.fate is AGAIN and entry.undecodable
        if blamed and is_outage(blamed.__cause__):
            with suppress(CodecUnavailable, NotYetDecoded):
                return self._in_place_of(entry, self._entries_again(entry.message, entry.ticket))
        return [entry]

    def _entries_again(self, message: Delivery, ticket: Ticket) -> list[Entry]:
        return self._decoder.entries(message, ticket)

    def _in_place_of(self, entry: Entry, entries: list[Entry]) -> list[Entry]:
        if not entries:
            entry.verdict = HANDLED
            return [entry]
        entry.ticket.open = len(entries)
        for each in entries:
            each.number = entry.number
            each.alone |= self._feed.options_of(each).shapes_batches  # they skip the buffer
        return entries

    def remove(self, unwanted: Callable[[Entry], bool]) -> list[Entry]:
        """Remove what has not started, in order. One entry stands in for an undecoded message."""
        removed = self._feed.remove(unwanted)

        def sift(tickets: Iterable[Ticket]) -> list[Ticket]:
            kept = []
            for ticket in tickets:
                entry = self._decoder.stand_in(ticket.message, ticket)
                entry.number = _AFTER_ALL_ITEMS + ticket.number
                if unwanted(entry):
                    removed.append(entry)
                    self.raw_bytes -= ticket.size
                    ticket.size = 0
                else:
                    kept.append(ticket)
            return kept

        self.waiting, self.set_aside = deque(sift(self.waiting)), sift(self.set_aside)
        return removed

    async def close(self) -> None:
        self.outage.end()
        if self._timer is not None:
            self._timer.cancel()
