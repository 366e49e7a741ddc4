"""A program written against a release finds every name that it uses, and calls it as before."""

import json
from collections.abc import Sequence

from headrace import App, channel
from headrace.inspection import describe

from .api.rules import breaks
from .history import ROOT, recording
from .record import api_of


def test_nothing_that_was_released_is_broken(release):
    found = breaks(json.loads(recording(release, "api.json")), json.loads(api_of(ROOT)))
    assert not found, "\n".join(found)


def test_the_recording_is_what_the_release_has(release, released_tree):
    assert json.loads(api_of(released_tree)) == json.loads(recording(release, "api.json"))


async def test_the_defaults_that_no_signature_shows_are_kept():
    @channel
    async def numbers(batch: Sequence[int]) -> None: ...

    app = App()
    app.add(numbers)
    [info] = describe(app).channels
    assert (info.name, info.batch_size, info.concurrency, info.key) == ("numbers", 1, 1, None)
    async with app:
        app.control(numbers).pause()
        assert sum(app.writer(numbers).try_write(number) for number in range(2000)) == 1024
        app.control(numbers).resume()
