"""What import-linter cannot say, such as that a stranger's adapter can do all that ours do."""

import ast
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

SOURCES = sorted(Path(__file__).parents[1].glob("packages/*/src/*/__init__.py"))
PACKAGES = [source.parent for source in SOURCES]


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.name)
def test_no_package_imports_a_private_name_of_another(package):
    names = {name for path in package.rglob("*.py") for name in imported_names(path)}
    foreign = {name for name in names if name.partition(".")[0] != package.name}
    assert foreign
    assert [name for name in foreign if name.startswith("headrace") and "._" in name] == []


def test_no_import_circle_runs_through_an_init_module():
    settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    contracts = settings["tool"]["importlinter"]["contracts"]
    (acyclic,) = (each["ancestors"] for each in contracts if each["type"] == "acyclic_siblings")
    graph = grimp.build_graph(*acyclic, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert any(imports.values())
    TopologicalSorter(imports).prepare()  # its CycleError names the circle


def test_importing_the_adapters_imports_no_sdk():
    adapters = [
        each.name for each in PACKAGES if each.name.split("_")[-1] not in ("cli", "conformance")
    ]
    sdks = {"aiobotocore", "aiohttp", "aiokafka", "asyncpg", "botocore"}
    program = f"import sys, {', '.join(adapters)}; print(sys.modules.keys() & {sdks})"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
