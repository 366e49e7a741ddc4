"""Running a whole app in-process, whatever its transports."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from msgspec import structs

from headrace._app import App
from headrace._codecs.json import Json
from headrace._declare.channel import Channel, HandlerChannel
from headrace._declare.policies import DeadLetter
from headrace._declare.spec import ChannelSpec
from headrace._declare.wiring import Wiring
from headrace._errors import DecodeError, InvalidMessageError, SendError, SendFailure
from headrace._hosts.worker import Worker
from headrace._send.messages import encode_item, vet
from headrace._send.target import WriteOptions, WriteTarget
from headrace.ports import Claim, Producer
from headrace.ports._codec import Codec

T = TypeVar("T")


class Local:
    """What `local` gives: the items that would have left the app."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._sent: dict[str, list[Any]] = {}
        self._dead: dict[str, list[DeadLetter[Any]]] = {}

    def sent(self, channel: Channel[T]) -> list[T]:
        """What was written to a channel that has no handler here."""
        return self._sent.get(self._app._registry.spec(channel).name, [])

    def dead_letters(self, channel: Channel[T]) -> list[DeadLetter[T]]:
        """What a channel's dead-letter transport would have got."""
        return self._dead.get(self._app._registry.spec(channel).name, [])

    def _in_process(self, spec: ChannelSpec) -> ChannelSpec:
        if spec.in_process and not (spec.idempotency or isinstance(spec.dead_letter, Producer)):
            return spec
        changes: dict[str, Any] = {"producer": None, "consumer": None}
        if not spec.in_process:
            changes["codec"] = spec.codec or Json()
            changes["options"] = structs.replace(spec.options, full_mode=None)
        if spec.handler is None:
            changes["channel"] = self._recorder(spec)
        if isinstance(spec.dead_letter, Producer):
            letters = self._dead.setdefault(spec.name, [])

            async def keep(batch: Sequence[DeadLetter[Any]]) -> None:
                letters.extend(batch)

            changes["dead_letter"] = keep
        if spec.idempotency is not None:
            changes["idempotency"] = structs.replace(spec.idempotency, store=_Claims())
        return structs.replace(spec, **changes)

    def _recorder(self, spec: ChannelSpec) -> Channel[Any]:
        items = self._sent.setdefault(spec.name, [])

        async def record(batch: list[Any]) -> None:
            items.extend(batch)

        return _Recording(record, spec.channel)


class _Recording(HandlerChannel[Any, ..., Any]):
    """Stands in for a channel that has no handler."""

    def __init__(self, record: Any, original: Channel[Any]) -> None:
        super().__init__(record, {})
        self._item_type = original.item_type
        self._original = original

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._original

    def __hash__(self) -> int:
        return hash(self._original)


@asynccontextmanager
async def local(app: App) -> AsyncIterator[Local]:
    """Run every channel in-process, and drain them all on leaving the block.

    Items for a transport go through the channel's codec, and must pass the transport's own
    checks. `delay` and `priority` have no effect. Idempotency keys are kept in memory.
    """
    registry = app._registry
    outside = Local(app)
    specs = [outside._in_process(spec) for spec in registry.specs.values()]
    wiring = Wiring(specs, registry.providers, "worker", ())
    worker = Worker(app._runtime, wiring, registry.shutdown_timeout)
    await worker.start()
    try:
        for name, spec in registry.specs.items():
            if not spec.in_process:
                app._writer(spec.channel).detach()
                worker.targets[name] = _ThroughCodec(spec, wiring.codecs[name], worker.target(name))
        yield outside
    finally:
        await worker.stop()


class _ThroughCodec:
    def __init__(self, spec: ChannelSpec, codec: Codec[Any], inner: WriteTarget) -> None:
        self._spec = spec
        self._codec = codec
        self._inner = inner

    def _cross(self, item: Any, options: WriteOptions | None) -> list[tuple[Any, WriteOptions]]:
        spec = self._spec
        try:
            message = encode_item(item, options, self._codec, spec.options.key)
            if isinstance(spec.producer, Producer):
                vet(spec.name, spec.producer, message)
            items = self._codec.decode(message.body, message.headers)
        except (InvalidMessageError, DecodeError) as error:
            raise SendError(spec.name, [SendFailure(0, item, error)]) from error
        return [(each, WriteOptions(message.id, message.headers)) for each in items]

    async def write(self, item: Any, options: WriteOptions | None) -> None:
        for arrived in self._cross(item, options):
            if (waiting := self._inner.write(*arrived)) is not None:
                await waiting

    async def write_many(self, items: Iterable[Any], options: WriteOptions | None) -> None:
        failures = []
        for index, item in enumerate(items):
            try:
                await self.write(item, options)
            except SendError as error:
                failures.append(structs.replace(error.failures[0], index=index))
        if failures:
            raise SendError(self._spec.name, failures)

    def try_write(self, item: Any, options: WriteOptions | None) -> bool:
        return all(self._inner.try_write(*arrived) for arrived in self._cross(item, options))

    async def flush(self) -> None:
        await self._inner.flush()


class _Claims:
    """Enough of a claim store for one process, whose claims never outlive their holder."""

    def __init__(self) -> None:
        self._owners: dict[str, str] = {}
        self._done_until: dict[str, float] = {}

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *exc_info: object) -> None:
        pass

    async def claim_keys(
        self, scope: str, keys: Sequence[str], owner: str, lease: float
    ) -> list[Claim]:
        now = asyncio.get_running_loop().time()

        def claim(key: str) -> Claim:
            if self._done_until.get(key, now) > now:
                return Claim.COMPLETED
            return Claim.GRANTED if self._owners.setdefault(key, owner) == owner else Claim.HELD

        return [claim(key) for key in keys]

    async def complete_keys(self, scope: str, keys: Sequence[str], ttl: float) -> None:
        for key in keys:
            self._owners.pop(key, None)
            self._done_until[key] = asyncio.get_running_loop().time() + ttl

    async def release_keys(self, scope: str, keys: Sequence[str], owner: str) -> None:
        for key in keys:
            if self._owners.get(key) == owner:
                del self._owners[key]
