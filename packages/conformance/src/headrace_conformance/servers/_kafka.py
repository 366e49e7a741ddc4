"""Kafka for tests: Apache Kafka where there is one, else librdkafka's mock cluster."""

import importlib.metadata
import json
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from headrace_conformance.faults import TcpProxy
from headrace_conformance.servers._child import Child, child_process
from headrace_conformance.servers._launch import (
    LOOPBACK,
    ServerError,
    choose_server,
    free_port,
    wait_until,
)

_IMAGE = "apache/kafka:4.1.0"
_TIMEOUT = 60

_API_KEYS = {"Produce": 0, "Fetch": 1, "OffsetCommit": 8, "JoinGroup": 11, "Heartbeat": 12}


class Kafka:
    """A running cluster. Tests count on it to allow a session timeout as short as 2 s."""

    def __init__(self, bootstrap_servers: str) -> None:
        self.bootstrap_servers = bootstrap_servers

    def create_topic(self, name: str, partitions: int = 1) -> None:
        """Make a topic, and wait until it is listed."""
        from confluent_kafka.admin import AdminClient
        from confluent_kafka.cimpl import NewTopic

        admin = AdminClient({"bootstrap.servers": self.bootstrap_servers})
        admin.create_topics([NewTopic(name, partitions)])[name].result(_TIMEOUT)
        if not wait_until(lambda: name in admin.list_topics(timeout=_TIMEOUT).topics, _TIMEOUT):
            raise ServerError(f"Kafka did not list the new topic {name!r} in {_TIMEOUT} s")


class MockKafka(Kafka):
    """librdkafka's mock cluster, with one broker, which can be made to fail.

    Unlike Kafka, it refuses commits while a member joins, takes the session timeout less a second
    to rebalance, keeps only the last 5 MiB of a partition, does not deduplicate, and does not
    hide aborted transactions.
    """

    def __init__(self, child: Child, port: int) -> None:
        self._child = child
        self._turn = threading.Lock()
        self.advertise(port)

    def create_topic(self, name: str, partitions: int = 1) -> None:
        """Make a topic."""
        self._command("create_topic", name, partitions)

    def fail(self, request: str, *codes: int) -> None:
        """Answer the next requests of a kind, such as "Produce", with these error codes in turn.

        A code of 0 lets that request succeed.
        """
        self._command("push_errors", _API_KEYS[request], codes)

    def advertise(self, port: int) -> None:
        """Send new clients to another loopback port, which must lead to the broker."""
        self._command("advertise", port)
        self.bootstrap_servers = f"{LOOPBACK}:{port}"

    @contextmanager
    def proxied(self) -> Iterator[TcpProxy]:
        """Put a proxy before the broker, for the clients that connect during the block."""
        direct = self.bootstrap_servers
        with TcpProxy(direct) as proxy:
            self.advertise(proxy.port)
            try:
                yield proxy
            finally:
                self.advertise(int(direct.rpartition(":")[2]))

    def _command(self, *command: object) -> None:
        process = self._child.process
        assert process.stdin is not None
        assert process.stdout is not None
        with self._turn:
            print(json.dumps(command), file=process.stdin, flush=True)
            answer = process.stdout.readline().strip()
        if answer != "0":
            raise ServerError(
                f"the Kafka mock answered {command} with {answer or 'nothing'}; "
                f"its output ends:\n{self._child.output()[-4000:]}"
            )


@contextmanager
def kafka_server() -> Iterator[Kafka]:
    """Kafka at `HEADRACE_TEST_KAFKA`, else in a container, else the mock cluster."""
    with choose_server(
        f"Kafka ({_IMAGE} as a container, librdkafka's mock as a process)",
        "HEADRACE_TEST_KAFKA",
        existing=Kafka,
        container=_container,
        process=mock_kafka_server,
    ) as server:
        yield server


@contextmanager
def mock_kafka_server() -> Iterator[MockKafka]:
    """A mock cluster of the caller's own, in a process. It starts in a fraction of a second."""
    port = free_port()
    program = Path(__file__).with_name("_kafka_mock.py")
    command = [sys.executable, "-I", str(program), _librdkafka(), str(port)]
    pipe = subprocess.PIPE
    with child_process("The Kafka mock", command, stdin=pipe, stdout=pipe, text=True) as child:
        yield MockKafka(child, port)


def _librdkafka() -> str:
    try:
        files = importlib.metadata.files("confluent-kafka") or ()
        return next(str(file.locate()) for file in files if file.name.startswith("librdkafka"))
    except (importlib.metadata.PackageNotFoundError, StopIteration):
        raise ServerError(
            "the Kafka mock is in the confluent-kafka wheel; install headrace-conformance[kafka]"
        ) from None


@contextmanager
def _container() -> Iterator[Kafka]:
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    port = free_port()  # a broker must know the address that it gives to clients
    settings = {
        "NODE_ID": "1",
        "PROCESS_ROLES": "broker,controller",
        "LISTENERS": "HOST://:9092,CONTROLLER://:9093,BROKER://:9094",
        "ADVERTISED_LISTENERS": f"HOST://{LOOPBACK}:{port},BROKER://localhost:9094",
        "LISTENER_SECURITY_PROTOCOL_MAP": "HOST:PLAINTEXT,CONTROLLER:PLAINTEXT,BROKER:PLAINTEXT",
        "INTER_BROKER_LISTENER_NAME": "BROKER",
        "CONTROLLER_LISTENER_NAMES": "CONTROLLER",
        "CONTROLLER_QUORUM_VOTERS": "1@localhost:9093",
        "OFFSETS_TOPIC_NUM_PARTITIONS": "1",
        "OFFSETS_TOPIC_REPLICATION_FACTOR": "1",
        "TRANSACTION_STATE_LOG_MIN_ISR": "1",
        "TRANSACTION_STATE_LOG_REPLICATION_FACTOR": "1",
        "GROUP_INITIAL_REBALANCE_DELAY_MS": "0",
        "GROUP_MIN_SESSION_TIMEOUT_MS": "1000",
    }
    container = (
        DockerContainer(_IMAGE)
        .with_envs(**{f"KAFKA_{name}": value for name, value in settings.items()})
        .with_bind_ports(9092, port)
        .waiting_for(LogMessageWaitStrategy("Kafka Server started"))
    )
    with container:
        yield Kafka(f"{LOOPBACK}:{port}")
