"""The registry's client: credentials, caching, and what counts as an outage."""

import asyncio
import base64
import logging
import subprocess
import sys

import pytest

from headrace import ConfigurationError, DecodeError, InvalidMessageError
from headrace.ports import CodecUnavailableError
from headrace_conformance.faults import TcpProxy
from headrace_conformance.servers import schema_registry_server
from headrace_kafka.registry import Avro, SchemaRegistry

SEVEN = b"\0\0\0\0\x01\x0e"
LOGIN = "Basic " + base64.b64encode("ada:sésame/@1".encode()).decode()


async def write_seven(registry):
    assert await Avro(registry, '"int"', subject="s").encode(7) == (SEVEN, {})


@pytest.fixture
def proxy(server):
    with TcpProxy(server.url) as proxy:
        yield proxy


async def fresh_token():
    return "sésame".encode().hex()


@pytest.mark.parametrize(
    ("userinfo", "settings", "expected"),
    [
        ("", {"username": "ada", "password": "sésame/@1"}, LOGIN),
        ("ada:s%C3%A9same%2F%401@", {}, LOGIN),
        ("", {"token": "sesame\n"}, "Bearer sesame"),
        ("", {"token": lambda: "sesame"}, "Bearer sesame"),
        ("", {"token": fresh_token}, "Bearer 73c3a973616d65"),
        ("", {"headers": {"Authorization": "Own sesame"}}, "Own sesame"),
    ],
)
async def test_credentials_are_sent_and_never_shown(server, caplog, userinfo, settings, expected):
    caplog.set_level(logging.DEBUG)
    registry = SchemaRegistry(server.url.replace("//", f"//{userinfo}") + "/", **settings)
    await write_seven(registry)
    server.failure = 401, {"error_code": 401, "message": "Unauthorized"}
    with pytest.raises(CodecUnavailableError, match="HTTP 401: check the credentials") as caught:
        await Avro(registry).decode(SEVEN, {})
    assert [headers["Authorization"] for _, headers in server.requests] == [expected] * 2
    shown = f"{registry} {caught.value} {caplog.text}"
    assert "same" not in shown
    assert expected.split()[1] not in shown


async def test_a_certificate_is_checked(tls):
    serving, trusting = tls
    with schema_registry_server(serving) as server:
        await write_seven(SchemaRegistry(server.url, ssl_context=trusting))
        with pytest.raises(CodecUnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
            await write_seven(SchemaRegistry(server.url))


@pytest.mark.parametrize(
    ("failure", "reason"),
    [
        ((500, {"error_code": 50001, "message": "store down"}), "HTTP 500: store down"),
        ((429, {}), "HTTP 429"),
        ((403, {"error_code": 40301}), "grant these credentials access"),
        ((404, {"error_code": 404, "message": "HTTP 404 Not Found"}), "check the URL"),
        ((404, "<html>"), "check the URL"),
        ((200, "<html>Sign in"), "check the URL"),
        ((302, {}), "check the URL"),
    ],
)
async def test_whatever_is_not_about_the_schema_is_an_outage(server, registry, failure, reason):
    await write_seven(registry)
    codec, server.failure = Avro(registry), failure
    with pytest.raises(CodecUnavailableError, match=reason):
        await codec.decode(SEVEN, {})
    server.failure = None
    assert await codec.decode(SEVEN, {}) == (7,)


async def test_a_token_that_cannot_be_had_is_an_outage(server):
    with pytest.raises(CodecUnavailableError, match="KeyError"):
        await Avro(SchemaRegistry(server.url, token=lambda: {}["token"])).decode(SEVEN, {})


async def test_a_silent_server_is_an_outage_or_is_passed_over(server, proxy):
    with proxy.stalling(), pytest.raises(CodecUnavailableError, match=r"not answer in 0\.1 s"):
        await write_seven(SchemaRegistry(proxy.url, timeout=0.1))
    with proxy.refusing():
        registry = SchemaRegistry(f"{proxy.url}, {server.url}")
        await write_seven(registry)
    with proxy.stalling():  # the one that answered is now asked first
        assert await asyncio.wait_for(Avro(registry).decode(SEVEN, {}), 9) == (7,)


async def test_an_incompatible_schema_is_refused_in_the_registrys_words(server, registry):
    server.failure = 409, {"error_code": 409, "message": "READER_FIELD_MISSING_DEFAULT_VALUE"}
    with pytest.raises(InvalidMessageError, match=r"subject 's'.*MISSING_DEFAULT"):
        await write_seven(registry)


async def test_each_answer_is_asked_for_once(server, registry):
    codec = Avro(registry, '"int"', subject="s")
    unknown = SEVEN.replace(b"\x01", b"\x02")
    for _ in range(2):
        await asyncio.gather(*(codec.encode(n) for n in range(20)))
        bodies = [SEVEN, unknown] * 10
        found = await asyncio.gather(*(codec.decode(b, {}) for b in bodies), return_exceptions=True)
        assert [type(each) for each in found] == [tuple, DecodeError] * 10
    targets = sorted(target for target, _ in server.requests)
    assert targets == ["/schemas/ids/1", "/schemas/ids/2", "/subjects/s/versions"]


async def test_a_cancelled_caller_takes_no_other_with_it(registry):
    await write_seven(registry)
    codec = Avro(registry)
    first, second = (asyncio.create_task(codec.decode(SEVEN, {})) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    assert await second == (7,)


@pytest.mark.parametrize(
    ("url", "settings"),
    [
        ("", {}),
        ("registry:8081", {}),
        ("https://ada:ses/ame@registry", {}),
        ("https://ada:123/sesame@registry", {}),
        ("https://registry", {"username": "ada"}),
        ("https://ada:sesame@registry", {"token": "sesame"}),
        ("https://registry", {"timeout": 0}),
        ("https://ada:sesame@one,https://bo:sesame@two", {}),
        (5, {}),
        ([5], {}),
        ("https://registry", {"token": 5}),
        ("https://registry", {"username": "ada", "password": 5}),
        ("https://registry", {"headers": {"tenant": 5}}),
        ("https://registry", {"headers": ["tenant"]}),
        ("https://registry", {"ssl_context": "ca.pem"}),
    ],
)
def test_wrong_settings_are_refused_at_once(url, settings):
    with pytest.raises(ConfigurationError, match="HR006") as caught:
        SchemaRegistry(url, **settings)
    assert "ame@" not in str(caught.value)


def test_a_missing_extra_is_named(registry, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastavro", None)
    with pytest.raises(ConfigurationError, match=r"HR014.*fastavro.*\[avro\]"):
        Avro(registry)


def test_the_module_imports_no_extra():
    extras = {"aiokafka", "fastavro", "google.protobuf", "httpx", "jsonschema"}
    code = f"import sys, headrace_kafka.registry; assert not {extras} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
