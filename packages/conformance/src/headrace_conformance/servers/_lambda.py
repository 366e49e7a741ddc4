"""A Lambda function on this machine: AWS's own runtime client, and the API that it polls."""

import json
import queue
import signal
import sys
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from headrace_conformance.servers._aws_environment import REGION, environment_without_aws
from headrace_conformance.servers._child import Child, child_process
from headrace_conformance.servers._launch import LOOPBACK

_FUNCTION_NAME = "headrace-test"


@dataclass(frozen=True)
class LambdaResult:
    """How an invocation ended."""

    response: Any
    """What the handler returned. None if it failed."""

    error: Mapping[str, Any] | None
    """`errorType` and `errorMessage`. The type of a missed deadline is `Sandbox.Timedout`."""

    duration: float
    """Seconds, without the cold start."""


class LambdaFunction:
    """One local Lambda execution environment.

    It stays warm until it times out or crashes. Unlike in AWS, it is not frozen between events.
    """

    def __init__(self, handler: str, cwd: Path | None, env: Mapping[str, str]) -> None:
        self._handler = handler
        self._cwd = cwd
        self._env = env
        self._resources = ExitStack()
        self._warm: tuple[_RuntimeApi, Child] | None = None
        self._earlier_output = ""

    def invoke(self, event: Any, timeout: float = 30) -> LambdaResult:
        """Hand the function one event, and kill it if it has not answered in `timeout` seconds.

        Raise `ServerError`, with the function's output, if it cannot be started.
        """
        api, child = self._warm or self._start()
        started = time.monotonic()
        api.events.put((json.dumps(event).encode(), time.time() + timeout))
        while (remaining := started + timeout - time.monotonic()) > 0:
            if (status := child.process.poll()) is not None:
                return self._reset("Runtime.ExitError", f"Runtime exited with {status}", started)
            with suppress(queue.Empty):
                failed, reply = api.replies.get(timeout=min(remaining, 0.05))
                duration = time.monotonic() - started
                return LambdaResult(None if failed else reply, reply if failed else None, duration)
        return self._reset("Sandbox.Timedout", f"Task timed out after {timeout:g} seconds", started)

    def output(self) -> str:
        """All that the function has printed and logged."""
        return self._earlier_output + (self._warm[1].output() if self._warm else "")

    def _start(self) -> tuple["_RuntimeApi", Child]:
        with ExitStack() as resources:
            api = resources.enter_context(_RuntimeApi())
            threading.Thread(target=api.serve_forever, args=(0.05,), daemon=True).start()
            resources.callback(api.shutdown)
            resources.callback(api.events.put, None)
            env = {
                **self._env,
                "AWS_LAMBDA_RUNTIME_API": f"{LOOPBACK}:{api.server_port}",
                "AWS_LAMBDA_FUNCTION_NAME": _FUNCTION_NAME,
                "PYTHONUNBUFFERED": "1",
            }
            command = [sys.executable, "-m", "awslambdaric", self._handler]
            # Lambda gives a function without extensions no warning either.
            child = resources.enter_context(
                child_process(
                    self._handler, command, stop_signal=signal.SIGKILL, cwd=self._cwd, env=env
                )
            )
            child.wait_until(api.polled.is_set)
            self._resources = resources.pop_all()
        self._warm = api, child
        return self._warm

    def _reset(self, error_type: str, message: str, started: float) -> LambdaResult:
        duration = time.monotonic() - started
        self._stop()
        return LambdaResult(None, {"errorType": error_type, "errorMessage": message}, duration)

    def _stop(self) -> None:
        self._earlier_output = self.output()
        self._warm = None
        self._resources.close()


@contextmanager
def lambda_function(
    handler: str, *, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> Iterator[LambdaFunction]:
    """Run `handler`, a `module.function` found from `cwd`, under `awslambdaric`.

    `env` is laid over this process's environment, in which the AWS settings are dummies.
    """
    function = LambdaFunction(handler, cwd, {**environment_without_aws(), **(env or {})})
    try:
        yield function
    finally:
        function._stop()


class _RuntimeApi(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__((LOOPBACK, 0), _RuntimeRequest)
        self.polled = threading.Event()
        self.events: queue.SimpleQueue[tuple[bytes, float] | None] = queue.SimpleQueue()
        self.replies: queue.SimpleQueue[tuple[bool, Any]] = queue.SimpleQueue()


class _RuntimeRequest(BaseHTTPRequestHandler):
    server: _RuntimeApi
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # the function was killed
            super().handle()

    def do_GET(self) -> None:
        """`/invocation/next`."""
        self.server.polled.set()
        if (invocation := self.server.events.get()) is None:
            self.close_connection = True
            return
        event, deadline = invocation
        arn = f"arn:aws:lambda:{REGION}:000000000000:function:{_FUNCTION_NAME}"
        headers = {
            "Lambda-Runtime-Aws-Request-Id": str(uuid.uuid4()),
            "Lambda-Runtime-Deadline-Ms": str(int(deadline * 1000)),
            "Lambda-Runtime-Invoked-Function-Arn": arn,
        }
        self._answer(200, event, headers)

    def do_POST(self) -> None:
        """`/invocation/ID/response`, `/invocation/ID/error` and `/init/error`."""
        reply = json.loads(self.rfile.read(int(self.headers["Content-Length"])) or b"null")
        self._answer(202, b"{}", {})
        self.server.replies.put((self.path.endswith("/error"), reply))

    def _answer(self, status: int, body: bytes, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        """Keep requests out of the test's output."""
