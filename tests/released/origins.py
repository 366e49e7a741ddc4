"""A pytest plugin that writes down the file of each Headrace module that a run imported."""

import json
import sys
from pathlib import Path


def pytest_addoption(parser):
    parser.addoption("--origins", type=Path, required=True)


def pytest_sessionfinish(session):
    ours = [each for name, each in sys.modules.copy().items() if name.startswith("headrace")]
    origins = {module.__name__: module.__file__ for module in ours}
    session.config.getoption("origins").write_text(json.dumps(origins))
