"""The facts about commands and their flags, and about the pytest plugin."""

import contextlib
import importlib
import io
import re
import runpy
from types import SimpleNamespace
from unittest import mock

import click
import pytest

from .signatures import as_source


def describe_command(name, command):
    context = click.Context(command, **command.context_settings)
    return dict(_command(f"$ {name}", context.to_info_dict()["command"]))


def _command(name, command):
    required, position = [], 0
    for parameter in command["params"]:
        if parameter["param_type_name"] == "argument":
            position += 1
            spellings = [f"<argument {position}>"]
        else:
            spellings = parameter["opts"] + parameter["secondary_opts"]
        if parameter["required"]:
            required.append(max(spellings, key=len))
        for spelling in spellings:
            yield f"{name} {spelling}", _parameter(parameter)
    yield name, {"kind": "command", "requires": sorted(required)}
    for word, subcommand in command.get("commands", {}).items():
        yield from _command(f"{name} {word}", subcommand)


def _parameter(parameter):
    if parameter.get("is_flag"):
        return {"kind": "flag", "value": as_source(parameter["default"] is True)}
    accepted = parameter["type"]
    facts = {"kind": parameter["param_type_name"]}
    if not parameter["required"]:
        facts["value"] = as_source(parameter["default"])
    if parameter["multiple"] or parameter["nargs"] == -1:
        facts["allows"] = ["repeating"]
    if "choices" in accepted:
        facts["choices"] = sorted(accepted["choices"])
    return facts | {end: accepted[end] for end in ("min", "max") if accepted.get(end) is not None}


def describe_script(module, path):
    """The flags that `python -m MODULE --help` lists."""
    with (
        contextlib.redirect_stdout(io.StringIO()) as shown,
        contextlib.suppress(SystemExit),
        mock.patch("sys.argv", [module, "--help"]),
        mock.patch.dict("os.environ", PYTHON_COLORS="0"),
    ):
        runpy.run_path(str(path), run_name="__main__")
    flags = sorted(re.findall(r"^  (?:-\w, )?(--[\w-]+)", shown.getvalue(), re.MULTILINE))
    return {f"$ python -m {module}": {"kind": "command", "choices": flags}}


def describe_plugin(module_name):
    plugin = importlib.import_module(module_name)
    fixture_type = type(pytest.fixture(lambda: None))
    surface = {
        f"pytest fixture {name}": {"kind": "fixture"}
        for name, value in vars(plugin).items()
        if isinstance(value, fixture_type) and not name.startswith("_")
    }

    def add_option(*spellings, **settings):
        facts = {"kind": "flag" if settings.get("action") == "store_true" else "option"}
        surface.update({f"$ pytest {spelling}": facts for spelling in spellings})

    if hasattr(plugin, "pytest_addoption"):
        parser = SimpleNamespace(addoption=add_option, getgroup=lambda *names: parser)
        plugin.pytest_addoption(parser)
    for other in getattr(plugin, "pytest_plugins", ()):
        surface |= describe_plugin(other)
    return surface
