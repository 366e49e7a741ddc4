"""Requests to a registry's servers, and which failures are an outage."""

import asyncio
import base64
import inspect
import ssl
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar
from urllib.parse import unquote, urlsplit

import msgspec

from headrace import HeadraceError
from headrace.ports import CodecUnavailableError
from headrace_kafka.registry._settings import library, require

T = TypeVar("T")
Token: TypeAlias = str | Callable[[], str | Awaitable[str]]

_CONTENT_TYPE = "application/vnd.schemaregistry.v1+json"
_ABOUT_THE_SCHEMA = (404, 409, 422)
_REMEDIES = {
    401: "check the credentials",
    403: "grant these credentials access to the subject",
    404: "check the URL",
}


class RefusalError(HeadraceError):
    """A working registry does not have the schema, or will not take it."""


class _Problem(msgspec.Struct):
    error_code: int = 0
    message: str = ""


class Servers:
    """Each request makes its own connection. They are few, and a codec is never closed."""

    def __init__(
        self,
        urls: Sequence[str],
        login: tuple[str, str] | None,
        token: Token | None,
        headers: Mapping[str, str],
        ssl_context: ssl.SSLContext | None,
        timeout: float,
    ) -> None:
        self._httpx = library("httpx", "SchemaRegistry", "[avro], [protobuf] or [json-schema]")
        addresses = [_split(url) for url in urls]
        self.urls = [url for url, _ in addresses]
        self._headers = {"Accept": _CONTENT_TYPE, "Content-Type": _CONTENT_TYPE, **headers}
        logins = {found for _, found in addresses if found}
        require(len(logins) < 2, "a schema registry's URLs hold different logins; use one for all")
        if login := login or next(iter(logins), None):
            require(token is None, "SchemaRegistry takes a login or a token; leave one out")
            encoded = base64.b64encode(":".join(login).encode()).decode()
            self._headers["Authorization"] = f"Basic {encoded}"
        self._token = token
        self._ssl_context = ssl_context
        self._timeout = timeout

    async def ask(self, path: str, answer: type[T], body: object = None) -> T:
        """GET, or POST a body. Try each server once, starting with the last that answered."""
        failures = []
        for url in self.urls:
            try:
                async with asyncio.timeout(self._timeout):
                    response = await self._request(url + path, body)
            except TimeoutError:
                failures.append(f"{url} did not answer in {self._timeout:g} s")
                continue
            except (self._httpx.NetworkError, OSError) as error:
                failures.append(f"{url} cannot be reached ({type(error).__name__}: {error})")
                continue
            except Exception as error:  # its text may quote a header, or the token's source
                failures.append(f"the request to {url} failed ({type(error).__name__})")
                continue
            status = response.status_code
            if status == 200 and (found := _parsed(response.content, answer)) is not None:
                self.urls = [url, *(other for other in self.urls if other != url)]
                return found
            problem = _parsed(response.content, _Problem) or _Problem()
            # A wrong path or a gateway gives the same statuses, without a code of the registry's.
            if status in _ABOUT_THE_SCHEMA and problem.error_code not in (0, 404):
                raise RefusalError(f"{problem.message[:1000]} (error {problem.error_code})")
            remedy = _REMEDIES.get(404 if status < 400 else status, problem.message[:200])
            failures.append(f"{url} answered {path} with HTTP {status}: {remedy}".rstrip(": "))
        raise CodecUnavailableError(f"the schema registry is unavailable: {'; '.join(failures)}")

    async def _request(self, url: str, body: object) -> Any:
        headers = dict(self._headers)
        if self._token is not None:
            token = self._token() if callable(self._token) else self._token
            token = await token if inspect.isawaitable(token) else token
            headers["Authorization"] = f"Bearer {token.strip()}"
        if self._ssl_context is None:  # loading the certificates would block the loop
            self._ssl_context = await asyncio.to_thread(ssl.create_default_context)
        async with self._httpx.AsyncClient(verify=self._ssl_context, timeout=None) as client:
            if body is None:
                return await client.get(url, headers=headers)
            return await client.post(url, headers=headers, content=msgspec.json.encode(body))


def _parsed(content: bytes, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(content, type=kind)
    except msgspec.DecodeError:
        return None


def _split(url: str) -> tuple[str, tuple[str, str] | None]:
    """The address, which is safe to log, and any login that was in it."""
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    require(
        is_valid and "@" not in parts.path and not (parts.query or parts.fragment),
        "a schema registry's URL is like https://host:8081; if it holds a password with "
        "punctuation, pass username= and password= instead",
    )
    address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
    if parts.username is None:
        return address, None
    return address, (unquote(parts.username), unquote(parts.password or ""))
