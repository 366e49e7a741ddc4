"""From a URL to connections, which each event loop holds only while it uses them."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from headrace import ConfigurationError
from headrace.ports import JobWatchers
from headrace_sql._database import Database, Rows, Statement

_SQLITE = "sqlite:///"
_POSTGRES = ("postgresql://", "postgres://")


@dataclass
class _Session:
    database: Database
    users: int = 0
    is_open: bool = False
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)
    watchers: int = 0
    listening: asyncio.Task[Any] | None = None


class Connector:
    """Opens the database for a loop's first user, and closes it after its last."""

    def __init__(self, url: str) -> None:
        self.url = _checked(url)
        self.label = self.url if url.startswith(_SQLITE) else _without_secrets(url)
        self._watchers = JobWatchers()
        self._sessions: dict[asyncio.AbstractEventLoop, _Session] = {}  # each by its own thread

    async def __aenter__(self) -> _Session:
        loop = asyncio.get_running_loop()
        if loop not in self._sessions:
            self._sessions[loop] = _Session(self._new_database())
        session = self._sessions[loop]
        session.users += 1
        if not session.is_open:
            try:
                async with session.opening:
                    if not session.is_open:
                        await self._abandon_closed_loops()
                        await session.database.open()
                        session.is_open = True
            except BaseException:
                await self.__aexit__()
                raise
        return session

    async def __aexit__(self, *exc_info: object) -> None:
        loop = asyncio.get_running_loop()
        session = self._sessions.get(loop)
        if session is None:  # the block outlived the loop that entered it
            await self._abandon_closed_loops()
            return
        session.users -= 1
        if not session.users:
            del self._sessions[loop]
            await session.database.close()

    async def run(self, statement: Statement, given: Rows = (), /, **arguments: Any) -> Rows:
        if statement.given and not given:
            return []
        async with self as session:
            return await session.database.run(statement, given, arguments)

    @asynccontextmanager
    async def watch(self, queue: str, wake: Callable[[], None]) -> AsyncIterator[None]:
        async with self as session:
            session.watchers += 1
            listening = session.listening or asyncio.create_task(session.database.listen())
            session.listening = listening
            try:
                with self._watchers.watching(queue, wake):
                    yield
            finally:
                session.watchers -= 1
                if not session.watchers:
                    session.listening = None
                    listening.cancel()
                    await asyncio.wait([listening])

    async def _abandon_closed_loops(self) -> None:
        for loop in self._sessions.copy():
            if loop.is_closed() and (session := self._sessions.pop(loop, None)):
                await session.database.abandon()

    def _new_database(self) -> Database:
        # Imported here, so that making a store loads no driver.
        if self.url.startswith(_SQLITE):
            from headrace_sql._sqlite import Sqlite

            return Sqlite(self.url.removeprefix(_SQLITE), self.label, self._watchers)
        try:
            from headrace_sql._postgres import Postgres
        except ModuleNotFoundError as error:
            raise ConfigurationError(
                "HR014",
                f"{self.label} needs asyncpg; install headrace-sql with its extra [postgres]",
            ) from error
        return Postgres(self.url, self.label, self._watchers)


def _checked(url: str) -> str:
    """The URL, with a relative path made absolute so that a later `chdir` cannot move the store."""
    if isinstance(url, str) and "\0" not in url:
        if url.startswith(_POSTGRES):
            return url
        if url.startswith(_SQLITE) and (path := url.removeprefix(_SQLITE)) not in ("", ":memory:"):
            return _SQLITE + os.path.abspath(path)
    raise ConfigurationError(
        "HR006",
        "url must be sqlite:///relative/file, sqlite:////absolute/file or postgresql://..., "
        f"got {_without_secrets(str(url))!r}; for a store with no file, use MemoryStore",
    )


def _without_secrets(url: str) -> str:
    """Drop the user, password and options, even where a password is not properly escaped."""
    url = re.sub(r"(?is)password\s*=.*", "", url)
    return re.sub(r"(?s)^([\w+]+://)?.*@", r"\1", url).partition("?")[0]
