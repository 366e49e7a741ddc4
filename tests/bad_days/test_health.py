"""Health tells the truth."""

from types import SimpleNamespace

import pytest

from headrace_conformance.faults import TcpProxy


@pytest.mark.parametrize(
    ("server", "fault"),
    [("postgres", "refusing"), ("sqs", "refusing"), ("postgres", "stalling")],
)
def test_a_lost_broker_shows_under_an_idle_worker_until_it_is_back(server, queue, processes, fault):
    field = "endpoint" if server == "sqs" else "url"
    with TcpProxy(queue.address[field]) as proxy:
        worker = processes.start(
            "steps", SimpleNamespace(address=queue.address | {field: proxy.url})
        )
        queue.send(["before"], str)
        processes.until(lambda: queue.unsettled() == 0)
        processes.until(lambda: processes.health() == {"state": "running", "error": "NoneType"})

        with getattr(proxy, fault)():
            processes.until(lambda: processes.health()["state"] == "reconnecting")
            assert processes.health()["error"] == "TransportError"
        processes.until(lambda: processes.health()["state"] == "running")

        queue.send(["after"], str)
        processes.until(lambda: queue.unsettled() == 0)
        assert (processes.noted("handled"), worker.stop()) == (["before", "after"], 0)
