"""Fails unless the built API reference shows a docstring for every field of every port."""

import ast
import sys
from collections.abc import Iterator
from html.parser import HTMLParser
from itertools import zip_longest
from pathlib import Path

ROOT = Path(__file__).parents[1]
PORTS = ROOT / "packages/core/src/headrace/ports"
PAGE = ROOT / "site/api/index.html"


class Reference(HTMLParser):
    """Collects the text under each heading, by the heading's anchor."""

    def __init__(self) -> None:
        super().__init__()
        self.sections: dict[str | None, str] = {}
        self._anchor: str | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("h2", "h3", "h4"):
            self._anchor = dict(attrs).get("id")

    def handle_data(self, data: str) -> None:
        self.sections[self._anchor] = self.sections.get(self._anchor, "") + data


def fields() -> Iterator[tuple[str, str]]:
    """The anchor and the docstring, which may be empty, of each public field of a public class."""
    for path in sorted(PORTS.glob("*.py")):
        for owner in ast.parse(path.read_text("utf-8")).body:
            if not isinstance(owner, ast.ClassDef) or owner.name.startswith("_"):
                continue
            for statement, following in zip_longest(owner.body, owner.body[1:]):
                match statement:
                    case ast.AnnAssign(target=ast.Name(name)) if not name.startswith("_"):
                        yield f"headrace.ports.{owner.name}.{name}", as_docstring(following)


def as_docstring(statement: ast.stmt | None) -> str:
    match statement:
        case ast.Expr(ast.Constant(str(text))):
            return text
    return ""


def letters(text: str) -> str:
    """Leaves out the markup and the line breaks, which rendering changes."""
    return "".join(filter(str.isalnum, text))


def problems() -> Iterator[str]:
    reference = Reference()
    reference.feed(PAGE.read_text("utf-8"))
    if not (docstrings := dict(fields())):
        yield f"found no fields in {PORTS}; correct PORTS in this script"
    for anchor, docstring in docstrings.items():
        if not docstring:
            yield f"{anchor} has no docstring; write one below the field"
        elif letters(docstring) not in letters(reference.sections.get(anchor, "")):
            yield f"the API reference does not show the docstring of {anchor}; see mkdocs.yml"


if __name__ == "__main__":
    sys.exit("\n".join(problems()) or None)
