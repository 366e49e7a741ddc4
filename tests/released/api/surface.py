"""Everything public in a tree's packages, as a mapping from each name to the facts about it."""

import importlib
import json
import sys
import tomllib
from pathlib import Path

from .commands import describe_command, describe_plugin, describe_script
from .names import describe_modules


def describe_tree(tree):
    """The tree's packages must be the ones that Python imports."""
    surface, modules = {}, []
    for name, path in _public_modules(tree):
        if path.stem == "__main__" or '__name__ == "__main__"' in path.read_text("utf-8"):
            surface |= describe_script(name.removesuffix(".__main__"), path)
        if path.stem != "__main__":
            modules.append(module := importlib.import_module(name))
            assert path.samefile(module.__file__), f"{name} was imported from {module.__file__}"
    surface |= describe_modules(modules)
    for path in sorted(tree.glob("packages/*/pyproject.toml")):
        project = tomllib.loads(path.read_text("utf-8"))["project"]
        for name, target in project.get("scripts", {}).items():
            module, _, attribute = target.partition(":")
            surface |= describe_command(name, getattr(importlib.import_module(module), attribute))
        for target in project.get("entry-points", {}).get("pytest11", {}).values():
            surface |= describe_plugin(target)
    return surface


def _public_modules(tree):
    for source in sorted(tree.glob("packages/*/src")):
        for path in sorted(source.rglob("*.py")):
            parts = path.relative_to(source).with_suffix("").parts
            name = ".".join(parts).removesuffix(".__init__")
            if "._" not in name.removesuffix(".__main__"):
                yield name, path


def to_text(surface):
    """JSON, with a line for each name."""
    lines = [f"  {json.dumps(name)}: {json.dumps(surface[name])}" for name in sorted(surface)]
    return "{\n" + ",\n".join(lines) + "\n}"


if __name__ == "__main__":
    print(to_text(describe_tree(Path(sys.argv[1]))))
