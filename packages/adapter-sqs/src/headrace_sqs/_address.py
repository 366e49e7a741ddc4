"""Which queue a name, URL or ARN stands for."""

import re

from msgspec import Struct

from headrace import ConfigurationError
from headrace_aws import Arn

_NAME = re.compile(r"[A-Za-z0-9_-]{1,80}|[A-Za-z0-9_-]{1,75}\.fifo")
# sqs.REGION.amazonaws.com, its FIPS and VPC forms, and the older REGION.queue.amazonaws.com.
_REGION_IN_HOST = re.compile(r"(?:^|\.)([a-z]{2,4}(?:-[a-z]+)+-\d+)\.")


class QueueAddress(Struct, frozen=True):
    name: str
    region: str | None = None
    account: str | None = None
    url: str | None = None


def is_fifo(name: str) -> bool:
    """A group id is no sign of FIFO, since fair queues have them too."""
    return name.endswith(".fifo")


def parse_address(queue: str) -> QueueAddress:
    if arn := Arn.parse(queue, "sqs"):
        address = QueueAddress(arn.resource, arn.region or None, arn.account or None)
    elif isinstance(queue, str) and queue.startswith(("https://", "http://")):
        address = _parse_url(queue)
    else:
        address = QueueAddress(queue)
    if not (isinstance(address.name, str) and _NAME.fullmatch(address.name)):
        raise ConfigurationError(
            "HR006",
            f"{address.name!r} names no SQS queue; pass a queue's URL, its ARN, or its name of "
            "up to 80 letters, digits, hyphens and underscores",
        )
    return address


def _parse_url(url: str) -> QueueAddress:
    from urllib.parse import urlsplit  # on use, since it slows a cold start

    url = url.rstrip("/")
    try:
        parts = urlsplit(url)
    except ValueError:
        return QueueAddress(url)
    region = _REGION_IN_HOST.search(parts.hostname or "")
    before, _, name = parts.path.rpartition("/")
    return QueueAddress(name, region and region[1], before.rpartition("/")[2] or None, url)
