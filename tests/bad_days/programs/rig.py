"""What the test gives a program: a queue, and a journal to report in."""

import json
import os
import threading
import time

from headrace_aws import AwsConfig
from headrace_sql import SqlStore
from headrace_sqs import SqsQueue


def transport(address=None):
    """The queue that the program was started on."""
    address = address or json.loads(os.environ["BAD_DAY_QUEUE"])
    if "url" in address:
        return SqlStore(address["url"]).queue(address["name"], **address["options"])
    return SqsQueue(address["name"], aws=AwsConfig(endpoint_url=address["endpoint"]), wait_time=1)


def note(topic, *values):
    """Add values to the journal in one write, so that processes cannot mix their lines."""
    lines = "".join(json.dumps([topic, value]) + "\n" for value in values)
    with open(os.environ["BAD_DAY_JOURNAL"], "ab", buffering=0) as journal:
        journal.write(lines.encode())


def keep_noting_health(app):
    """Note each change in the state or the last error of the app's one channel."""

    def watch():
        noted = None
        while True:
            [health] = app.health().values()
            seen = {"state": health.state, "error": type(health.last_error).__name__}
            if seen != noted:
                note("health", noted := seen)
            time.sleep(0.02)

    threading.Thread(target=watch, daemon=True).start()
