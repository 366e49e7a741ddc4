"""Counting and logging what becomes of a channel's items."""

from headrace._engine.entry import Entry, ids_of
from headrace._engine.verdict import DEAD, DONE
from headrace._log import describe, list_ids, logger


class Counters:
    """They outlive each start of the app. Any thread may read them."""

    def __init__(self, channel: str) -> None:
        self.channel = channel
        self.written = self.processed = self.failed = 0
        self.retried = self.dead_lettered = self.dropped = 0
        self.last_error: BaseException | None = None
        self.lag: float | None = None
        self.reconnecting = False
        """The latest poll, or the latest try to subscribe, failed."""

        self.receive_faults = 0
        """How many in a row."""

        self.unreachable = False
        """The broker did not answer the latest ping."""

        self.codec_unavailable = False

    def reconnected(self) -> None:
        self.reconnecting, self.receive_faults = False, 0

    def warn(self, error: Exception, doing: str = "") -> None:
        self.last_error = error
        logger.warning("channel %r: %s%s", self.channel, doing, describe(error))

    def record(self, entries: list[Entry], after_failure: str) -> None:
        """Count verdicts, and log each error once. `after_failure` says where its items go."""
        failures: dict[tuple[int, object], list[Entry]] = {}
        for entry in entries:
            verdict = entry.verdict
            if verdict.fate is DONE:
                self.processed += 1
            elif verdict.error is not None:
                failures.setdefault((id(verdict.error), verdict.fate), []).append(entry)
        for group in failures.values():
            self._report(group, after_failure)

    def _report(self, group: list[Entry], after_failure: str) -> None:
        verdict = group[0].verdict
        self.failed += len(group)
        self.last_error = verdict.error
        if verdict.fate is DEAD:
            self.dead_lettered += len(group)
            after_failure = "sent to the dead-letter target"
        logger.error(
            "channel %r: %d item(s) %s (ids %s); %s",
            self.channel,
            len(group),
            "failed" if group[0].undecodable is None else "could not be decoded",
            list_ids(ids_of(group)),
            after_failure,
            exc_info=verdict.error,
        )
