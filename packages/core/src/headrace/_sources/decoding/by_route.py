"""A router's decoder: it reads a message's tag, and hands the message to that route's decoder."""

from collections.abc import Mapping, Sequence
from typing import Any

from headrace._declare.spec import ChannelSpec
from headrace._engine.counters import Counters
from headrace._engine.entry import Entry
from headrace._errors import DecodeError
from headrace._sources.decoding.decoder import Decoder
from headrace.ports import Delivery, Ordering
from headrace.ports._codec import AnyCodec


class RouteDecoder(Decoder):
    """What no route takes stays with the router's own channel, whose route number is 0."""

    def __init__(
        self,
        specs: Sequence[ChannelSpec],
        codecs: Mapping[str, AnyCodec],
        counters: Counters,
        ordering: Ordering,
        max_deliveries: int | None,
    ) -> None:
        """The first of `specs` is the router's own, and so are the counters."""
        own, *routes = specs
        assert own.router is not None
        super().__init__(codecs[own.name], own.options, ordering, max_deliveries)
        self._place, self._acks_unknown = own.router._place, own.router._acks_unknown
        self._counters = counters
        self._routes = {
            spec.tag: (number, Decoder(codecs[spec.name], spec.options, ordering, max_deliveries))
            for number, spec in enumerate(routes, 1)
        }
        self.waits = any(decoder.waits for _, decoder in self._routes.values())

    def _route_of(self, message: Delivery) -> tuple[int, Decoder] | None:
        try:
            tag = None if message.error else self._place.read(message.body, message.headers)
        except DecodeError:
            return None
        return self._routes.get(tag)

    def entries(self, message: Delivery, ticket: object, items: Any = None) -> list[Entry]:
        if (route := self._route_of(message)) is None:
            return self._unrouted(message, ticket)
        return _numbered(route[0], route[1].entries(message, ticket))

    async def awaited_entries(self, message: Delivery, ticket: object) -> list[Entry]:
        if (route := self._route_of(message)) is None:
            return self._unrouted(message, ticket)
        return _numbered(route[0], await route[1].awaited_entries(message, ticket))

    def ready_entries(self, message: Delivery, ticket: object) -> list[Entry] | None:
        route = self._route_of(message)
        if route is None or (entries := route[1].ready_entries(message, ticket)) is None:
            return None
        return _numbered(route[0], entries)

    def _unrouted(self, message: Delivery, ticket: object) -> list[Entry]:
        if message.error is not None:
            return super().entries(message, ticket)
        try:
            tag = self._place.read(message.body, message.headers)
        except DecodeError as error:
            return [super().undecodable(message, ticket, error)]
        found = f"{self._place} is {'missing' if tag is None else repr(tag[:100])}"
        if tag is None or not self._acks_unknown:
            unknown = DecodeError(f"{found}; the router has routes for {list(self._routes)}")
            return [super().undecodable(message, ticket, unknown)]
        self._counters.dropped += 1
        self._counters.warn_once(f"acknowledges and counts the messages whose {found}")
        return []

    async def vouches(self, witness: Delivery, stuck: Delivery) -> bool:
        """Another route has another codec, so its messages prove nothing."""
        route = self._route_of(witness)
        same = route is not None and route is self._route_of(stuck)
        return route is not None and same and await route[1].vouches(witness, stuck)

    def undecodable(self, message: Delivery, ticket: object, error: Exception) -> Entry:
        entry = super().undecodable(message, ticket, error)
        entry.route, _ = self._route_of(message) or (0, None)
        return entry


def _numbered(route: int, entries: list[Entry]) -> list[Entry]:
    for entry in entries:
        entry.route = route
    return entries
