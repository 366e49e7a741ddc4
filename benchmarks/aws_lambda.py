"""A Lambda function on SQS events, warm and cold, beside Powertools for AWS Lambda."""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

from functions import totals
from orders import order_json
from pairs import Comparison, main

import headrace
from headrace.testing import FakeLambdaContext
from headrace_sqs.testing import lambda_event

RECORDS_A_RUN = 20_000
PAIRS = 15
DECODERS = ["msgspec", "pydantic"]
# Powertools keeps its event loop between invocations only where it finds this.
IN_LAMBDA = {"LAMBDA_TASK_ROOT": "."}


def event_text(records: int) -> str:
    event = lambda_event("orders", map(order_json, range(records)))
    for record in event["Records"]:
        assert len(record["body"]) == 200
        record["attributes"]["SenderId"] = "sender"
    return json.dumps(event)


def warm(function: str, records: int) -> Callable[[], float]:
    handler = importlib.import_module(f"functions.{function}").handler
    text = event_text(records)

    def measure() -> float:
        context, spent, totals[0] = FakeLambdaContext(900), 0.0, 0
        for _ in range(RECORDS_A_RUN // records):
            event = json.loads(text)  # new each time, as the runtime makes it
            began = time.process_time()
            response = handler(event, context)
            spent += time.process_time() - began
            assert response == {"batchItemFailures": []}
        assert totals == [RECORDS_A_RUN]
        return spent / RECORDS_A_RUN

    return measure


def cold(function: str, bytecode: str) -> Callable[[], float]:
    """The warm-up pair compiles both sides, as a deployment package should be."""
    return lambda: float(
        subprocess.check_output(
            [sys.executable, "-m", "functions.first_response", function, headrace.__file__],
            input=event_text(10).encode(),
            cwd=Path(__file__).parent,
            env={**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode},
        )
    )


def comparisons() -> Iterator[Comparison]:
    """Both sides of a row decode with the library that it names, into the same class."""
    plain = "Powertools' `BatchProcessor`"
    row = partial(Comparison, pairs=PAIRS)
    with patch.dict(os.environ, IN_LAMBDA), tempfile.TemporaryDirectory() as bytecode:
        for decoder in DECODERS:
            work, theirs = f"Lambda, 1,000 records, {decoder}", warm(f"powertools_{decoder}", 1000)
            yield row(work, warm(f"headrace_{decoder}", 1000), plain, theirs, 1.2)
            keyed = warm(f"headrace_{decoder}_keyed", 1000)
            yield row(f"{work}, with key=", keyed, plain, theirs, 1.2)
        yield row(
            "Lambda, 1,000 records, msgspec, both handlers async",
            warm("headrace_msgspec", 1000),
            "Powertools' `AsyncBatchProcessor`",
            warm("powertools_async", 1000),
            target=4,
        )

        for decoder in DECODERS:
            ours, theirs = warm(f"headrace_{decoder}", 10), warm(f"powertools_{decoder}", 10)
            yield row(f"Lambda, 10 records, {decoder}", ours, plain, theirs, 1)
        for decoder in DECODERS:
            ours = cold(f"headrace_{decoder}", bytecode)
            theirs = cold(f"powertools_{decoder}", bytecode)
            yield row(f"Cold start, {decoder}", ours, plain, theirs, 1.1)

        # What a target leaves for a library: the same work, with none.
        floor = partial(row, runs_headrace=False)
        ours, theirs = warm("floor_msgspec", 10), warm("powertools_msgspec", 10)
        yield floor("Floor of Lambda, 10 records, msgspec", ours, plain, theirs, 1)
        ours, theirs = cold("floor_pydantic", bytecode), cold("powertools_pydantic", bytecode)
        yield floor("Floor of cold start, pydantic", ours, plain, theirs, 1.1)


if __name__ == "__main__":
    main(comparisons())
