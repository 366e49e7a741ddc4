"""Record a commit's public API, or the data that it stores, in a folder named after it."""

import argparse
import tempfile
from pathlib import Path

from .history import HERE, export, run_python, sources


def api_of(tree):
    return run_python("-m", "tests.released.api.surface", tree, path=sources(tree).values())


def main():
    parser = argparse.ArgumentParser("python -m tests.released.record", description=__doc__)
    parser.add_argument("what", choices=["api", "data"])
    parser.add_argument("commit")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        tree = export(arguments.commit, Path(scratch))
        folder = HERE / arguments.commit
        folder.mkdir(exist_ok=True)
        if arguments.what == "api":
            (folder / "api.json").write_text(api_of(tree), "utf-8")
        else:
            run_python("-m", "tests.released.data.scenario", folder, path=sources(tree).values())
    print(f"Recorded in {folder}")


if __name__ == "__main__":
    main()
