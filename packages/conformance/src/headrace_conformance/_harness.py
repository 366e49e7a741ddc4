"""What an adapter's author supplies. It knows nothing of pytest, so other tools can drive it."""

import asyncio
import pickle
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any

from headrace.ports import Delivery, Outgoing


class Capability(Flag):
    """Something that a transport or its harness can do.

    The suites skip a case if it needs a capability that the harness does not declare.
    """

    CONSUMER = auto()
    """A worker can read the transport."""

    EVENT_SOURCE = auto()
    """The transport's events can invoke a function. The harness must implement `event`."""

    PARTIAL_RESPONSE = auto()
    """An event holds many records, and the response can report some of them as failed.

    The harness must implement `handed_back`.
    """

    TEXT = auto()
    """A body may be any text, and is kept byte for byte. Without it, bodies are JSON objects."""

    BINARY = auto()
    """A body may be any bytes."""

    HEADERS = auto()
    """`SendFeatures.headers` is True."""

    TYPED_HEADERS = auto()
    """A header that was text arrives as text, and one that was bytes as bytes."""

    IDS = auto()
    DELAY = auto()
    PRIORITY = auto()
    TOMBSTONES = auto()

    DEDUPLICATION = auto()
    """Sending a message again with the same `token` does not add a second message."""

    EXISTENCE_CHECK = auto()
    """A destination must be created before use, and a missing one raises HR019."""

    KEY_ORDER = auto()
    """A key's messages arrive in the order sent: a FIFO queue or a log."""

    LOG = auto()
    """The subscription's `limits.ordering` is `Ordering.LOG`."""

    RELEASE = auto()
    """A message can be released. That is true of every consumer that is not a log."""

    FREE_RELEASE = auto()
    """Releasing a message with no `error` does not count as one of its attempts."""

    LEASES = auto()
    """`ReceiveLimits.lease` is set."""

    FENCING = auto()
    """An old receipt stops working once its message is delivered again. Needs `LEASES`."""

    SEND_FAULTS = auto()
    """The harness has `fail_send`."""

    SEND_REFUSALS = auto()
    """The harness has `refuse_send`."""

    ACK_FAULTS = auto()
    """The harness has `fail_ack`."""

    OUTAGES = auto()
    """The harness has `outage`."""

    SLOW_REPLIES = auto()
    """The harness has `slow_replies`."""

    PING = auto()
    """The subscription is `Pingable`."""

    BYTE_BOUND = auto()
    """The subscription is `ByteBounded`. Cases then receive through `receive_within`."""

    BYTE_BOUND_TAKES = auto()
    """The job store is `ByteBoundedJobs`."""

    LEASED_AT = auto()
    """`Delivery.leased_at` is set. Needs `LEASES`."""

    DELIVERY_LIMIT = auto()
    """`ReceiveLimits.max_deliveries` is set, to a number small enough for a case to use up."""

    OWNERSHIP = auto()
    """The subscription is a `PartitionOwner`. Needs `LOG`."""

    KEEPS_DEAD = auto()
    """`ReceiveLimits.keeps_dead` is True. Needs `RELEASE`."""

    TIMESTAMPS = auto()
    """`Delivery.timestamp` is set. The harness's `event`, if any, must give the present time."""

    OFFSETS = auto()
    """`Delivery.offset` is set. Needs `LOG`."""

    GUARDED_PUTS = auto()
    """The job store is a `LeaseStore` too, and is `LeaseGuardedJobs`."""

    ORDERED_JOBS = auto()
    """The job store is `OrderedJobs`."""

    JOB_HISTORY = auto()
    """The job store sets `written_at`, `failed_at` and `traceback` on the jobs that it lists."""

    EVENTS_ONLY = auto()
    """The transport cannot be written to or polled, so only the cases about events are run."""

    BACKLOG = auto()
    """The transport is `Observable`. It must also be a job queue, `Sampleable` or `Browsable`."""

    SAMPLING = auto()
    """The transport is `Sampleable`."""

    BROWSING = auto()
    """The transport is `Browsable`. Needs `LOG`."""

    SEEKING = auto()
    """The transport is `Seekable`. Needs `LOG`."""

    JOB_SEARCH = auto()
    """The job store is `SearchableJobs`."""

    FOREIGN_MESSAGES = auto()
    """The harness has `send_foreign`."""

    RUNS = auto()
    """The subscription is a `RunReader`. Needs `LOG`."""


@dataclass(frozen=True)
class Destination:
    """A queue, stream, topic or bus that one case has to itself."""

    name: str
    """Unique, and made of lower-case letters, digits and hyphens."""

    lease: float
    """How many seconds the broker must hide a delivered message, if it has leases."""


class BaseHarness:
    """The settings that every suite reads. Times are in seconds."""

    name: str
    """Names the transport or store in the results."""

    capabilities = Capability(0)

    patience = 30.0
    """How long to wait for what must happen. Only a failing case waits it out."""

    quiet = 0.5
    """How long to watch for what must not happen."""

    lateness = 0.0
    """How long after its time a timer of the broker may fire."""

    short_lease = 1.0
    """The lease of cases that wait one out. Those that must keep one use a small multiple."""

    def new_loop(self) -> asyncio.AbstractEventLoop:
        """The event loop for one case."""
        return asyncio.new_event_loop()


class Harness(BaseHarness, ABC):
    """Connects the suites to one transport.

    Every harness needs `name` and `transport`. Its `capabilities` decide which other methods it
    needs.
    """

    largest_message = 16 * 1024 * 1024
    """The most bytes to send in one call. Lower it if the test server accepts less than that."""

    backlog = 2000
    """How many messages a scorecard sends and then receives. Choose about one second's worth."""

    note = ""
    """Text for the scorecard: the server, the figures it limits, and any setting that matters."""

    @abstractmethod
    def transport(self, destination: Destination) -> Any:
        """Return a new transport for the destination, made as a user would make it, with no I/O.

        All the transports for one destination must compete for its messages, as the workers of one
        group do. A log must start at its beginning. The suites may pass a destination that was
        never created.
        """

    async def create(self, destination: Destination) -> None:
        """Make the destination, empty. Give a log at least two partitions."""
        return

    async def delete(self, destination: Destination) -> None:
        """Remove what `create` made."""
        return

    async def read_back(self, destination: Destination) -> Sequence[Delivery]:
        """Return some of the messages that were sent and that no earlier call has returned.

        If none arrives within a moment, return an empty sequence. The harness must implement this
        if the transport is not a `Consumer`. Any other harness may, which saves the suites from
        subscribing.
        """
        raise self._missing("read_back")

    def event(self, destination: Destination, messages: Sequence[Outgoing]) -> Any:
        """Return the JSON event that delivers these messages in order, each key in one partition.

        Without `PARTIAL_RESPONSE`, the suites pass just one message. They do not create the
        destination first.
        """
        raise self._missing("event")

    def handed_back(self, event: Any, response: Any) -> Sequence[int]:
        """Return the positions in the event of the records that would be delivered again."""
        raise self._missing("handed_back")

    def fail_send(self, position: int) -> None:
        """Make the broker fail this entry of the next send with a temporary error."""
        raise self._missing("fail_send")

    def refuse_send(self, position: int) -> None:
        """Make the broker refuse this entry of the next send, with an error that is permanent."""
        raise self._missing("refuse_send")

    def fail_ack(self, position: int) -> None:
        """Make the broker fail this entry of the next ack with a temporary error."""
        raise self._missing("fail_ack")

    async def send_foreign(self, destination: Destination) -> None:
        """Write the barest message that the broker takes, with its own client and not the adapter.

        Leave out the body if you can, and every field or header that the adapter would add.
        """
        raise self._missing("send_foreign")

    def outage(self) -> AbstractContextManager[object]:
        """Return a context manager that drops all open and new connections to the broker."""
        raise self._missing("outage")

    def slow_replies(self, seconds: float) -> AbstractContextManager[object]:
        """Return a context manager that holds up each of the broker's replies for `seconds`."""
        raise self._missing("slow_replies")

    def program(self, destination: Destination) -> str:
        """Return Python source that sets `transport`. A scorecard runs it in a new process.

        Override this if the transport cannot be pickled, or to leave out a proxy or test settings.
        If events hold items of a type of their own, set `item_type` too. It may use `Order`.
        """
        try:
            pickled = pickle.dumps(self.transport(destination))
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise NotImplementedError(
                f"{type(self).__name__} needs a `program` method to be measured, "
                f"since its transport cannot be pickled: {error}"
            ) from None
        return f"import pickle; transport = pickle.loads({pickled!r})"

    def _missing(self, method: str) -> Exception:
        return NotImplementedError(
            f"{type(self).__name__} needs a `{method}` method for the capabilities it declares"
        )
