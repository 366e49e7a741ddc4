"""A queue that was found, and the batch calls that sending and receiving share."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from msgspec import Struct, json

from headrace import ConfigurationError
from headrace.ports import Failure, Outcome
from headrace_aws import AwsClient, AwsConfig, AwsError, entry_failure
from headrace_sqs._address import QueueAddress, is_fifo

MAX_ENTRIES = 10
MAX_CALLS = 32
"""Of each kind at once. Core uses only as many as the load needs."""

_MISSING_QUEUE = ("QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue")
# No repeat can mend these, though some servers do not blame the sender for them.
_FINAL_CODES = ("ReceiptHandleIsInvalid", "MessageNotInflight", "InvalidParameterValue")
_UNANSWERED = Failure("SQS did not say what became of this entry", retryable=True)


class _Succeeded(Struct, rename="pascal"):
    id: str


class _Failed(Struct, rename="pascal"):
    id: str
    code: str = "Unknown"
    sender_fault: bool = False
    message: str | None = None


class _BatchReply(Struct, rename="pascal"):
    successful: list[_Succeeded] | None = None
    failed: list[_Failed] | None = None


class _RedrivePolicy(Struct, rename="camel"):
    max_receive_count: int | str  # SQS gives back whichever it was given


class Connection(Struct, frozen=True, kw_only=True):
    client: AwsClient
    url: str
    fifo: bool
    visibility_timeout: int
    max_message_bytes: int
    deduplicates_by_content: bool
    max_receive_count: int | None

    async def call_batch(self, operation: str, entries: Sequence[dict[str, Any]]) -> list[Outcome]:
        """Make a batch call, and give each entry's outcome. Only a listed success is one."""
        # By position, since one message may be in a batch twice, under two receipts.
        outcomes: dict[str, Outcome] = {}
        for position, entry in enumerate(entries):
            entry["Id"] = entry_id = str(position)
            outcomes[entry_id] = _UNANSWERED
        reply = await self.client.call_as(
            _BatchReply, operation, QueueUrl=self.url, Entries=entries
        )
        for succeeded in reply.successful or ():
            outcomes[succeeded.id] = None
        for failed in reply.failed or ():
            final = failed.sender_fault or any(code in failed.code for code in _FINAL_CODES)
            outcomes[failed.id] = entry_failure(failed.code, failed.message, retryable=not final)
        return [outcomes[entry["Id"]] for entry in entries]


@asynccontextmanager
async def connect(address: QueueAddress, aws: AwsConfig) -> AsyncIterator[Connection]:
    async with aws.client("sqs", region=address.region) as client:
        try:
            connection = await _look_up(client, address)
        except AwsError as error:
            if error.code not in _MISSING_QUEUE:
                raise
            raise ConfigurationError(
                "HR019",
                f"SQS queue {address.name!r} does not exist in {client.region}; "
                "create it, or check the name, region and account",
            ) from None
        yield connection


async def _look_up(client: AwsClient, address: QueueAddress) -> Connection:
    url = address.url
    if url is None:
        owner: dict[str, Any] = (
            {"QueueOwnerAWSAccountId": address.account} if address.account else {}
        )
        url = (await client.call("GetQueueUrl", QueueName=address.name, **owner))["QueueUrl"]
    fifo = is_fifo(address.name)
    names = ["VisibilityTimeout", "MaximumMessageSize", "RedrivePolicy"]
    if fifo:  # a standard queue refuses the question
        names.append("ContentBasedDeduplication")
    reply = await client.call("GetQueueAttributes", QueueUrl=url, AttributeNames=names)
    attributes = reply["Attributes"]
    return Connection(
        client=client,
        url=url,
        fifo=fifo,
        visibility_timeout=int(attributes["VisibilityTimeout"]),
        max_message_bytes=int(attributes["MaximumMessageSize"]),
        deduplicates_by_content=attributes.get("ContentBasedDeduplication") == "true",
        max_receive_count=_max_receive_count(attributes.get("RedrivePolicy")),
    )


def _max_receive_count(policy: str | None) -> int | None:
    return int(json.decode(policy, type=_RedrivePolicy).max_receive_count) if policy else None
