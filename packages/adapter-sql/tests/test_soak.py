"""Soaks the features that need a database. It runs only with `--soak`."""

import pytest

from headrace_conformance import Capability, Harness
from headrace_conformance._suites._measuring import Measured

PROGRAM = """
from functools import partial
from headrace_memory import MemoryStore
from sql_kit.soaked import Transacting

transport = MemoryStore(max_jobs=1000).queue("orders")
soaked = partial(Transacting, url={url!r})
"""


class Transactions(Harness):
    capabilities = Capability.CONSUMER

    def __init__(self, name, url):
        self.name, self._url = f"{name}: outbox and transactions", url

    def transport(self, destination):
        raise NotImplementedError("only `program` is measured")

    def program(self, destination):
        return PROGRAM.format(url=self._url)


class TestTransactions(Measured):
    @pytest.fixture(params=[("SQLite", "sqlite_url"), ("PostgreSQL", "database_url")], ids=str)
    def harness(self, request):
        if not request.config.getoption("soak"):
            pytest.skip("the other measurements are of a transport alone")
        name, url = request.param
        return Transactions(name, request.getfixturevalue(url))
