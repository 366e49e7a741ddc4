"""Transports that keep every promise pass every suite."""

import pytest

from headrace_conformance import AppSuite, ConsumerSuite, EventSourceSuite, ProducerSuite
from headrace_conformance._suite import promises_of

from .reference.bus import BusHarness
from .reference.log import LogHarness
from .reference.queues import FifoHarness, QueueHarness
from .reference.runs import RunLogHarness

HARNESSES = [QueueHarness, FifoHarness, LogHarness, RunLogHarness, BusHarness]


class TestReference(ProducerSuite, ConsumerSuite, EventSourceSuite, AppSuite):
    @pytest.fixture(params=HARNESSES)
    def harness(self, request):
        return request.param()


def test_every_case_runs_on_some_reference_transport():
    for promised in promises_of(TestReference).values():
        assert any(not promised.unmet(each) for each in HARNESSES), promised.name
