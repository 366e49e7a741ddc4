import asyncio
import math
import warnings
from collections.abc import Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

import pytest

from headrace import (
    App,
    Base64,
    ConfigurationError,
    DecodeError,
    Gzip,
    HeadraceWarning,
    Idempotency,
    Json,
    Tagged,
    TransportError,
    channel,
    producer_channel,
)
from headrace.inspection import catch_findings, check_online, describe, json_decoder, serving_loop
from headrace.ports import Diagnostic, SendFeatures
from headrace_conformance.clock import virtual_clock
from headrace_memory import MemoryStore


@dataclass
class Order:
    number: int


@dataclass
class Refund:
    order: int


@channel(batch_size=5)
async def orders(batch: Sequence[Order]) -> None: ...


class ReadOnly:
    def __init__(self, error=None, delay=0):
        self.calls, self.error, self.delay = [], error, delay

    @asynccontextmanager
    async def connect(self, role):
        self.calls.append(role)
        await asyncio.sleep(self.delay)
        if self.error is not None:
            raise self.error
        yield None  # so any receive or send would raise
        self.calls.append("closed")

    def subscribe(self, context):
        return self.connect("subscribe")


class Broker(ReadOnly):
    features = SendFeatures()

    def check(self, message): ...

    def open_sender(self):
        return self.connect("open_sender")


def app_of(subject=orders, **wiring):
    app = App()
    app.add(subject, **wiring)
    return app


def test_describes_the_wiring_as_added():
    broker = Broker()

    [info] = describe(app_of(transport=broker, concurrency=3, name="placed")).channels

    assert (info.name, info.batch_size, info.concurrency, info.handled) == ("placed", 5, 3, True)
    assert (info.channel, info.producer, info.consumer) == (orders, broker, broker)
    assert info.handler_module == __name__
    assert info.location.startswith(f"{__file__}:")
    assert broker.calls == []


def test_the_default_host_is_lambda_once_a_handler_is_made():
    app = app_of(transport=Broker())
    assert (describe(app).host, describe(app).lambda_reports_failures) == ("worker", None)

    app.lambda_handler(report_failures=False)

    assert (describe(app).host, describe(app).lambda_reports_failures) == ("lambda", False)
    assert not describe(app).channels[0].handled
    assert describe(app, "worker").channels[0].handled


async def test_gives_every_finding_where_the_start_raises_the_first():
    @channel(flush_interval=math.inf, full_mode="drop_write")
    async def needy(batch: Sequence[Order], refund: Refund) -> None: ...

    app = app_of(needy, transport=Broker())
    findings = describe(app).findings

    assert [each.code for each in findings] == ["HR007", "HR013", "HR009"]
    with pytest.warns(HeadraceWarning), pytest.raises(ConfigurationError) as raised:
        await app.__aenter__()
    assert (raised.value.message, raised.value.location) == (
        findings[2].message,
        findings[2].location,
    )


def test_catches_what_declarations_warn_of_and_raise():
    with pytest.warns(UserWarning, match="unrelated"), catch_findings() as findings:
        warnings.warn("unrelated", stacklevel=1)

        @channel
        async def returning(batch: Sequence[Order]) -> int: ...

        channel(capacity=0)

    assert [(each.code, each.level) for each in findings] == [
        ("HR003", "warning"),
        ("HR004", "error"),
    ]
    assert all(each.location.startswith(f"{__file__}:") for each in findings)
    assert findings[0].message.endswith("through a Writer")


async def test_online_opens_each_transport_once_and_only_to_send():
    broker, dead, read_only = Broker(), Broker(), ReadOnly()
    app = app_of(transport=broker, dead_letter=dead, idempotency=Idempotency(MemoryStore()))
    app.add(channel(orders.__wrapped__, name="other"), consumer=read_only, dead_letter=dead)

    assert await check_online(app) == []
    assert broker.calls == dead.calls == ["open_sender", "closed"]
    assert read_only.calls == ["subscribe", "closed"]


@virtual_clock
async def test_online_reports_all_that_are_missing_or_out_of_reach():
    app = app_of(
        producer=Broker(ConfigurationError("HR019", "no such queue")),
        consumer=Broker(TransportError("connection refused")),
        dead_letter=Broker(delay=math.pi * 100),
    )

    findings = await check_online(app, timeout=2)

    assert {(each.code, each.level) for each in findings} == {("HR019", "error")}
    reasons = ["no such queue", "connection refused", "no answer in 2 s"]
    assert all(reason in each.message for reason, each in zip(reasons, findings, strict=True))


async def test_online_says_what_it_could_not_look_up():
    class WithoutAddress(Broker):
        def diagnose(self, role):
            return [] if role == "event_source" else [Diagnostic("HR014", "needs an address")]

    broker = WithoutAddress()

    [finding] = await check_online(app_of(transport=broker), "lambda")

    assert (finding.code, finding.level, broker.calls) == ("HR019", "warning", [])


@pytest.mark.parametrize("codec", [None, Gzip(), Base64(Gzip())])
def test_the_decoder_takes_plain_json_whatever_the_wire_has(codec):
    decode = json_decoder(describe(app_of(transport=Broker(), codec=codec)).channels[0])

    assert decode(b'{"number": 1}') == Order(1)
    with pytest.raises(DecodeError, match=r"\$\.number"):
        decode(b'{"number": "one"}')


def test_a_tag_picks_the_type_and_is_needed_just_where_there_are_tags():
    events = producer_channel(Order | Refund, name="events")
    codec = Gzip(Tagged({"placed": Order, "refunded": Refund}))
    [tagged] = describe(app_of(events, producer=Broker(), codec=codec)).channels

    assert json_decoder(tagged, "refunded")(b'{"order": 1}') == Refund(1)
    with pytest.raises(ConfigurationError, match=r"one of \['placed', 'refunded'\]"):
        json_decoder(tagged)
    with pytest.raises(ConfigurationError, match="leave the tag out"):
        json_decoder(describe(app_of()).channels[0], "placed")
    with pytest.raises(ConfigurationError, match="HR008"):
        json_decoder(describe(app_of(events, producer=Broker())).channels[0])


def test_the_decoder_is_as_strict_as_the_channels_codec():
    for codec, tag in ((Json(strict=False), None), (Tagged({"a": Order}, strict=False), "a")):
        [info] = describe(app_of(transport=Broker(), codec=Gzip(codec))).channels
        assert json_decoder(info, tag)(b'{"number": 1.0}') == Order(1)
    with pytest.raises(DecodeError, match="strict=False"):
        json_decoder(describe(app_of()).channels[0])(b'{"number": 1.0}')


async def test_an_app_serves_from_the_end_of_its_start_until_its_shutdown():
    seen = []

    async def open_refund():
        seen.append(serving_loop(app))
        yield Refund(1)
        seen.append(serving_loop(app))

    @channel
    async def needy(batch: Sequence[Order], refund: Refund) -> None: ...

    app = app_of(needy)
    app.provide(Refund, open_refund, scope="app")
    async with app:
        seen.append(serving_loop(app))

    assert [*seen, serving_loop(app)] == [None, asyncio.get_running_loop(), None, None]
