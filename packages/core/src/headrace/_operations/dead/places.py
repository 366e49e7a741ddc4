"""A place where a channel's dead letters are, and all that operators can do there."""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import aclosing
from typing import Literal, TypeAlias

from msgspec import Struct, structs

from headrace._errors import DecodeError, HeadraceError, InvalidMessageError, UnsupportedError
from headrace._operations.dead.in_jobs import JobShelf
from headrace._operations.dead.in_queue import QueueShelf
from headrace._operations.dead.letters import Letter, Selection
from headrace._operations.dead.shelf import PREVIEW_BYTES, Shelf
from headrace._operations.dead.way_back import Send, WayBack
from headrace._operations.probes import explain
from headrace.ports._job_connections import MAX_MESSAGE_BYTES

PlaceName: TypeAlias = Literal["jobs", "target", "redrive"]
Record: TypeAlias = Callable[[str, str, str], Awaitable[None]]
"""Takes the user, the verb and the details."""

EVERYTHING = Selection()
_REASONS_KEPT = 5
_AMBIGUOUS = "it may be another channel's, or another app's; to act on it anyway, name its id"
_LEFT_BEHIND = "it was sent back, but could not be deleted here; purge it"


class Progress(Struct, kw_only=True):
    """How far a redrive or a purge has come."""

    done: int = 0
    failed: int = 0
    """These letters are still where they were."""

    reasons: list[str] = []
    """The first few distinct reasons why some failed."""

    def _fail(self, reason: str, count: int = 1, letter: Letter | None = None) -> None:
        self.failed += count
        is_new = not any(each.startswith(reason) for each in self.reasons)
        if count and is_new and len(self.reasons) < _REASONS_KEPT:
            self.reasons.append(reason + (f" (first with id {letter.id!r})" if letter else ""))


class Place:
    """One of the places where a channel's dead letters are. Get them from `Operations.places`.

    Each change takes the name of the `user` who asked for it, for the record.
    """

    def __init__(
        self,
        name: PlaceName,
        label: str,
        shelf: Shelf | str,
        channel: str,
        way_back: WayBack,
        record: Record,
        *,
        is_shared: bool = False,
        others: Collection[str] = (),
    ) -> None:
        self.name = name
        """`jobs` for dead jobs, `target` for `dead_letter=`, `redrive` for a redrive queue."""

        self.label = label
        self.unreadable = shelf if isinstance(shelf, str) else None
        """Why its letters cannot be read, if they cannot."""

        self.is_sampled = isinstance(shelf, QueueShelf)
        """Reading it receives messages and gives them back, so do that only when asked to."""

        self.can_purge = isinstance(shelf, Shelf) and shelf.can_remove
        """If not, a redrive leaves the letters here too, and an edit must redrive at once."""

        self.can_redrive = isinstance(shelf, Shelf) and (name == "jobs" or way_back.is_open)
        self.needs_to_source = name != "jobs" and way_back.reaches_others
        """A redrive reaches other consumers too, and so needs `to_source=True`."""

        self._shelf_or_reason = shelf
        self._channel = channel
        self._way_back = way_back
        self._record = record
        self._is_shared = is_shared
        self._others = others

    @property
    def _shelf(self) -> Shelf:
        if isinstance(self._shelf_or_reason, str):
            raise UnsupportedError(f"{self.label}: {self._shelf_or_reason}")
        return self._shelf_or_reason

    @property
    def may_hold_more(self) -> bool:
        """Whether the last `find` may have missed letters, as behind others in a FIFO queue."""
        return not self._shelf.saw_all

    def _chosen(self, letters: Sequence[Letter], selection: Selection) -> list[Letter]:
        """A letter of a channel that the app lacks is shown, since ours may have been renamed."""
        return [e for e in letters if e.channel not in self._others and selection.matches(e)]

    def _is_surely_ours(self, letter: Letter) -> bool:
        if self.name != "target":
            return True
        return letter.channel == self._channel if letter.channel else not self._is_shared

    async def find(
        self, selection: Selection = EVERYTHING, limit: int = 50, *, whole: bool = False
    ) -> list[Letter]:
        """Return up to `limit` letters. Unless `whole`, each has only the start of its body."""
        found: list[Letter] = []
        async with aclosing(self._shelf.read(selection, wanted=limit, whole=whole)) as chunks:
            async for chunk in chunks:
                chosen = self._chosen(chunk, selection)
                found += chosen if whole else map(_preview, chosen)
                if len(found) >= min(limit, len(selection.refs) or limit):
                    break
        return found[:limit]

    def require(self, verb: str, *, to_source: bool = False) -> None:
        """Raise `UnsupportedError` now, if a `"redrive"` or a `"purge"` would."""
        if not self._shelf.can_remove and verb == "purge":
            raise UnsupportedError(f"{self.label} is a log, so its records cannot be purged")
        if verb == "redrive" and self.name != "jobs":
            self._way_back.require_open(to_source)

    @staticmethod
    def causes(letters: Sequence[Letter]) -> list[tuple[str, int]]:
        """Count the letters by cause, the commonest first."""
        return Counter(each.cause for each in letters).most_common()

    async def edit(
        self, ref: str, body: bytes, *, user: str, redrive: bool = False, to_source: bool = False
    ) -> None:
        """Give a letter another body. Raises `DecodeError` if that is not a valid item."""
        if len(body) > MAX_MESSAGE_BYTES:
            raise InvalidMessageError(f"the body has {len(body)} bytes, and the limit is 8 MiB")
        if redrive:
            self.require("redrive", to_source=to_source)
        selection = Selection(refs=[ref])
        async with aclosing(self._shelf.read(selection, wanted=1, whole=True)) as chunks:
            async for chunk in chunks:
                for letter in self._chosen(chunk, selection):
                    await self._edit(letter, body, redrive, to_source)
                    verb = "edit and redrive" if redrive else "edit"
                    await self._record(user, verb, f"the letter with id {letter.id}")
                    return
        raise HeadraceError("that letter is no longer there; it may have been redriven or purged")

    async def _edit(self, letter: Letter, body: bytes, redrive: bool, to_source: bool) -> None:
        try:
            if not await self._way_back.items_in(body, letter.headers):
                raise DecodeError("it holds no item")
        except DecodeError as refusal:
            reason = refusal if body.strip() else "it is empty"
            raise DecodeError(f"the new body is not a valid item: {reason}") from None
        shelf = self._shelf
        if self.name == "jobs" or not redrive:
            await shelf.replace_body(letter, body)
        if redrive and self.name == "jobs":
            assert isinstance(shelf, JobShelf)
            await shelf.requeue([letter])
        elif redrive:
            async with self._way_back.opened(to_source) as send:
                if (error := (await send([structs.replace(letter, body=body)]))[0]) is not None:
                    raise error
            if shelf.can_remove and not await shelf.remove([letter]):
                raise HeadraceError(_LEFT_BEHIND)

    async def redrive(
        self,
        selection: Selection,
        *,
        user: str,
        to_source: bool = False,
        on_progress: Callable[[Progress], None] | None = None,
    ) -> Progress:
        """Send letters back to their channel. Each is deleted only after it was accepted there."""
        shelf = self._shelf
        if self.name == "jobs":
            assert isinstance(shelf, JobShelf)
            return await self._each(
                "redrive", selection, _counted(shelf.requeue), user, on_progress
            )
        async with self._way_back.opened(to_source) as send:

            async def send_back(letters: list[Letter], progress: Progress) -> None:
                await self._send_back(send, letters, progress)

            return await self._each("redrive", selection, send_back, user, on_progress)

    async def _send_back(self, send: Send, letters: list[Letter], progress: Progress) -> None:
        accepted = []
        for letter, error in zip(letters, await send(letters), strict=True):
            if error is None:
                accepted.append(letter)
            else:
                progress._fail(explain(error), letter=letter)
        can_remove = accepted and self._shelf.can_remove
        gone = await self._shelf.remove(accepted) if can_remove else len(accepted)
        progress.done += gone
        progress._fail(_LEFT_BEHIND, len(accepted) - gone)

    async def purge(
        self,
        selection: Selection,
        *,
        user: str,
        on_progress: Callable[[Progress], None] | None = None,
    ) -> Progress:
        """Delete letters for good."""
        self.require("purge")
        return await self._each("purge", selection, _counted(self._shelf.remove), user, on_progress)

    async def _each(
        self,
        verb: str,
        selection: Selection,
        act: Callable[[list[Letter], Progress], Awaitable[None]],
        user: str,
        on_progress: Callable[[Progress], None] | None,
    ) -> Progress:
        progress, whole = Progress(), verb == "redrive" and self.name != "jobs"
        is_sure = selection.refs or selection.ids
        try:
            async with aclosing(self._shelf.read(selection, wanted=None, whole=whole)) as chunks:
                async for chunk in chunks:
                    chosen = self._chosen(chunk, selection)
                    sure = [each for each in chosen if is_sure or self._is_surely_ours(each)]
                    progress._fail(_AMBIGUOUS, len(chosen) - len(sure))
                    if sure:
                        await act(sure, progress)
                    if on_progress is not None:
                        on_progress(progress)
                    if selection.refs and progress.done + progress.failed >= len(selection.refs):
                        break
        finally:
            if progress.done or progress.failed:
                failures = f", {progress.failed:,} failed" if progress.failed else ""
                await self._record(user, verb, f"{progress.done:,} from {self.label}{failures}")
        return progress


def _counted(
    change: Callable[[Sequence[Letter]], Awaitable[int]],
) -> Callable[[list[Letter], Progress], Awaitable[None]]:
    async def act(letters: list[Letter], progress: Progress) -> None:
        progress.done += (changed := await change(letters))
        progress._fail("it was changed by someone else meanwhile", len(letters) - changed)

    return act


def _preview(letter: Letter) -> Letter:
    if letter.body is None or len(letter.body) <= PREVIEW_BYTES:
        return letter
    return structs.replace(letter, body=letter.body[:PREVIEW_BYTES])
