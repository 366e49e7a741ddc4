"""Getting released code out of git, and running it in another interpreter."""

import os
import subprocess
import sys
from pathlib import Path

from headrace_conformance.servers import DUMMY_AWS_ENVIRONMENT

HERE = Path(__file__).parent
ROOT = HERE.parents[1]

RELEASES = ["f72bf38"]


def recording(release, name):
    return (HERE / release / name).read_text("utf-8")


def has_commit(commit):
    if not (ROOT / ".git").exists():
        return False
    command = ["git", "-C", ROOT, "rev-parse", "--verify", "--quiet", f"{commit}^{{commit}}"]
    found = subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
    if found.returncode != 1:  # any other failure is git's own, and says nothing of the commit
        found.check_returncode()
    return found.returncode == 0


def export(commit, folder):
    paths = ["packages", "examples", "pyproject.toml"]
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit, *paths])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def sources(tree):
    """Each package's source folder, by the name of the package's folder."""
    return {path.parent.name: path for path in sorted(tree.glob("packages/*/src"))}


def run_python(*arguments, path, cwd=ROOT, **variables):
    """Run Python with the folders of `path` ahead of the installed packages. Gives its output."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AWS_", "PYTEST_"))
    }
    search_path = os.pathsep.join(map(str, [*path, ROOT]))
    environment = {**inherited, **DUMMY_AWS_ENVIRONMENT, "PYTHONPATH": search_path, **variables}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"Python ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout
