import asyncio
import importlib
import json
import re
import subprocess
import sys
import uuid
from dataclasses import asdict
from pathlib import Path

import pytest

from headrace import App
from headrace.testing import FakeLambdaContext
from headrace_conformance.servers import child_process, lambda_function
from headrace_eventbridge import EventBridgeBus
from headrace_eventbridge import testing as eventbridge_events
from headrace_kafka import KafkaTopic
from headrace_kafka import testing as kafka_events
from headrace_kinesis import KinesisStream
from headrace_kinesis import testing as kinesis_events
from headrace_memory import MemoryStore
from headrace_sqs import SqsQueue
from headrace_sqs import testing as sqs_events

HERE = Path(__file__).parent
IDS = [f"order-{number}" for number in range(30)]


@pytest.fixture
def shop(monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    yield importlib.import_module("shop.orders")
    for name in [name for name in sys.modules if name.partition(".")[0] == "shop"]:
        del sys.modules[name]  # other tests have a `shop` of their own


@pytest.fixture
def items(shop):
    return [shop.Order(name, f"customer-{number % 3}", number) for number, name in enumerate(IDS)]


@pytest.fixture
def name():
    return f"orders-{uuid.uuid4().hex[:8]}"


class Shop:
    def __init__(self, shop, **wiring):
        self.stored = []
        self.full = asyncio.Event()
        self.orders = shop.orders
        self.app = App()
        self.app.provide(shop.Database, lambda: self)
        self.app.add(shop.orders, **wiring)

    async def insert_many(self, orders):
        self.stored += orders
        if len(self.stored) >= len(IDS):
            self.full.set()

    async def round_trip(self, items):
        async with self.app, asyncio.timeout(60):
            await self.app.writer(self.orders).write_many(items)
            await self.full.wait()
        return sorted(self.stored, key=lambda order: order.cents)


def test_the_domain_imports_no_adapter():
    program = "import sys, shop.orders; print([m for m in sys.modules if 'headrace_' in m])"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=HERE, text=True) == "[]\n"


async def test_in_a_process(shop, items):
    assert await Shop(shop).round_trip(items) == items


def test_as_an_sqs_worker(localstack, items, name):
    sqs = localstack.client("sqs")
    url = sqs.create_queue(QueueName=name)["QueueUrl"]
    for order in items:
        sqs.send_message(QueueUrl=url, MessageBody=json.dumps(asdict(order)))
    command, env = [sys.executable, "-m", "shop.main"], localstack.environment
    with child_process("worker", command, cwd=HERE, env=env | {"ORDERS_QUEUE": name}) as worker:
        worker.wait_until(lambda: worker.output().count("stored") >= len(IDS))
        worker.process.terminate()
        assert worker.process.wait() == 0
        assert sorted(re.findall(r"stored (\S+)", worker.output())) == sorted(IDS)
    left = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
    assert (
        left["ApproximateNumberOfMessages"] == left["ApproximateNumberOfMessagesNotVisible"] == "0"
    )


def test_under_the_lambda_runtime_client(items):
    event = sqs_events.lambda_event("orders", [*items, "not an order"])
    with lambda_function("shop.main.handler", cwd=HERE) as function:
        assert sqs_events.handed_back(event, function.invoke(event).response) == [len(IDS)]
        assert re.findall(r"stored (\S+)", function.output()) == IDS


async def test_on_eventbridge_through_a_rule_and_a_queue(localstack, shop, items, name):
    sqs, events = localstack.client("sqs"), localstack.client("events")
    url = sqs.create_queue(QueueName=name)["QueueUrl"]
    arn = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]["QueueArn"]
    events.create_event_bus(Name=name)
    events.put_rule(Name=name, EventBusName=name, EventPattern='{"detail-type": ["Order"]}')
    events.put_targets(Rule=name, EventBusName=name, Targets=[{"Id": "queue", "Arn": arn}])
    bus, queue = (
        EventBridgeBus(name, source="shop"),
        SqsQueue(name, unwrap="eventbridge", wait_time=1),
    )
    assert await Shop(shop, producer=bus, consumer=queue).round_trip(items) == items


async def test_on_kinesis(localstack, shop, items, name):
    kinesis = localstack.client("kinesis")
    kinesis.create_stream(StreamName=name, ShardCount=2)
    kinesis.get_waiter("stream_exists").wait(StreamName=name, WaiterConfig={"Delay": 1})
    stream = KinesisStream(name, leases=MemoryStore(), group="shop")
    assert await Shop(shop, transport=stream).round_trip(items) == items


async def test_on_kafka(kafka, shop, items, name):
    kafka.create_topic(name, partitions=2)
    topic = KafkaTopic(name, bootstrap_servers=kafka.bootstrap_servers, group=name)
    assert await Shop(shop, transport=topic).round_trip(items) == items


def test_from_the_lambda_events_of_buses_and_logs(shop, items):
    for transport, event in [
        (EventBridgeBus("bus"), eventbridge_events.lambda_event(items[0], source="shop")),
        (KinesisStream("orders"), kinesis_events.lambda_event("orders", items[:1])),
        (KafkaTopic("orders"), kafka_events.lambda_event("orders", items[:1])),
    ]:
        running = Shop(shop, transport=transport)
        running.app.lambda_handler()(event, FakeLambdaContext())
        assert running.stored == items[:1]


def test_the_demo_accounts_for_every_order():
    output = subprocess.check_output([sys.executable, HERE / "demo.py"], text=True)
    assert "=> 60 handled before" in output
    handled, waiting = re.search(r"(\d+) handled and acknowledged; (\d+) wait", output).groups()
    assert int(handled) + int(waiting) == 60
    assert "record 3, which is bad: Object missing required field `cents`" in output
    handled = int(re.search(r"=> (\d+) handled\. Handed back", output)[1])
    assert f"records {handled + 2} to 100," in output
