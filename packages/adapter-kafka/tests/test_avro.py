"""Avro, beside confluent-kafka's own serializers."""

import enum
import json
import math
import random
import uuid
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from decimal import Decimal

import msgspec
import pydantic
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import SerializationContext

from headrace import App, ConfigurationError, DecodeError, InvalidMessageError, channel
from headrace.testing import FakeLambdaContext
from headrace_kafka import KafkaTopic
from headrace_kafka.registry import Avro
from headrace_kafka.testing import handed_back, lambda_event

VALUE = SerializationContext("orders", "value")


def record(name, **fields):
    listed = [
        {"name": key, **(kind if isinstance(kind, dict) and "default" in kind else {"type": kind})}
        for key, kind in fields.items()
    ]
    return json.dumps({"type": "record", "name": name, "fields": listed})


ORDER = record("Order", customer="string", total="int")
PAYMENT = record(
    "Payment",
    id={"type": "string", "logicalType": "uuid"},
    at={"type": "long", "logicalType": "timestamp-micros"},
    due={"type": "int", "logicalType": "date"},
    amount={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    method={"type": "enum", "name": "Method", "symbols": ["CARD", "CASH"]},
    receipt="bytes",
    orders=["null", {"type": "array", "items": json.loads(ORDER)}],
    rates={"type": "map", "values": "double"},
)


class Method(enum.Enum):
    CARD = "CARD"
    CASH = "CASH"


@dataclass
class Order:
    customer: str
    total: int


@dataclass
class Payment:
    id: uuid.UUID
    at: datetime
    due: date
    amount: Decimal
    method: Method
    receipt: bytes
    orders: tuple[Order, ...] | None
    rates: dict[str, float]


FIELDS = Payment.__annotations__
PAYMENT_TYPES = [
    Payment,
    msgspec.defstruct("PaymentStruct", FIELDS.items()),
    pydantic.create_model("PaymentModel", **{name: (kind, ...) for name, kind in FIELDS.items()}),
]
PAID = {
    "id": uuid.UUID(int=7),
    "at": datetime(2024, 2, 29, 12, 0, 0, 123456, UTC),
    "due": date(2024, 3, 1),
    "amount": Decimal("19.90"),
    "method": "CARD",
    "receipt": b"\xff\x00",
    "orders": [{"customer": "Zoë", "total": 3}],
    "rates": {"eur": math.inf},
}


class Letters(list):
    async def take(self, letters):
        self.extend(letters)


def serialize(confluent, schema, data, context=VALUE, **settings):
    settings["subject.name.strategy.type"] = "TOPIC"
    return AvroSerializer(confluent, schema, conf=settings)(data, context)


def deserialize(confluent, body):
    return AvroDeserializer(confluent, conf={"subject.name.strategy.type": "TOPIC"})(body, VALUE)


@pytest.mark.parametrize("kind", PAYMENT_TYPES)
async def test_both_directions_agree_with_confluent_kafka(registry, confluent, kind):
    item = kind(**PAID | {"method": Method.CARD, "orders": (Order("Zoë", 3),)})
    codec = Avro(registry, PAYMENT, subject="orders-value").for_type(kind)
    theirs = serialize(confluent, PAYMENT, PAID)
    assert await codec.decode(theirs, {}) == (item,)
    ours, _ = await codec.encode(item)
    assert ours[5:] == theirs[5:]
    assert deserialize(confluent, ours) == PAID


async def test_a_dict_gets_the_values_as_they_are_and_nan_stays_nan(registry, confluent):
    codec = Avro(registry, subject="orders-value").for_type(dict)
    assert await codec.decode(serialize(confluent, PAYMENT, PAID), {}) == (PAID,)
    body, _ = await codec.encode(PAID | {"rates": {"eur": math.nan}})
    assert math.isnan((await codec.decode(body, {}))[0]["rates"]["eur"])


async def test_older_and_newer_versions_reach_one_item_type(registry, confluent):
    @dataclass
    class Current:
        customer: str
        total: float
        tags: list[str] = field(default_factory=list)

    tags = {"type": "array", "items": "string"}
    newer = record("Order", gift="boolean", customer="string", total="double", tags=tags)
    bodies = [
        serialize(confluent, ORDER, {"customer": "a", "total": 1}),
        serialize(confluent, newer, {"gift": True, "customer": "b", "total": 2.5, "tags": ["x"]}),
    ]
    codec = Avro(registry).for_type(Current)
    assert [await codec.decode(body, {}) for body in bodies] == [
        (Current("a", 1.0),),
        (Current("b", 2.5, ["x"]),),
    ]


async def test_a_reader_schema_brings_its_aliases_and_defaults(registry, confluent):
    buyer = {"type": "string", "aliases": ["customer"], "default": ""}
    reader = record("Order", buyer=buyer, total="long", unit={"type": "string", "default": "EUR"})
    body = serialize(confluent, ORDER, {"customer": "a", "total": 1})
    assert await Avro(registry, reader).decode(body, {}) == (
        {"buyer": "a", "total": 1, "unit": "EUR"},
    )
    with pytest.raises(DecodeError, match=r"schema 1 cannot be resolved.*unit"):
        await Avro(registry, record("Order", unit="string")).decode(body, {})


@pytest.mark.parametrize("outer", [record("Cart", order="Order"), '["null", "Order"]'])
async def test_references_are_followed_both_ways(registry, confluent, outer):
    confluent.register_schema("money", Schema(record("Money", cents="long")))
    order = Schema(record("Order", price="Money"), "AVRO", [SchemaReference("Money", "money", 1)])
    confluent.register_schema("shop/order", order)
    schema = Schema(outer, "AVRO", [SchemaReference("Order", "shop/order", 1)])
    data = {"price": {"cents": 5}}
    data = {"order": data} if "Cart" in outer else data
    body = serialize(confluent, schema, data)
    codec = Avro(registry, subject="orders-value")
    assert await codec.decode(body, {}) == (data,)
    assert await codec.encode(data) == (body, {})


async def test_a_schema_id_may_be_in_a_header(registry, confluent):
    context = SerializationContext("orders", "value", headers := {})
    settings = {"schema.id.serializer": header_schema_id_serializer}
    body = serialize(confluent, ORDER, {"customer": "a", "total": 1}, context, **settings)
    assert await Avro(registry).for_type(Order).decode(body, headers) == (Order("a", 1),)


async def test_a_tombstone_needs_an_optional_type(registry):
    optional = Avro(registry).for_type(Order | None)
    assert (await optional.decode(None, {}), await optional.encode(None)) == ((None,), (None, {}))
    with pytest.raises(DecodeError, match=r"tombstone.*T \| None"):
        await Avro(registry).for_type(Order).decode(None, {})


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda body: b"", "does not start with a schema id"),
        (lambda body: b'{"customer": "secret"}', "looks like plain JSON"),
        (lambda body: b"\0\xff\xff\xff\xff" + body[5:], "does not start with a schema id"),
        (lambda body: b"\0\0\0\0\x09" + body[5:], "has no schema 9.*same registry"),
        (lambda body: body[:-3], "does not match the record's bytes"),
        (lambda body: body + b"\0", "leaves 1 of the record's bytes unread"),
    ],
)
async def test_a_bad_record_says_why_and_is_not_quoted(registry, confluent, damage, reason):
    body = serialize(confluent, ORDER, {"customer": "secret", "total": 1})
    with pytest.raises(DecodeError, match=reason) as caught:
        await Avro(registry).for_type(Order).decode(damage(body), {})
    assert "secret" not in f"{caught.value} {caught.value.__cause__}"


async def test_damaged_bytes_are_never_taken_for_an_outage(registry, confluent):
    body, codec = serialize(confluent, PAYMENT, PAID), Avro(registry).for_type(Payment)
    chance, decoded = random.Random(1), 0
    for _ in range(2000):
        at = chance.randrange(5, len(body))
        noise = chance.choice([chance.randbytes(1), b"\xfe" * chance.randrange(10) + b"\x01"])
        with suppress(DecodeError):
            decoded += len(await codec.decode(body[:at] + noise + body[at + 1 :], {}))
    assert 0 < decoded < 2000


@pytest.mark.parametrize(
    ("schema", "item", "reason"),
    [
        (ORDER, Order("secret", 2**31), "`Order.total` is int, or is out of range"),
        (ORDER, {"customer": "secret"}, "`Order.total` is NoneType"),
        (ORDER, {"customer": "secret", "total": 1, "gift": True}, "more fields.*gift"),
        (ORDER, {"customer": "a", "total": 1, "ada@secret": 1}, r"more fields.*\[\.\.\.\]"),
        (ORDER, replace(Order("secret", 1), total="1"), r"`\$.total`"),
        (PAYMENT, PAID | {"amount": Decimal("1.234")}, "does not fit schema 1"),
        (PAYMENT, PAID | {"orders": [{"customer": "a", "total": 1, "gift": 1}]}, "gift"),
    ],
)
async def test_a_write_that_would_lose_something_is_refused(registry, schema, item, reason):
    with pytest.raises(InvalidMessageError, match=reason) as caught:
        await Avro(registry, schema, subject="s").for_type(type(item)).encode(item)
    assert "secret" not in str(caught.value)


async def test_without_registering_only_a_known_schema_is_written(registry, confluent):
    item = Order("a", 1)
    looking = Avro(registry, ORDER, subject="s", register=False).for_type(Order)
    for codec, reason in [
        (looking, "does not have this schema"),
        (Avro(registry, subject="s"), "has no schema"),
        (Avro(registry, ORDER), "pass subject="),
    ]:
        with pytest.raises(InvalidMessageError, match=reason):
            await codec.for_type(Order).encode(item)
    registered = await Avro(registry, ORDER, subject="s").for_type(Order).encode(item)
    assert await looking.encode(item) == registered


async def test_a_schema_file_as_windows_saves_it_is_the_same_schema(registry):
    saved = "\ufeff" + json.dumps(json.loads(ORDER), indent=2).replace("\n", "\r\n")
    codecs = [Avro(registry, each, subject="s") for each in (ORDER, saved, json.loads(ORDER))]
    assert len({(await each.encode({"customer": "a", "total": 1}))[0] for each in codecs}) == 1


@pytest.mark.parametrize(
    ("schema", "reason"), [("order.avsc", "text of its file"), (record("A", b="Nope"), "Nope")]
)
def test_a_wrong_schema_is_refused_at_once(registry, schema, reason):
    with pytest.raises(ConfigurationError, match=f"HR006.*{reason}"):
        Avro(registry, schema)


def test_in_lambda_an_outage_hands_back_and_dead_letters_nothing(server, registry):
    handled, letters = [], Letters()

    @channel(batch_size=10)
    async def orders(batch: list[Order]) -> None:
        handled.extend(batch)

    app = App()
    app.add(orders, consumer=KafkaTopic("orders"), codec=Avro(registry), dead_letter=letters.take)
    handler = app.lambda_handler()
    old, new = (
        lambda_event("orders", [Order("a", n)], codec=Avro(registry, schema, subject="s"))
        for n, schema in enumerate([ORDER, ORDER.replace('"int"', '"long"')])
    )
    assert handed_back(old, handler(old, FakeLambdaContext())) == []
    new["records"]["orders-0"].append(old["records"]["orders-0"][0] | {"offset": 1})
    server.failure = 503, {}
    assert handed_back(new, handler(new, FakeLambdaContext())) == [0, 1]
    server.failure = None
    assert handed_back(new, handler(new, FakeLambdaContext())) == []
    assert ([order.total for order in handled], letters) == ([0, 1, 0], [])


async def test_a_worker_waits_out_an_outage_although_older_records_decode(
    topic, server, registry, confluent, until
):
    handled, letters = [], Letters()

    @channel(batch_size=10)
    async def orders(batch: list[Order]) -> None:
        handled.extend(order.total for order in batch)

    schemas = [ORDER, ORDER.replace('"int"', '"long"'), ORDER]
    first, *later = (
        serialize(confluent, schema, {"customer": "a", "total": n})
        for n, schema in enumerate(schemas)
    )
    topic.create()
    app = App()
    codec = Avro(registry, ORDER.replace('"int"', '"long"'), subject="orders-value")
    app.add(orders, transport=topic.transport(), codec=codec, dead_letter=letters.take)
    async with app:
        await topic.write(first)
        await until(lambda: handled)
        server.failure, server.requests = (503, {}), []
        await topic.write(*later)
        await until(lambda: len(server.requests) > 5)  # core would have blamed it by now
        health = app.health()["orders"]
        assert (health.state, handled, letters) == ("reconnecting", [0], [])
        assert "HTTP 503" in str(health.last_error)
        server.failure = None
        await app.writer(orders).write(Order("a", 3))
        await topic.until_committed(4)
    assert (handled, letters, app.stats(orders).failed) == ([0, 1, 2, 3], [], 0)
    assert deserialize(confluent, (await topic.values())[-1]) == {"customer": "a", "total": 3}


def chain(depth):
    return {"next": chain(depth - 1) if depth > 1 else None}


async def test_a_schema_that_holds_itself_is_read_only_so_deep(registry):
    codec = Avro(registry, record("Link", next=["null", "Link"]), subject="s").for_type(dict)
    body, _ = await codec.encode(chain(100))
    assert await codec.decode(body, {}) == (chain(100),)
    with pytest.raises(InvalidMessageError, match="more than 100 deep"):
        await codec.encode(chain(101))
    with pytest.raises(DecodeError, match="more than 100 deep"):
        await codec.decode(body[:5] + b"\x02" * 100_000 + b"\x00", {})  # fastavro would crash


@pytest.mark.parametrize(
    "items", ["null", json.loads(record("Nothing", no="null")), {"type": "null"}]
)
async def test_a_few_bytes_cannot_stand_for_endless_items(registry, items):
    schema = record("Many", all={"type": "array", "items": items})
    codec = Avro(registry, schema, subject="s").for_type(dict)
    body, _ = await codec.encode({"all": []})
    assert len((await codec.decode(body[:5] + b"\x06\x00", {}))[0]["all"]) == 3
    with pytest.raises(DecodeError, match="over 10,000 empty items"):
        await codec.decode(body[:5] + b"\xfe" * 8 + b"\x01\x00", {})


async def test_every_type_is_read_beside_a_schema_that_holds_itself(registry, confluent):
    fixed = {"type": "fixed", "name": "Code", "size": 3}
    fields = {"paid": json.loads(PAYMENT), "flag": "boolean", "rate": "float", "code": fixed}
    schema = record("Tree", **fields, twigs={"type": "map", "values": "Tree"})
    leaf = {"paid": PAID, "flag": True, "rate": 0.5, "code": b"abc", "twigs": {}}
    tree = leaf | {"twigs": {"left": leaf, "right": leaf}}
    body = serialize(confluent, schema, tree)
    assert await Avro(registry).for_type(dict).decode(body, {}) == (tree,)
