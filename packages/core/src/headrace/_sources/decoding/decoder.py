"""From a delivery to entries. A message that cannot be decoded becomes one bad entry."""

from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from typing import Any

from headrace._checks import key_of
from headrace._codecs.json import Json, text_loader
from headrace._codecs.tags import text_of
from headrace._codecs.waiting import answer_of, decoding_waits
from headrace._declare.grouping import group_of
from headrace._declare.options import Options
from headrace._engine.entry import Entry
from headrace._errors import DecodeError, TransportError
from headrace._sources.deliveries import alone_from
from headrace.ports import KEY_HEADER, Delivery, Ordering
from headrace.ports._codec import AnyCodec

# What a body that cannot be decoded may be, by the marks in it. The outermost come first.
_LOOKALIKES = (
    ((b'"TopicArn"', b'"Message"'), 'an SNS envelope, which unwrap="sns" takes off'),
    (
        (b'"detail-type"', b'"detail"'),
        'an EventBridge envelope, which unwrap="eventbridge" takes off',
    ),
)
_TYPED_LOOKALIKES = (
    ((b'"aws:dynamodb"', b'"Keys"'), "a DynamoDB record, whose item type is Change[T]"),
    ((b'"aws:s3"', b'"Records"'), "an S3 notification, whose item type is S3Event"),
    ((b'"s3:TestEvent"',), "S3's test event, which the item type S3Event passes over"),
)

STRIKES = 5
"""How often a message may raise an outage's error while another decodes, until it is blamed."""

MOST_AT_ONCE = 16
"""How many messages an async codec may be decoding."""


class CodecUnavailable(Exception):
    """The codec failed in a way that says nothing of the message."""

    def __init__(self, error: Exception, message: Delivery) -> None:
        self.error = error
        self.message = message
        """As it was when it failed: with its stored body, if that had been fetched."""


class BodyUnavailable(TransportError):
    """A stored body could not be fetched, for a reason that says nothing of the message."""


def waiting_for(error: Exception) -> str:
    return f"waits for {'a stored body' if isinstance(error, BodyUnavailable) else 'its codec'}: "


def broker_key(message: Delivery) -> Hashable:
    """The key by which an ordered transport keeps a message in order."""
    return partition_key(message.partition) if message.key is None else message.key


def partition_key(partition: str | None) -> Hashable:
    """What a partition's messages that have no key share. A tuple, so that no key can equal it."""
    return (partition,)


class Decoder:
    plain_load: Callable[[Any], Any] | None = None
    """From a log record's body straight to its one item, if nothing else about it matters."""

    def __init__(
        self,
        codec: AnyCodec,
        options: Options,
        ordering: Ordering,
        max_deliveries: int | None = None,
    ) -> None:
        self._decode: Callable[..., Any] = codec.decode
        self._try_decode: Callable[..., Any] | None = getattr(codec, "try_decode", None)
        self._is_json = isinstance(codec, Json)
        self._ordered = ordering is not Ordering.NONE
        self._key = None if self._ordered else options.key
        self._shaped = options if options.shapes_batches else None
        self._alone_from = alone_from(max_deliveries)
        # A subclass has `entries` of its own, which the shortcut would pass by.
        if type(self) is Decoder and ordering is Ordering.LOG and not options.shapes_batches:
            self.plain_load = text_loader(codec)
        self.waits = decoding_waits(codec)
        """If so, use `awaited_entries` in place of `entries`."""

    def waits_for(self, message: Delivery) -> bool:
        """If not, `entries` will do for this message."""
        return self.waits

    def plain_entries(self, tickets: Iterable[Any]) -> list[Entry]:
        """A shortcut for a log's JSON records. It stops before the first that needs `entries`."""
        load, entries = self.plain_load, []
        if load is not None:
            with suppress(Exception):
                for ticket in tickets:
                    message = ticket.message
                    if message.error is not None or message.attempt > 1:
                        break
                    key = message.key or broker_key(message)
                    entries.append(Entry(load(message.body), message, key, key, 0, ticket))
        return entries

    def entries(self, message: Delivery, ticket: object, items: Any = None) -> list[Entry]:
        """Raises only `CodecUnavailable`. `items` is what the codec gave, if it has been called."""
        if (error := message.error) is not None:
            # The adapter's frames may hold the delivery, and no cycle through one is collected.
            error.__traceback__ = error.__context__ = error.__cause__ = None
            return [self.undecodable(message, ticket, error)]
        key = (message.key or broker_key(message)) if self._ordered else None  # spares a call
        try:
            if items is None:
                items = self._decode(message.body, message.headers)
            if key is None and message.headers and KEY_HEADER in message.headers:
                given = text_of(message.headers[KEY_HEADER])
                entries = [
                    Entry(item, message, given, None, position, ticket)
                    for position, item in enumerate(items)
                ]
            elif self._key is not None:
                entries = [
                    Entry(item, message, key_of(self._key, item), None, position, ticket)
                    for position, item in enumerate(items)
                ]
            elif len(items) == 1:
                entries = [Entry(items[0], message, key, key, 0, ticket)]
            else:
                entries = [
                    Entry(item, message, key, key, position, ticket)
                    for position, item in enumerate(items)
                ]
            if self._shaped is not None:
                _label(entries, message, self._shaped)
        except Exception as raised:
            return self._failed(message, ticket, raised)
        if message.attempt >= self._alone_from:
            for entry in entries:
                entry.alone = True
        return entries

    async def awaited_entries(self, message: Delivery, ticket: object) -> list[Entry]:
        """The same for any codec. It never waits for one that does not."""
        if not self.waits or message.error is not None:
            return self.entries(message, ticket)
        try:
            items = list(await answer_of(self._decode(message.body, message.headers)))
        except Exception as raised:
            return self._failed(message, ticket, raised)
        return self.entries(message, ticket, items)

    def ready_entries(self, message: Delivery, ticket: object) -> list[Entry] | None:
        """The same, if a codec that may wait can do without. Otherwise None."""
        if self._try_decode is None or message.error is not None:
            return None
        try:
            items = self._try_decode(message.body, message.headers)
        except Exception as raised:
            return self._failed(message, ticket, raised)
        return None if items is None else self.entries(message, ticket, items)

    def _failed(self, message: Delivery, ticket: object, error: Exception) -> list[Entry]:
        if is_outage(error):
            raise CodecUnavailable(error, message) from None
        return [self.undecodable(message, ticket, error)]

    async def vouches(self, witness: Delivery, stuck: Delivery) -> bool:
        """Whether `witness` shows that the codec which failed on `stuck` is in working order."""
        try:
            await answer_of(self._decode(witness.body, witness.headers))
        except Exception:
            return False
        return witness.error is None

    def stand_in(self, message: Delivery, ticket: object) -> Entry:
        """The entry of a message that gave no item. It never reaches the handler."""
        key = broker_key(message) if self._ordered else None
        return Entry(None, message, key, key, 0, ticket, alone=True)

    def undecodable(self, message: Delivery, ticket: object, error: Exception) -> Entry:
        entry = self.stand_in(message, ticket)
        is_told = error is message.error
        entry.undecodable = error if is_told else _explain(error, message, self._is_json)
        return entry


def _label(entries: list[Entry], message: Delivery, options: Options) -> None:
    """The items of one message share its size."""
    size = -(-len(message.body or b"") // max(1, len(entries)))
    for entry in entries:
        entry.group = group_of(options.batch_by, entry.item, message.headers, message.partition)
        entry.size = size


def is_outage(error: BaseException | None) -> bool:
    if isinstance(error, TransportError):
        return error.retryable
    return isinstance(error, ConnectionError | TimeoutError | MemoryError)


def _explain(error: Exception, message: Delivery, is_json: bool) -> DecodeError:
    reason = str(error) if isinstance(error, DecodeError) else f"{type(error).__name__}: {error}"
    body = message.body or b""
    lookalikes = (*_LOOKALIKES, *(_TYPED_LOOKALIKES if is_json else ()))
    for marks, what in lookalikes:
        if body.startswith(b"{") and all(mark in body for mark in marks):
            reason += f"; it looks like {what}"
            if "unwrap" in what and message.original is not None and message.original[0] != body:
                reason += "; for several envelopes, list them from the outside in"
            break
    if "ExtendedPayloadSize" in message.headers and message.stored is None:
        reason += "; it looks like a pointer to S3, which payloads=S3Payloads(...) follows"
    explained = DecodeError(f"message {message.id!r} cannot be decoded: {reason}")
    if not isinstance(error, DecodeError):
        explained.__cause__ = error
    return explained
