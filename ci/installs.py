"""Installs each package as a user would: from its wheel and from a git URL, with Python's own pip.

The git URL gives what is committed, so commit first.
"""

import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROJECTS = {
    (project := tomllib.loads(path.read_text("utf-8"))["project"])["name"]: (path.parent, project)
    for path in sorted(ROOT.glob("packages/*/pyproject.toml"))
}
# Every module, since adapters load some only on first use. Two are for users of other libraries.
IMPORT_ALL = """
import importlib, pkgutil, sys
package = importlib.import_module(sys.argv[1])
for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
    if not module.name.endswith(("__main__", ".django", ".with_pydantic")):
        importlib.import_module(module.name)
"""


def with_siblings(name: str) -> set[str]:
    needed = (re.split(r"[^\w-]", each)[0] for each in PROJECTS[name][1]["dependencies"])
    return {name}.union(*(with_siblings(each) for each in needed if each in PROJECTS))


def installs(name: str, places: dict[str, str]) -> bool:
    """First alone, and then with its extras, which some of its modules need."""
    extras = ",".join(PROJECTS[name][1].get("optional-dependencies", ()))
    wanted = [f"{each} @ {places[each]}" for each in with_siblings(name)]
    package = name.replace("-", "_")
    with tempfile.TemporaryDirectory() as folder:
        python = f"{folder}/bin/python"
        install = [python, "-m", "pip", "install", "--quiet", "--quiet", "--no-compile"]
        commands = [
            [sys.executable, "-m", "venv", folder],
            [*install, *wanted],
            [python, "-c", f"import {package}"],
            *([[*install, f"{name}[{extras}] @ {places[name]}"]] if extras else []),
            [python, "-c", IMPORT_ALL, package],
            *([f"{folder}/bin/{each}", "--help"] for each in PROJECTS[name][1].get("scripts", ())),
        ]
        return not any(subprocess.call(c, cwd=folder, stdout=subprocess.DEVNULL) for c in commands)


def main() -> int:
    failures = 0
    with tempfile.TemporaryDirectory() as built:
        wheels, urls = {}, {}
        for name, (folder, _) in PROJECTS.items():
            build = [
                sys.executable,
                "-m",
                "uv",
                "build",
                "--quiet",
                folder,
                "-o",
                f"{built}/{name}",
            ]
            subprocess.run(build, check=True)
            wheels[name] = next(Path(built, name).glob("*.whl")).as_uri()
            # This pip refuses a URL without a host.
            urls[name] = f"git+file://localhost{ROOT}#subdirectory=packages/{folder.name}"
        for kind, places in {"its wheel": wheels, "a git URL": urls}.items():
            for name in PROJECTS:
                passed = installs(name, places)
                print(f"{'ok' if passed else 'FAILED':6} {name} from {kind}", flush=True)
                failures += not passed
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
