"""The check of the API, tried on a small library that is edited in one way at a time."""

import importlib.util
import itertools
import sys

import pytest

from .api.commands import describe_command
from .api.names import describe_modules
from .api.rules import breaks

LIBRARY = """
import abc, enum
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import Generic, Literal, Protocol, TypedDict, TypeVar, Unpack, runtime_checkable
import click
from msgspec import Struct

__all__ = ["App", "Base", "Control", "Harness", "Host", "ID", "Job", "Late", "Reply", "Sender"]
__all__ += ["Options", "State", "Store", "Writer", "send"]

T = TypeVar("T")
ID = "x-id"
Host = Literal["worker", "lambda"]

class Options(TypedDict, total=False):
    capacity: int

async def send(item, /, queue, delay=0.0, *rest, key=None, urgent=False, **more): ...

class Base(Exception): ...

class Late(Base, TimeoutError):
    def __init__(self, message):
        self.items = []

class State(enum.Enum):
    WAITING = "waiting"
    DEAD = "dead"

class Job(Struct, frozen=True):
    id: str
    state: State = State.WAITING
    tries: int = 1

@dataclass
class Reply:
    headers: dict = field(default_factory=dict)

class _Mixin:
    def stats(self): ...

class App(_Mixin, Generic[T]):
    patience = 30
    def add(self, channel, **options: Unpack[Options]): ...
    async def __aenter__(self): ...
    @asynccontextmanager
    async def running(self): yield
    @classmethod
    def of(cls, name): ...
    @property
    def health(self): ...

class Control:
    def __init__(self, binding): ...

class Harness(abc.ABC):
    def create(self): ...

class Sender(Protocol):
    async def send(self, batch): ...

@runtime_checkable
class Store(Protocol):
    def queue(self): ...

class Writer(Protocol):
    async def write(self, item): ...

@click.group()
def main(): ...

@main.command("run")
@click.argument("target")
@click.option("-c", "--channel", multiple=True)
@click.option("--level", type=click.Choice(["info", "debug"]), default="info")
@click.option("--limit", type=click.IntRange(1, 100))
@click.option("--json", is_flag=True)
def command(**given): ...
"""

SEND = "    async def send(self, batch): ..."
QUEUE = "    def queue(self): ..."
WRITE = "    async def write(self, item): ..."
HEALTH = "    @property\n    def health(self): ..."
JSON = '@click.option("--json", is_flag=True)'

# The text to replace, its replacement, and what the check must say.
BREAKING = [
    ('"Writer", "send"', '"Writer"', "lib.send is gone"),
    ("def stats(", "def statistics(", "lib.App.stats is gone"),
    ("def __aenter__", "def enter", "lib.App.__aenter__ is gone"),
    (HEALTH, "", "lib.App.health is gone"),
    ("self.items", "self._items", "lib.Late.items is gone"),
    ("    tries: int = 1", "", "lib.Job.tries is gone"),
    ('    DEAD = "dead"', "", "lib.State.DEAD is gone"),
    ('"dead"', '"gone"', "lib.State.DEAD changed its value from 'dead' to 'gone'"),
    ('"x-id"', '"id"', "lib.ID changed its value from 'x-id' to 'id'"),
    ("patience = 30", "patience = 3", "lib.App.patience changed its value from 30 to 3"),
    (', "lambda"]', "]", "lib.Host lost the choice lambda"),
    ("/, queue,", "/, name,", "lib.send lost the parameter queue"),
    ("key=None", "group=None", "lib.send lost the parameter key"),
    ("item, /, queue,", "item, queue, /,", "lib.send lost the parameter queue"),
    ("*rest", "*", "lib.send lost the parameter rest"),
    (", **more", "", "lib.send lost the parameter more"),
    ("capacity: int", "size: int", "lib.App.add lost the parameter capacity"),
    (", total=False", "", "lib.Options lost the default of capacity"),
    ("queue, delay=0.0", "delay=0.0, queue=None", "lib.send moved the parameter queue"),
    ("delay=0.0, *rest", "*rest, delay=0.0", "lib.send moved the parameter delay"),
    ("delay=0.0, *rest", "delay=0.0, ttl=1, *rest", "lib.send moved the parameter rest"),
    ("    tries:", "    due: int = 0\n    tries:", "lib.Job moved the parameter tries"),
    ("frozen=True", "frozen=True, kw_only=True", "lib.Job moved the parameter id"),
    ("delay=0.0", "delay=1.5", "lib.send changed the default of delay from 0 to 1.5"),
    ("urgent=False", "urgent=None", "lib.send changed the default of urgent from False to None"),
    ("key=None", "key=object()", "lib.send changed the default of key from None to ..."),
    (
        "= State.WAITING",
        "= State.DEAD",
        "lib.Job changed the default of state from State.WAITING to State.DEAD",
    ),
    ("factory=dict", "factory=list", "lib.Reply changed the default of headers from {} to ()"),
    ("delay=0.0", "delay", "lib.send lost the default of delay"),
    ("key=None", "token, key=None", "lib.send newly requires the parameter token"),
    ("(self, message)", "(self, message, code)", "lib.Late newly requires the parameter code"),
    ("async def send(item", "def send(item", "lib.send changed from async def to def"),
    ("def stats(", "async def stats(", "lib.App.stats changed from def to async def"),
    ("    @property\n", "", "lib.App.health changed from attribute to def"),
    (
        "@asynccontextmanager\n    async def",
        "@contextmanager\n    def",
        "lib.App.running changed from async to sync",
    ),
    ("    @classmethod\n", "", "lib.App.of stopped allowing calling on the class"),
    ("@dataclass\n", "@dataclass(frozen=True)\n", "lib.Reply.headers stopped allowing assignment"),
    ("@runtime_checkable\n", "", "lib.Store stopped allowing isinstance"),
    (", Generic[T]", "", "lib.App changed its type parameters from 1 to None"),
    ("Base, TimeoutError", "Base", "lib.Late lost the base class TimeoutError"),
    ("Base, TimeoutError", "TimeoutError", "lib.Late lost the base class Base"),
    (SEND, SEND + "\n    def close(self): ...", "lib.Sender newly requires close"),
    (SEND, SEND + "\n    limits: int", "lib.Sender newly requires limits"),
    (SEND, SEND + "\n    async def __aenter__(self): ...", "lib.Sender newly requires __aenter__"),
    (QUEUE, QUEUE + "\n    def size(self): return 0", "lib.Store newly requires size"),
    (QUEUE, "    @abc.abstractmethod\n" + QUEUE, "lib.Store newly requires queue"),
    ("def create", "@abc.abstractmethod\n    def create", "lib.Harness newly requires create"),
    (
        "(self, batch)",
        "(self, batch, wait=0)",
        "lib.Sender.send has the new parameter wait, which released adapters lack",
    ),
    ('command("run")', 'command("start")', "$ lib run is gone"),
    (JSON, "", "$ lib run --json is gone"),
    ('"-c", ', "", "$ lib run -c is gone"),
    ('@click.argument("target")', "", "$ lib run <argument 1> is gone"),
    (", is_flag=True", "", "$ lib run --json changed from flag to option"),
    (", multiple=True", "", "$ lib run --channel stopped allowing repeating"),
    (', "debug"]', "]", "$ lib run --level lost the choice debug"),
    ('="info"', '="debug"', "$ lib run --level changed its value from 'info' to 'debug'"),
    ("(1, 100)", "(2, 100)", "$ lib run --limit raised its minimum to 2"),
    ("(1, 100)", "(1, 99)", "$ lib run --limit lowered its maximum to 99"),
    (JSON, JSON + '\n@click.option("--to", required=True)', "$ lib run newly requires --to"),
    (JSON, JSON + '\n@click.argument("file")', "$ lib run newly requires <argument 2>"),
]

COMPATIBLE = [
    ('"Writer", "send"', '"Writer", "send", "main"'),
    (HEALTH, HEALTH + "\n    def schedule(self, cron): ..."),
    ("key=None", "transaction=None, key=None"),
    ("(cls, name)", "(cls, name, lease=30)"),
    ("(cls, name)", "(cls, name=None)"),
    ("key=None, urgent=False", "urgent=False, key=None"),
    ("(item, /,", "(value,"),
    ("delay=0.0", "delay: float = 0"),
    ("capacity: int", "capacity: int\n    ordered: bool"),
    ("**options: Unpack[Options]", "*, capacity=1024"),
    ("    tries: int = 1", "    tries: int = 1\n    due: float = 0"),
    ('    DEAD = "dead"', '    HELD = "held"\n    DEAD = "dead"'),
    ('"lambda"]', '"lambda", "cron"]'),
    ("Base(Exception)", "Base(OSError)"),
    ("_Mixin", "_Statistics"),
    ("App(_Mixin, Generic[T]):", "App(Generic[T]):\n    def stats(self): ..."),
    (HEALTH, "    health: str"),
    ("@asynccontextmanager\n    async def running(self): yield", "def running(self): ..."),
    ("(self, binding)", "(self, throttle, name)"),
    (WRITE, WRITE + "\n    async def flush(self): ..."),
    ("(self, item)", "(self, item, *, transaction=None)"),
    (JSON, JSON + '\n@click.option("--sql", is_flag=True)'),
    (JSON, JSON + '\n@click.argument("file", default="-")'),
    ('"target"', '"app"'),
    ('"debug"]', '"debug", "trace"]'),
    ("(1, 100)", "(0, 1000)"),
]


@pytest.fixture
def breaks_after(tmp_path, monkeypatch):
    numbers = itertools.count()

    def surface_of(source):
        # Each version lives in a private module of another name, which must make no difference.
        name = f"headrace_lib._version_{next(numbers)}"
        (path := tmp_path / f"{name}.py").write_text(source)
        spec = importlib.util.spec_from_file_location(name, path)
        monkeypatch.setitem(sys.modules, name, module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        module.__name__ = "lib"
        return describe_modules([module]) | describe_command("lib", module.main)

    def breaks_after(old, new):
        assert old in LIBRARY
        return breaks(surface_of(LIBRARY), surface_of(LIBRARY.replace(old, new)))

    return breaks_after


@pytest.mark.parametrize(("old", "new", "said"), BREAKING, ids=[each[2] for each in BREAKING])
def test_a_break_is_named(breaks_after, old, new, said):
    assert said in breaks_after(old, new)


@pytest.mark.parametrize(("old", "new"), COMPATIBLE)
def test_a_compatible_change_passes(breaks_after, old, new):
    assert breaks_after(old, new) == []
