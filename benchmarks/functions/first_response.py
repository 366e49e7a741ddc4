"""Prints the CPU seconds from importing a function to its response to the event on stdin.

The second argument is the file that `headrace` must come from, if the function imports it.
"""

import importlib
import json
import sys
import time
from types import SimpleNamespace

from functions import totals

event = json.load(sys.stdin)
context = SimpleNamespace(get_remaining_time_in_millis=lambda: 60_000)
began = time.process_time()
response = importlib.import_module(f"functions.{sys.argv[1]}").handler(event, context)
print(time.process_time() - began)
assert response == {"batchItemFailures": []}
assert totals == [len(event["Records"])]
assert ("pydantic" in sys.modules) == ("pydantic" in sys.argv[1]), "the wrong decoder was imported"
if headrace := sys.modules.get("headrace"):
    assert headrace.__file__ == sys.argv[2], f"imported {headrace.__file__}, not {sys.argv[2]}"
