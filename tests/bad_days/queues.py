"""One view of a queue for the tests, whichever server holds it. Bodies are bytes."""

import asyncio
import json
import uuid

from headrace import App, producer_channel
from headrace_sql import SqlStore

from .programs.rig import transport


class Queue:
    address: dict

    def transport(self):
        return transport(self.address)

    def send(self, items, item_type=bytes, **options):
        """Write as another process would. `options` are those of `App.add`."""
        app, channel = App(), producer_channel(item_type, name="sent")
        app.add(channel, producer=self.transport(), **options)
        with app.in_thread():
            app.blocking_writer(channel).write_many(items)


class JobQueue(Queue):
    def __init__(self, url, lease, max_deliveries):
        self.url, self.name = url, f"test-{uuid.uuid4().hex}"
        options = {"lease": lease, "max_deliveries": max_deliveries}
        self.address = {"url": url, "name": self.name, "options": options}

    def unsettled(self):
        counts = self._ask(lambda store: store.counts()).get(self.name)
        return counts.scheduled + counts.waiting + counts.leased if counts else 0

    def dead(self):
        async def bodies(store):
            found, after = [], 0
            while page := await store.jobs(self.name, "dead", after=after):
                found += [job.body for job in page]
                after = page[-1].number
            return found

        return self._ask(bodies)

    def _ask(self, question):
        async def ask():
            async with SqlStore(self.url) as store:
                return await question(store)

        return asyncio.run(ask())


class RedrivenQueue(Queue):
    """An SQS queue, and the dead-letter queue of its redrive policy."""

    def __init__(self, client, cleanup, lease, max_deliveries, fifo=False):
        self._client, self._cleanup, self._dead = client, cleanup, []
        self._kind = {"FifoQueue": "true"} if fifo else {}
        self.name = f"test-{uuid.uuid4().hex}{'.fifo' if fifo else ''}"
        self.address = {"name": self.name, "endpoint": client.meta.endpoint_url}
        self._dead_url = self._create(f"dead-{self.name}")
        arn = self._attributes(self._dead_url)["QueueArn"]
        policy = json.dumps({"deadLetterTargetArn": arn, "maxReceiveCount": max_deliveries})
        self.url = self._create(self.name, VisibilityTimeout=str(lease), RedrivePolicy=policy)

    def unsettled(self):
        """In the middle of a receive LocalStack counts a message nowhere, so 0 is asked again."""
        return next(filter(None, (self._count() for _ in range(4))), 0)

    def _count(self):
        attributes = self._attributes(self.url)
        states = ("", "NotVisible", "Delayed")
        return sum(int(attributes[f"ApproximateNumberOfMessages{each}"]) for each in states)

    def dead(self):
        while messages := self._client.receive_message(
            QueueUrl=self._dead_url, MaxNumberOfMessages=10, VisibilityTimeout=3600
        ).get("Messages"):
            for message in messages:  # one left in flight would hide the rest of its FIFO group
                self._dead.append(message["Body"].encode())
                self._client.delete_message(
                    QueueUrl=self._dead_url, ReceiptHandle=message["ReceiptHandle"]
                )
        return list(self._dead)

    def _create(self, name, **attributes):
        attributes |= self._kind
        url = self._client.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"]
        self._cleanup.callback(self._client.delete_queue, QueueUrl=url)
        return url

    def _attributes(self, url):
        return self._client.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
