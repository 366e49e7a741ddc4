"""Shortcuts for building apps and watching handlers."""

import asyncio
import inspect
from collections.abc import Sequence
from types import SimpleNamespace

from headrace import App, BatchContext, channel
from kit.broker import now


class Probe:
    """An app with one channel, whose handler records each call and then does `behave`."""

    def __init__(self, behave=None, item_type=object, *, app=None, name="items", **options):
        self.calls = []
        self.times = []
        self.handled = []

        async def handle(batch: Sequence[item_type], context: BatchContext):
            self.calls.append(list(batch))
            self.times.append(round(now(), 6))
            result = None if behave is None else behave(batch, context)
            if inspect.isawaitable(result):
                await result
            self.handled += batch

        self.channel = channel(handle, name=name)
        self.app = app or App()
        self.app.add(self.channel, **options)
        self.writer = self.app.writer(self.channel)

    @property
    def stats(self):
        return self.app.stats(self.channel)

    @property
    def health(self):
        return self.app.health()[self.channel.name]

    async def invoke(self, event, timeout=30, **settings):
        return await invoke(self.app, event, timeout, **settings)


async def invoke(app, event, timeout=30, **settings):
    """A Lambda invocation on the test's own loop, and so on its clock."""
    context = SimpleNamespace(get_remaining_time_in_millis=lambda: timeout * 1000)
    return await app.lambda_handler(**settings).invoke(event, context)


def takes(seconds):
    return lambda batch, context: asyncio.sleep(seconds)


def fails_on(*poison, times=None, error=ValueError):
    left = [times]

    def behave(batch, context):
        if any(item in poison for item in batch) and left[0] != 0:
            left[0] = left[0] and left[0] - 1
            raise error("poison")

    return behave


def first_letter(item):
    return item[0]


class Letters(list):
    """A dead-letter function that keeps what it gets."""

    async def __call__(self, letters):
        self.extend(letters)

    @property
    def items(self):
        return [letter.item for letter in self]


def other_tasks():
    return asyncio.all_tasks() - {asyncio.current_task()}


class Words:
    """A codec whose messages hold one item for each word."""

    def encode(self, item):
        return item.encode(), {}

    def decode(self, body, headers):
        return body.decode().split()
