"""Owns one shard for a time: reads it, saves its checkpoint, and lets go of it."""

import asyncio
import contextlib
import logging
from typing import Final

from msgspec.structs import replace

from headrace import TransportError
from headrace.ports import Lease
from headrace_kinesis._reading.checkpoints import Checkpoint
from headrace_kinesis._reading.intake import Intake
from headrace_kinesis._reading.leases import HeldLease
from headrace_kinesis._reading.reader import ShardReader
from headrace_kinesis._reading.ticker import Ticker

logger = logging.getLogger("headrace.kinesis")

# In lease timeouts.
_RENEW_AFTER: Final = 0.3
_GIVE_UP_AFTER: Final = 0.9  # before any other worker may take the shard
_HANDOVER_WAIT: Final = 3


class ShardOwner:
    def __init__(
        self,
        shard: str,
        lease: HeldLease,
        checkpoint: Checkpoint,
        reader: ShardReader,
        intake: Intake,
        lease_timeout: float,
    ) -> None:
        self._lease = lease
        self.reader = reader
        self._shard = shard
        self._checkpoint = self._saved = checkpoint
        self._intake = intake
        self._timeout = lease_timeout
        self._handover: asyncio.Task[None] | None = None
        self._ticker = Ticker(lease_timeout)
        self._is_closing = False
        intake.add(shard, self)

    async def run(self) -> None:
        """Hold the shard until it is finished, handed over, lost or closed."""
        try:
            async with asyncio.TaskGroup() as tasks:
                reading = tasks.create_task(self._read())
                released = await self._keep(tasks)
                reading.cancel()
                if self._handover is not None:
                    self._handover.cancel()
            if not released and not self._is_closing:
                logger.warning("lost the lease of %s; its records in hand will repeat", self._shard)
                self._intake.remove(self._shard)
                await self._intake.context.revoke([self._shard], 0)
        finally:
            self._advance()
            self._intake.remove(self._shard)

    def close(self) -> None:
        """Make `run` save what is settled, let go of the lease and return."""
        self._is_closing = True
        self._ticker.hurry()

    def observe(self, lease: Lease) -> None:
        """Learn from a listing that the lease was lost or asked for."""
        self._lease.observe(lease)
        if not self._lease.is_ours or (self._lease.is_wanted and self._handover is None):
            self._ticker.hurry()

    @property
    def unsaved(self) -> str | None:
        """The sequence number up to which records were settled, if it was not stored."""
        handled = self._checkpoint.handled
        return handled[0] if handled and handled != self._saved.handled else None

    @property
    def is_certain(self) -> bool:
        """Whether no other worker can have taken the shard. It needs no timer to have run."""
        return self._lease.is_ours and asyncio.get_running_loop().time() < self._gives_up_at

    @property
    def _gives_up_at(self) -> float:
        return self._lease.written_at + _GIVE_UP_AFTER * self._timeout

    async def _read(self) -> None:
        try:
            await self.reader.run()
        except Exception as error:
            self._intake.report(error)

    async def _keep(self, tasks: asyncio.TaskGroup) -> bool:
        """Tend the lease. True once it is released, and False if it was lost."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as expiry:
                while self._lease.is_ours:
                    expiry.reschedule(self._gives_up_at)
                    await self._ticker.wait()
                    if self._lease.is_wanted and self._handover is None:
                        self._handover = tasks.create_task(self._wind_down())
                    is_last_chance = self._is_closing
                    try:
                        if await self._save():
                            return True
                    except TransportError as error:
                        self._intake.report(error)
                        if is_last_chance:
                            break
        return False

    async def _wind_down(self) -> None:
        """Let the running batches end. The lease is renewed meanwhile, so none runs twice."""
        self._intake.stop_delivering(self._shard)
        await self._intake.context.revoke([self._shard], _HANDOVER_WAIT * self._timeout)
        self._ticker.hurry()

    def _advance(self) -> None:
        """Move the checkpoint over what has been settled. Storing it is up to `_save`."""
        for receipt in self._intake.commits.unsaved():
            if receipt.partition == self._shard:
                self._checkpoint = Checkpoint(handled=receipt.position)
                self._intake.commits.saved(receipt)

    async def _save(self) -> bool:
        """Write the lease if there is a reason to. True if that released it."""
        self._advance()
        if self.reader.is_exhausted and self._intake.commits.is_settled(self._shard):
            self._checkpoint = replace(self._checkpoint, finished=True)

        handed_over = self._handover is not None and self._handover.done()
        release = self._is_closing or handed_over or self._checkpoint.finished
        age = asyncio.get_running_loop().time() - self._lease.written_at
        is_due = release or self._checkpoint != self._saved or age >= _RENEW_AFTER * self._timeout
        if not is_due or not await self._lease.write(self._checkpoint, release=release):
            return False
        self._saved = self._checkpoint
        return release
