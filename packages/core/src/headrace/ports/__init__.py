"""The protocols that an adapter implements, and the helpers that adapters share.

In these docstrings, *core* is the `headrace` package, which calls the adapter.
"""

from headrace.ports._abilities import (
    ByteBounded,
    ByteBoundedJobs,
    Migratable,
    OrderedJobs,
    PartitionOwner,
    Pingable,
    capacity_bytes_of,
    channel_name_of,
)
from headrace.ports._backlogs import Backlog, Observable, PartitionLag
from headrace.ports._bodies import StoresBodies
from headrace.ports._claims import Claim, ClaimStore
from headrace.ports._codec import CodecUnavailableError
from headrace.ports._commits import CommitTracker, LogReceipt, LostPlaceError
from headrace.ports._consumer import (
    Consumer,
    ReceiveLimits,
    Release,
    Subscription,
    SubscriptionContext,
)
from headrace.ports._events import EventRecords, EventSource
from headrace.ports._job_search import JobQuery, SearchableJobs
from headrace.ports._job_store import JobQueue, JobStore
from headrace.ports._jobs import Job, JobCounts, JobMoves, JobState, JobWatchers, TakenJobs
from headrace.ports._leases import Lease, LeaseStore
from headrace.ports._messages import (
    ID_HEADER,
    KEY_HEADER,
    NO_HEADERS,
    Delivery,
    Failure,
    Headers,
    Ordering,
    Outcome,
    Outgoing,
    StoredBody,
)
from headrace.ports._permissions import NeedsPermissions, Permission, Use
from headrace.ports._producer import Producer, Sender, SendFeatures, SendLimits
from headrace.ports._rates import RateRequest, RateStore, Reservation, reserve_in
from headrace.ports._recovery import Browsable, HasRedriveQueue, Sampleable, Seekable, Unwraps
from headrace.ports._rules import Diagnosable, Diagnostic, FifoCapable, Identifiable, Role
from headrace.ports._runs import Run, RunReader
from headrace.ports._ticks import LeaseGuardedJobs
from headrace.ports._transactions import Transaction, TransactionalStore
from headrace.ports._unpacked import report_unpacked

__all__ = [
    "ID_HEADER",
    "KEY_HEADER",
    "NO_HEADERS",
    "Backlog",
    "Browsable",
    "ByteBounded",
    "ByteBoundedJobs",
    "Claim",
    "ClaimStore",
    "CodecUnavailableError",
    "CommitTracker",
    "Consumer",
    "Delivery",
    "Diagnosable",
    "Diagnostic",
    "EventRecords",
    "EventSource",
    "Failure",
    "FifoCapable",
    "HasRedriveQueue",
    "Headers",
    "Identifiable",
    "Job",
    "JobCounts",
    "JobMoves",
    "JobQuery",
    "JobQueue",
    "JobState",
    "JobStore",
    "JobWatchers",
    "Lease",
    "LeaseGuardedJobs",
    "LeaseStore",
    "LogReceipt",
    "LostPlaceError",
    "Migratable",
    "NeedsPermissions",
    "Observable",
    "OrderedJobs",
    "Ordering",
    "Outcome",
    "Outgoing",
    "PartitionLag",
    "PartitionOwner",
    "Permission",
    "Pingable",
    "Producer",
    "RateRequest",
    "RateStore",
    "ReceiveLimits",
    "Release",
    "Reservation",
    "Role",
    "Run",
    "RunReader",
    "Sampleable",
    "SearchableJobs",
    "Seekable",
    "SendFeatures",
    "SendLimits",
    "Sender",
    "StoredBody",
    "StoresBodies",
    "Subscription",
    "SubscriptionContext",
    "TakenJobs",
    "Transaction",
    "TransactionalStore",
    "Unwraps",
    "Use",
    "capacity_bytes_of",
    "channel_name_of",
    "report_unpacked",
    "reserve_in",
]
