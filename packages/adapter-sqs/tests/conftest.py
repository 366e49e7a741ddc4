import asyncio
import base64
import json
import string
import uuid

import pytest

from headrace_aws import AwsConfig
from headrace_conformance.faults import HttpProxy
from headrace_sqs import SqsQueue


class Queue:
    """A queue on LocalStack, as a program that knows nothing of Headrace sees it."""

    def __init__(self, client, proxy, fifo, attributes):
        self.client = client
        self.name = f"test-{uuid.uuid4().hex}" + (".fifo" if fifo else "")
        self._proxy = proxy
        self._fifo = fifo
        attributes = {name: str(value) for name, value in attributes.items()}
        if fifo:
            attributes["FifoQueue"] = "true"
        self.url = client.create_queue(QueueName=self.name, Attributes=attributes)["QueueUrl"]

    def transport(self, **options):
        """Through the proxy."""
        options.setdefault("wait_time", 1)
        return SqsQueue(self.name, aws=AwsConfig(endpoint_url=self._proxy.url), **options)

    def send(self, bodies, group=lambda body: "group"):
        """Send text as it is, and anything else as JSON."""
        entries = [{"MessageBody": b if isinstance(b, str) else json.dumps(b)} for b in bodies]
        for index, (entry, body) in enumerate(zip(entries, bodies, strict=True)):
            entry["Id"] = str(index)
            if self._fifo:
                entry |= {"MessageGroupId": group(body), "MessageDeduplicationId": uuid.uuid4().hex}
        for start in range(0, len(entries), 10):
            batch = entries[start : start + 10]
            reply = self.client.send_message_batch(QueueUrl=self.url, Entries=batch)
            assert len(reply["Successful"]) == len(batch)

    def drain(self):
        """Receive and delete every visible message."""
        drained = []
        while messages := self.client.receive_message(
            QueueUrl=self.url,
            MaxNumberOfMessages=10,
            MessageAttributeNames=["All"],
            MessageSystemAttributeNames=["All"],
        ).get("Messages"):
            entries = [
                {"Id": str(index), "ReceiptHandle": message["ReceiptHandle"]}
                for index, message in enumerate(messages)
            ]
            self.client.delete_message_batch(QueueUrl=self.url, Entries=entries)
            drained += messages
        return drained

    def counts(self):
        """How many messages are visible, and how many are hidden.

        In the middle of a receive LocalStack counts a message as neither, so one reading can
        show a busy queue as empty. The fullest of several is the true one.
        """
        return max((self._read_counts() for _ in range(4)), key=sum)

    def _read_counts(self):
        names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
        reply = self.client.get_queue_attributes(QueueUrl=self.url, AttributeNames=names)
        return tuple(int(reply["Attributes"][name]) for name in names)


@pytest.fixture(scope="session")
def sqs_client(localstack):
    return localstack.client("sqs")


@pytest.fixture
def make_queue(sqs_client, proxy):
    queues = []

    def make(*, fifo=False, **attributes):
        queues.append(Queue(sqs_client, proxy, fifo, attributes))
        return queues[-1]

    yield make
    for queue in queues:
        sqs_client.delete_queue(QueueUrl=queue.url)


@pytest.fixture
def proxy(localstack, request):
    """A fault proxy, which also fails the test for any request that only LocalStack would take."""
    # That case of the conformance suite goes past core's checks on purpose.
    intended = {"body"} if "test_a_message_with_no_body" in request.node.name else set()
    with HttpProxy(localstack.endpoint) as proxy:
        yield proxy
        for call in proxy.requests():
            if "x-amz-target" in call.headers:  # or else it is for S3
                assert set(broken_rules(call.operation, call.json)) <= intended


@pytest.fixture
def until():
    async def until(condition):
        async with asyncio.timeout(60):
            while not condition():  # noqa: ASYNC110 - the state is another process's
                await asyncio.sleep(0.02)

    return until


@pytest.fixture(scope="session")
def strict_sqs():
    return broken_rules


def broken_rules(operation, request):
    """Why the real SQS would refuse a request. It shares no code with the adapter."""
    rules = {}
    if operation == "ReceiveMessage":
        rules["page size"] = 1 <= request["MaxNumberOfMessages"] <= 10
        rules["wait"] = 0 <= request["WaitTimeSeconds"] <= 20
    if operation.endswith("Batch"):
        entries = request["Entries"]
        rules["entry count"] = 1 <= len(entries) <= 10
        rules["distinct ids"] = len({entry["Id"] for entry in entries}) == len(entries)
    if operation == "ChangeMessageVisibilityBatch":
        rules["visibility"] = all(is_whole(each["VisibilityTimeout"], 43_199) for each in entries)
    if operation == "SendMessageBatch":
        rules["bytes"] = sum(map(counted_bytes, entries)) <= 1_048_576
        for entry in entries:
            for name, kept in entry_rules(entry, request["QueueUrl"].endswith(".fifo")).items():
                rules[name] = rules.get(name, True) and kept
    return [name for name, kept in rules.items() if not kept]


def entry_rules(entry, fifo):
    attributes = entry.get("MessageAttributes", {})
    ids = [entry[name] for name in ("MessageGroupId", "MessageDeduplicationId") if name in entry]
    return {
        "body": is_text(entry["MessageBody"]),
        "attribute count": len(attributes) <= 10,
        "attribute names": all(map(is_attribute_name, attributes)),
        "attribute values": all(
            each.get("BinaryValue") or is_text(each.get("StringValue"))
            for each in attributes.values()
        ),
        "delay": is_whole(entry.get("DelaySeconds", 0), 900),
        "no delay on FIFO": not (fifo and "DelaySeconds" in entry),
        "a group on FIFO": not fifo or "MessageGroupId" in entry,
        "deduplication only on FIFO": fifo or "MessageDeduplicationId" not in entry,
        "ids": all(1 <= len(each) <= 128 and set(each) <= ID_CHARACTERS for each in ids),
    }


ID_CHARACTERS = set(string.ascii_letters + string.digits + string.punctuation)
NAME_CHARACTERS = set(string.ascii_letters + string.digits + "_-.")


def is_whole(value, most):
    return isinstance(value, int) and 0 <= value <= most


def is_text(text):
    return bool(text) and all(
        point in (9, 10, 13) or 0x20 <= point <= 0xD7FF or 0xE000 <= point <= 0xFFFD or point >> 16
        for point in map(ord, set(text))
    )


def is_attribute_name(name):
    return (
        len(name) <= 256
        and set(name) <= NAME_CHARACTERS
        and all(name.split("."))
        and not name.lower().startswith(("aws.", "amazon."))
    )


def counted_bytes(entry):
    size = len(entry["MessageBody"].encode(errors="surrogatepass"))
    for name, each in entry.get("MessageAttributes", {}).items():
        size += len(
            (name + each["DataType"] + each.get("StringValue", "")).encode(errors="replace")
        )
        size += len(base64.b64decode(each.get("BinaryValue", "")))
    return size
