"""The channels that one source feeds: a single channel, or the routes of a router."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from headrace._declare.options import Options
from headrace._declare.spec import ChannelSpec
from headrace._engine.batch import Batch
from headrace._engine.buffer import Buffer
from headrace._engine.counters import Counters
from headrace._engine.dispatcher import Dispatcher, Source
from headrace._engine.entry import Entry
from headrace._engine.holds import Hold
from headrace._engine.keyed_buffer import KeyedBuffer
from headrace._sources.decoding.decoder import Decoder
from headrace.ports import Ordering
from headrace.ports._bodies import FetchBody
from headrace.ports._codec import AnyCodec

if TYPE_CHECKING:
    from headrace._engine.grouped_buffer import GroupedBuffer


class FeedPlan(Struct, frozen=True):
    """What a host tells a source of its channels."""

    specs: Sequence[ChannelSpec]
    """One channel, or a router's own and then its routes. The first stands for the source."""

    codecs: Mapping[str, AnyCodec]
    counters: Counters
    start: Callable[[ChannelSpec, Source, Buffer], Dispatcher]
    open_bodies: Callable[[], Awaitable[FetchBody]] | None = None
    """Set if the source's messages may hold only a reference to their bodies."""

    def decoder(self, ordering: Ordering, max_deliveries: int | None = None) -> Decoder:
        decoder = self._body_decoder(ordering, max_deliveries)
        if self.open_bodies is None:
            return decoder
        from headrace._sources.decoding.stored import FetchingDecoder

        return FetchingDecoder(decoder, self.open_bodies, self.counters)

    def _body_decoder(self, ordering: Ordering, max_deliveries: int | None) -> Decoder:
        first = self.specs[0]
        if first.router is None:
            return Decoder(self.codecs[first.name], first.options, ordering, max_deliveries)
        from headrace._sources.decoding.by_route import RouteDecoder

        return RouteDecoder(self.specs, self.codecs, self.counters, ordering, max_deliveries)

    def buffers(
        self, keyed: type[KeyedBuffer] = KeyedBuffer
    ) -> "Sequence[KeyedBuffer | GroupedBuffer]":
        """`keyed` is the kind for a single channel whose batches have no special shape."""
        first = self.specs[0]
        if first.router is None and not first.options.shapes_batches:
            return [keyed(first.options.batch_size, first.options.flush_interval)]
        from headrace._engine.grouped_buffer import GroupedBuffer, KeyClaims

        claims = KeyClaims()
        return [GroupedBuffer(spec.options, claims) for spec in self.specs]


class Feed:
    """A dispatcher for each channel, and what a source asks of them all together."""

    def __init__(self, plan: FeedPlan, source: Source, keyed: type[KeyedBuffer]) -> None:
        self.buffers = plan.buffers(keyed)
        pairs = zip(plan.specs, self.buffers, strict=True)
        self.dispatchers = [plan.start(spec, source, buffer) for spec, buffer in pairs]
        first, *routes = self.dispatchers
        self.handlers = routes or [first]
        """Those that have a handler, as a router's own does not."""

        self.options: Options = first.options
        self.counters, self.host, self.now = first.counters, first.host, first.now
        self.watch = first.watch
        for each in routes:
            each.watch = each.holds.watch = self.watch
        self._by_holds = {each.holds: each for each in self.dispatchers}
        self.is_routed = bool(routes)

    def dispatcher_of(self, batch: Batch) -> Dispatcher:
        return self._by_holds[batch.slot.holds]

    def options_of(self, entry: Entry) -> Options:
        return self.dispatchers[entry.route].options

    def add(self, entries: Iterable[Entry]) -> None:
        now = self.now()
        if self.is_routed:
            for entry in entries:
                self.buffers[entry.route].add(entry, now)
        else:
            self.buffers[0].add_all(entries, now)

    def remove(self, unwanted: Callable[[Entry], bool]) -> list[Entry]:
        """Remove entries that are not running, in order."""
        deferred = [entry for each in self.dispatchers for entry in each.remove_deferred(unwanted)]
        return deferred + self.buffers[0].remove(unwanted)  # which does it for all the routes

    def buffered(self) -> int:
        return sum(map(len, self.buffers))

    def running(self) -> list[Batch]:
        slots = (slot for each in self.dispatchers for slot in each.slots)
        return [slot.batch for slot in slots if slot.batch is not None]

    def may_start(self) -> bool:
        return any(each.holds.limit for each in self.handlers)

    def is_slowed(self) -> bool:
        return any(Hold.SLOWED in each.holds.placed for each in self.dispatchers)

    def place(self, hold: Hold) -> None:
        for each in self.dispatchers:
            each.holds.place(hold)

    def lift(self, hold: Hold) -> None:
        for each in self.dispatchers:
            each.holds.lift(hold)

    def wake(self) -> None:
        for each in self.dispatchers:
            each.wake()

    def changed(self) -> None:
        self.dispatchers[0].changed()  # which pokes the source, and that wakes the other routes

    def close(self) -> None:
        for each in self.dispatchers:
            each.close()
