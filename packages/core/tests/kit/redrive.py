"""A queue that gives a message up after so many deliveries, as SQS does with a redrive policy."""

from msgspec import structs

from kit.broker import Queue, now


class RedrivenQueue(Queue):
    """Every receive counts, however it ends. A message that was given up counts as acked."""

    def __init__(self, name="queue", *, max_deliveries=5, **settings):
        super().__init__(name, **settings)
        self.limits = structs.replace(
            self.limits, max_deliveries=max_deliveries, longest_receive=self.poll
        )
        self.dead = []
        self._first_received = {}

    async def ping(self):
        await self.call("ping", None)

    async def receive(self, max_messages):
        asked_at = now()
        deliveries = await super().receive(max_messages)
        return [structs.replace(each, leased_at=asked_at) for each in deliveries]

    def delivery(self, message, receipt):
        age = now() - self._first_received.setdefault(message, now())
        was_released = message.attempts > 1 and age < self.limits.lease
        return structs.replace(super().delivery(message, receipt), was_released=was_released)

    def _visible(self):
        visible = super()._visible()
        for message in visible:
            if message.attempts >= self.limits.max_deliveries:
                message.acked, message.receipt = True, None
                self.dead.append(message)
                self.notify()
        return [message for message in visible if not message.acked]
