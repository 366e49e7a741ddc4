"""Scorecards, the soak and the gate. What is asserted is counted, never timed."""

import json
import random
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from headrace_conformance import Capability, Harness
from headrace_conformance.faults import HttpProxy
from headrace_conformance.scorecards import _files
from headrace_conformance.scorecards.__main__ import main
from headrace_conformance.scorecards._bench import Bench, ProbeError
from headrace_conformance.scorecards._gate import Ratio, compare
from headrace_conformance.scorecards._soak import soak

ADAPTER = """
import http.client
from contextlib import asynccontextmanager
from headrace.ports import SendFeatures, SendLimits

class Sink:
    features = SendFeatures()
    limits = SendLimits(max_messages=10, max_bytes=10_000, max_message_bytes=1000)

    def __init__(self, address=None):
        self.address = address

    def check(self, message):
        pass

    def size_of(self, message):
        return 1

    @asynccontextmanager
    async def open_sender(self):
        yield self

    async def send(self, batch):
        if self.address:
            connection = http.client.HTTPConnection(self.address)
            connection.request("POST", "/", b"sent apart from the headers")
            connection.getresponse().read()
        return [None] * len(batch)
"""

TESTS = """
import pytest
from sink import Sink
from headrace_conformance import Harness, ProducerSuite
from headrace_conformance.scorecards import _card

_card.scorecard.__defaults__ = (1, 3)  # few rounds and samples

class SinkHarness(Harness):
    name = "Sink | one"
    backlog = 100

    def transport(self, destination):
        return Sink()

class TestSink(ProducerSuite):
    @pytest.fixture
    def harness(self, measuring):
        assert measuring
        return SinkHarness()

def test_is_not_run():
    raise AssertionError
"""

QUEUE = """
from headrace_memory import MemoryStore

class Store(MemoryStore):
    kept = []

    async def put_jobs(self, queue, messages):
        if {leaks}:
            self.kept += [each.body * 20 for each in messages]
        await super().put_jobs(queue, messages)

transport = Store(max_jobs=50).queue("orders")
"""


class Program(Harness):
    name = "Program"
    backlog = 110

    def __init__(self, source, capabilities=Harness.capabilities):
        self.source = source
        self.capabilities = capabilities

    def transport(self, destination):
        return threading.Lock()

    def program(self, destination):
        return self.source


def adapter_in(folder, source=ADAPTER):
    folder.mkdir(exist_ok=True)
    (folder / "sink.py").write_text(source)
    return folder


def test_a_plain_harness_gets_a_scorecard_and_it_renders(tmp_path):
    adapter_in(tmp_path)
    (tmp_path / "test_sink.py").write_text(TESTS)
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "sink"')
    _files.save(tmp_path, "soak", "earlier", {}, "sink")
    command = [sys.executable, "-m", "pytest", "--scorecards"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "1 passed in" in run.stdout or "1 passed, " in run.stdout, run.stdout
    assert run.returncode == 0

    text = (tmp_path / "scorecard.json").read_text()
    assert str(tmp_path) not in text
    assert json.loads(text)["soak"]["method"] == "earlier"
    card = json.loads(text)["scorecards"]
    assert {"python", "headrace", "msgspec"} <= card["versions"].keys()
    row = card["rows"]["Sink | one"]
    assert {"send_seconds", "accepted_p99_seconds", "allocated_bytes"} <= row.keys()
    assert not [name for name in row if name.startswith(("receive", "lambda", "send_requests"))]

    page, plot = tmp_path / "page.md", tmp_path / "plot.svg"
    blocks = (f"<!-- {name} -->old<!-- end of {name} -->" for name in ("scorecards", "soak"))
    page.write_text("kept" + "".join(blocks))
    main([str(tmp_path / "scorecard.json"), f"--into={page}", f"--plot={plot}"])
    assert page.read_text("utf-8").startswith("kept")
    assert "-->old" not in page.read_text("utf-8")
    assert "| Sink \\| one | 100 |  |" in page.read_text("utf-8")
    assert "Sink | one" in plot.read_text("utf-8")


def test_figures_are_shown_in_their_units(tmp_path, capsys):
    row = {"send_seconds": 1 / 12_345, "send_cpu_seconds": 2e-5, "send_requests": 0.00105}
    row["note"] = "`max_jobs` is *not* | set"
    main([str(_files.save(tmp_path, "scorecards", "", {"Queue": row}, "headrace"))])
    shown = capsys.readouterr().out
    assert "| Queue | 12,300 | 20 | 0.00105 |" in shown
    assert r"| `max_jobs` is \*not\* \| set |" in shown


def test_a_newer_format_is_refused_untouched(tmp_path):
    path = tmp_path / "scorecard.json"
    path.write_text('{"format": 2}')
    with pytest.raises(ValueError, match="format 1"):
        _files.save(tmp_path, "soak", "", {}, "headrace")
    assert path.read_text() == '{"format": 2}'


def test_requests_are_counted_as_the_server_sees_them(tmp_path):
    class Accepting(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Accepting) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with HttpProxy(f"127.0.0.1:{server.server_port}") as proxy:
            harness = Program(f"import sink; transport = sink.Sink({proxy.address!r})")
            figures = Bench(harness, [adapter_in(tmp_path)]).run("traffic.backlog")
        server.shutdown()
    assert len(proxy.requests()) == 11
    assert figures["send_requests"] == 0.1


def test_the_client_is_measured_without_pytest_and_its_failure_is_shown():
    source = "import sys; raise ValueError(f\"pytest loaded: {'pytest' in sys.modules}\")"
    with pytest.raises(ProbeError, match="ValueError: pytest loaded: False"):
        Bench(Program(source)).run("traffic.backlog")


def test_a_transport_that_cannot_be_pickled_asks_for_a_program():
    with pytest.raises(NotImplementedError, match="Program needs a `program` method"):
        Harness.program(Program(""), None)


@pytest.mark.parametrize("leaks", [False, True])
def test_the_soak_tells_a_leak_from_a_full_archive(leaks):
    bench = Bench(Program(QUEUE.format(leaks=leaks), Capability.CONSUMER))
    figures, _ = soak(bench, seconds=0.06, interval=0.001)
    assert figures["messages"] >= 600
    assert figures["grows"] is leaks


@pytest.mark.parametrize(
    ("check", "worse"), [("pass", []), ("[abs(n) for n in range(20)]", ["send_calls"])]
)
def test_the_gate_trips_on_added_work_alone(tmp_path, monkeypatch, check, worse):
    monkeypatch.setattr("headrace_conformance.scorecards._gate._MOST_COUNT_PAIRS", 1)
    harness = Program("import sink; transport = sink.Sink()")
    base = adapter_in(tmp_path / "base")
    candidate = adapter_in(tmp_path / "candidate", ADAPTER.replace("pass", check))
    ratios = compare(Bench(harness, [base]), Bench(harness, [candidate]), quick=True)
    assert [each.name for each in ratios if each.regressed] == worse


@pytest.mark.parametrize(
    ("name", "base", "candidate", "regressed"),
    [
        ("send_seconds", [1, 1, 1], [2, 2, 2], True),
        ("send_seconds", [1, 9, 1], [2, 2, 2], True),
        ("send_seconds", [1, 1, 1], [1, 9, 1], False),
        ("send_seconds", [1, 2, 2], [2, 2, 2], False),
        ("send_requests", [0.001], [0.002], False),
        ("send_requests", [0], [0.1], True),
    ],
)
def test_noise_neither_makes_nor_hides_a_regression(name, base, candidate, regressed):
    assert Ratio(name, base, candidate, limit=1.3).regressed is regressed


class Noisy:
    """Stands in for a bench whose runs vary by a tenth, and of which one in five is disturbed."""

    producer, event_source, consumer = True, False, False

    def __init__(self, cost, pick):
        self._cost, self._pick = cost, pick

    def run(self, probe, **settings):
        noise = self._pick.uniform(0.95, 1.05) * self._pick.choice([1, 1, 1, 1, 1.6])
        return {"send_cpu_seconds": self._cost * noise}


@pytest.mark.parametrize(("cost", "failures"), [(1, 0), (1.15, 200)])
def test_the_gate_catches_15_percent_through_noise_and_raises_no_false_alarm(cost, failures):
    pick = random.Random(0)
    verdicts = [compare(Noisy(1, pick), Noisy(cost, pick))[0].regressed for _ in range(200)]
    assert sum(verdicts) == failures
