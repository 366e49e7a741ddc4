import json

import pytest

from headrace_conformance import Capability
from headrace_conformance._suite import promises_of
from headrace_conformance.table import main

from .test_broken import Everything


def case(outcome, *needs, reason=None):
    return {"promise": "It holds.", "needs": needs, "outcome": outcome, "reason": reason}


@pytest.fixture
def results(tmp_path):
    def write(name, capabilities, *cases, version=1):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.json"
        adapter = {"capabilities": capabilities, "cases": dict(enumerate(cases))}
        path.write_text(json.dumps({"format": version, "adapters": {name: adapter}}))
        return str(path)

    return write


@pytest.mark.parametrize(
    ("outcomes", "cell", "status"),
    [
        (["passed", "unsupported"], "yes", 0),
        (["passed", "waived"], "yes, with waivers", 0),
        (["unsupported"], "untested", 0),
        (["passed", "not run"], "untested", 1),
        (["passed", "failed"], "**fails**", 1),
    ],
)
def test_a_capability_is_only_as_good_as_its_cases(results, capsys, outcomes, cell, status):
    cases = [case(outcome, "LEASES", reason="why") for outcome in outcomes]
    assert main([results("Q", ["LEASES"], case("passed"), *cases)]) == status
    lines = capsys.readouterr().out.splitlines()
    assert f"| Leases | {cell} |" in lines
    assert "| Tombstones | no |" in lines


def test_an_adapter_that_passes_every_case_has_no_untested_row(results, capsys):
    promises = promises_of(Everything).values()
    cases = [case("passed", *(need.name for need in each.needs)) for each in promises]
    main([results("Q", [each.name for each in Capability], *cases)])
    lines = capsys.readouterr().out.splitlines()
    assert [line for line in lines if "untested" in line or "never injected" in line] == []


def test_files_are_merged_and_a_store_alone_has_no_column(results, capsys):
    main([results("B", ["TEXT"], case("passed")), results("A", [], case("passed"), case("failed"))])
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "| Capability | B |"
    assert lines[-2:] == ["| A | 1 | 0 | 0 | 1 | 0 |", "| B | 1 | 0 | 0 | 0 | 0 |"]


def test_a_waiver_is_published_as_plain_text(results, capsys):
    main([results("a|b", ["TEXT"], case("waived", reason="no <b>\n*x*"))])
    assert capsys.readouterr().out.splitlines()[-1] == r"| a\|b | It holds. | no \<b\> \*x\* |"


def test_a_page_is_rewritten_between_its_markers(results, tmp_path):
    start, end = "<!-- conformance results -->", "<!-- end of conformance results -->"
    page = tmp_path / "page.md"
    page.write_text(f"above\n{start}\nstale\n{end}\nbelow\n")
    arguments = [results("Q", ["TEXT"], case("passed", "TEXT")), "--into", str(page)]
    main(arguments)
    once = page.read_text()
    assert once.startswith(f"above\n{start}\n\n| Capability | Q |")
    assert once.endswith(f" |\n\n{end}\nbelow\n")
    assert "stale" not in once
    main(arguments)
    assert page.read_text() == once


def test_bad_input_is_refused_clearly(results, tmp_path, capsys):
    page = tmp_path / "page.md"
    page.write_text("no markers")
    sound = results("Q", [])
    for arguments, complaint in [
        ([results("Q", [], version=2)], "not in format 1"),
        ([sound, sound], "repeats the results of 'Q'"),
        ([str(tmp_path / "absent.json")], "absent.json"),
        ([sound, "--into", str(page)], "needs the line"),
    ]:
        with pytest.raises(SystemExit, match="2"):
            main(arguments)
        assert complaint in capsys.readouterr().err
    assert page.read_text() == "no markers"
