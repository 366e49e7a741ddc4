"""From an item to a message that a transport can carry."""

import os
from collections.abc import Callable
from typing import Any

from msgspec import structs

from headrace._checks import key_of
from headrace._errors import InvalidMessageError, UnsupportedError
from headrace._send.target import WriteOptions
from headrace.ports import Outgoing, Producer
from headrace.ports._codec import Codec

_NO_OPTIONS = WriteOptions()


def new_token() -> str:
    """Drawn anew each time: a fork, or a clone of a snapshot, would repeat a stored one."""
    return os.urandom(12).hex()


def encode_item(
    item: Any,
    options: WriteOptions | None,
    codec: Codec[Any],
    key: Callable[[Any], str] | None,
    token: str = "",
    from_handler: bool = False,
) -> Outgoing:
    kind = type(item).__name__
    try:
        body, headers = codec.encode(item)
    except InvalidMessageError:
        raise
    except Exception as error:
        reason = f"{kind} cannot be encoded ({type(error).__name__}: {error})"
        raise InvalidMessageError(reason) from error
    options = options or _NO_OPTIONS
    return Outgoing(
        body,
        None if key is None else key_of(key, item),
        options.id,
        {**options.headers, **headers} if options.headers else headers,
        options.delay,
        options.priority,
        token,
        kind,
        from_handler,
    )


def vet(channel: str, producer: Producer, message: Outgoing) -> Outgoing:
    """The message as the transport will get it, or else an error that says why it cannot."""
    features = producer.features
    lacks = None
    if message.body is None and not features.tombstones:
        lacks = "tombstones (None)"
    elif message.id is not None and not features.id:
        lacks = "id="
    elif message.delay is not None and not features.delay:
        lacks = "delay="
    elif message.priority is not None and not features.priority:
        lacks = "priority="
    elif message.headers and features.headers is not True:
        allowed = features.headers or frozenset()
        lacks = next((f"header {name!r}" for name in message.headers if name not in allowed), None)
    if lacks is not None:
        raise UnsupportedError(
            f"channel {channel!r}: {type(producer).__name__} cannot carry {lacks}; "
            "leave it out, or use a transport that can"
        )
    if message.key is None and features.default_key is not None:
        message = structs.replace(message, key=features.default_key)
    producer.check(message)
    return message
