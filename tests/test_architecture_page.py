import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_every_source_file_that_the_architecture_page_names_exists():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    files = [path.as_posix() for path in ROOT.glob("packages/*/src/**/*.py")]
    named = set(re.findall(r"`([\w/]+\.py)`", page))
    assert len(named) > 20
    assert {name for name in named if not any(f.endswith(f"/{name}") for f in files)} == set()
