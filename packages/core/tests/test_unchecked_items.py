"""Dead letters and test events are bad items on purpose, so nothing reads them back."""

from dataclasses import dataclass
from math import nan
from uuid import UUID

import pytest
from kit.apps import Probe, fails_on
from kit.broker import Queue

from headrace import Base64, InvalidMessageError, Json
from headrace.testing import encode
from headrace_conformance.clock import virtual_clock


@dataclass
class Reading:
    value: float


@virtual_clock
async def test_an_in_process_item_that_no_reader_would_take_is_still_dead_lettered():
    bad, target = Reading(nan), Queue()
    probe = Probe(fails_on(bad), Reading, dead_letter=target)
    async with probe.app:
        await probe.writer.write(bad)
    assert target.items == [{"value": None}]


def test_a_test_event_may_hold_any_json_and_later_writes_are_checked_again():
    assert encode({"id": UUID(int=0)})[0] == b'{"id":"00000000-0000-0000-0000-000000000000"}'
    codec = Base64(Json(Reading))
    assert encode(Reading("x"), codec)[0] == b"eyJ2YWx1ZSI6IngifQ=="
    with pytest.raises(InvalidMessageError):
        codec.encode(Reading("x"))
