"""Messages on their way to the buffer. One waits here for room, or for its codec to recover."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable

from headrace._engine.dispatcher import Dispatcher
from headrace._engine.entry import Entry
from headrace._engine.keyed_buffer import KeyedBuffer
from headrace._engine.verdict import AGAIN, HANDLED
from headrace._sources.broker.codec_outage import CodecOutage
from headrace._sources.broker.ticket import Ticket
from headrace._sources.decoding import CodecUnavailable, Decoder
from headrace.ports._unpacked import unpacked_sizes

# A message that is not yet decoded comes after every item that is.
_AFTER_ALL_ITEMS = 2**62


class Intake:
    """Decodes messages in order, and counts the bytes of all that are in hand."""

    def __init__(
        self,
        decoder: Decoder,
        dispatcher: Dispatcher,
        buffer: KeyedBuffer,
        on_empty: Callable[[list[Ticket]], None],
    ) -> None:
        """`on_empty` gets the messages that hold no item."""
        self._decoder = decoder
        self._dispatcher = dispatcher
        self._buffer = buffer
        self._on_empty = on_empty
        self._capacity = dispatcher.options.capacity_bytes
        self._timer: asyncio.TimerHandle | None = None
        self.outage = CodecOutage(decoder, dispatcher.counters)
        self.waiting: deque[Ticket] = deque()
        self.set_aside: list[Ticket] = []
        """The quarantine's messages. Even decoding one might kill the worker."""

        self.raw_bytes = self.decoded_bytes = 0

    @property
    def bytes(self) -> int:
        return self.raw_bytes + self.decoded_bytes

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
        self._dispatcher.wake()

    def _decode(self, unpacked: list[int]) -> None:
        waiting, decode = self.waiting, self._decoder.entries
        room, raw = self._capacity - self.decoded_bytes, 0
        decoded: list[Entry] = []
        while waiting and room > 0:
            ticket = waiting[0]
            try:
                entries = decode(ticket.message, ticket)
            except CodecUnavailable as failure:
                if not (entries := self._wait_or_blame(failure)):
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
        self._buffer.add_all(decoded, self._dispatcher.now())
        self.raw_bytes -= raw
        self.decoded_bytes = self._capacity - room
        if self._timer is None:
            self.outage.end()

    def _wait_or_blame(self, failure: CodecUnavailable) -> list[Entry]:
        ticket = self.waiting[0]
        if (delay := self.outage.next_try(self.waiting, failure.error)) is None:
            return [self._decoder.undecodable(ticket.message, ticket, failure.error)]
        self._timer = self._dispatcher.host.loop.call_later(delay, self._try_again)
        return []

    def _try_again(self) -> None:
        self._timer = None
        if not self.waiting:
            self.outage.end()
        self._dispatcher.changed()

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
        if entry.verdict.fate is not AGAIN or (entries := self._decoder.again(entry)) is None:
            return [entry]
        if not entries:
            entry.verdict = HANDLED
            return [entry]
        entry.ticket.open = len(entries)
        for each in entries:
            each.number = entry.number
        return entries

    def remove(self, unwanted: Callable[[Entry], bool]) -> list[Entry]:
        """Remove what has not started, in order. One entry stands in for an undecoded message."""
        removed = self._dispatcher.remove_deferred(unwanted) + self._buffer.remove(unwanted)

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

    def close(self) -> None:
        self.outage.end()
        if self._timer is not None:
            self._timer.cancel()
