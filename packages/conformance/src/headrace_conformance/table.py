"""Render conformance results as Markdown: `python -m headrace_conformance.table results.json`."""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from headrace_conformance._harness import Capability
from headrace_conformance._markdown import insert, plain, table
from headrace_conformance._results import FORMAT

__all__: list[str] = []

_BLOCK = "conformance results"
_OUTCOMES = ("passed", "unsupported", "waived", "failed", "not run")

_ROWS = {
    Capability.EVENTS_ONLY: "Takes events, and no writes",
    Capability.CONSUMER: "Read by a worker",
    Capability.EVENT_SOURCE: "Invokes a Lambda function",
    Capability.PARTIAL_RESPONSE: "Partial response in Lambda",
    Capability.KEY_ORDER: "Order by key",
    Capability.LOG: "Partitions and commits",
    Capability.RELEASE: "Redelivery by the broker",
    Capability.FREE_RELEASE: "Unstarted messages go back at no cost",
    Capability.KEEPS_DEAD: "A rejected message is kept as dead at once",
    Capability.LEASES: "Leases",
    Capability.FENCING: "Leases are fenced",
    Capability.LEASED_AT: "A late reply's lease is not trusted",
    Capability.OWNERSHIP: "A partition that may be lost is not worked on",
    Capability.PING: "An idle worker checks its broker",
    Capability.BYTE_BOUND: "Each receive is bounded in bytes",
    Capability.RUNS: "Records are handed over in bulk",
    Capability.BACKLOG: "Its backlog and dead letters can be seen",
    Capability.SEEKING: "Replay from a time",
    Capability.DEDUPLICATION: "Resends are deduplicated",
    Capability.EXISTENCE_CHECK: "A missing destination stops the start",
    Capability.TEXT: "Any text as a body",
    Capability.BINARY: "Binary bodies",
    Capability.TOMBSTONES: "Tombstones",
    Capability.HEADERS: "`headers=`",
    Capability.TYPED_HEADERS: "Headers keep their types",
    Capability.IDS: "`id=`",
    Capability.DELAY: "`delay=`",
    Capability.PRIORITY: "`priority=`",
    Capability.TIMESTAMPS: "`message.timestamp`",
    Capability.OFFSETS: "`message.offset`",
}

_FAULTS = {
    Capability.SEND_FAULTS: "One entry of a send fails for now",
    Capability.SEND_REFUSALS: "One entry of a send is refused",
    Capability.ACK_FAULTS: "One entry of an ack fails",
    Capability.OUTAGES: "Connections drop",
    Capability.SLOW_REPLIES: "Replies are slow",
    Capability.FOREIGN_MESSAGES: "Another program writes a bare message",
}
_OF_A_FAULT = {"no": "never injected", "untested": "never injected", "yes": "passed"}


def _verdict(adapter: dict[str, Any], capability: Capability) -> str:
    """A capability counts only as far as the cases that need it bore it out."""
    if capability.name not in adapter["capabilities"]:
        return "no"
    cases = adapter["cases"].values()
    needed = Capability.EVENT_SOURCE if capability is Capability.EVENTS_ONLY else capability
    outcomes = {case["outcome"] for case in cases if needed.name in case["needs"]}
    if "failed" in outcomes:
        return "**fails**"
    if "passed" not in outcomes or "not run" in outcomes:
        return "untested"
    return "yes, with waivers" if "waived" in outcomes else "yes"


def _render(adapters: dict[str, Any]) -> str:
    transports = {name: each for name, each in adapters.items() if each["capabilities"]}
    capabilities = table(
        ["Capability", *map(plain, transports)],
        (
            [label, *(_verdict(each, capability) for each in transports.values())]
            for capability, label in _ROWS.items()
        ),
    )
    faults = table(
        ["Fault", *map(plain, transports)],
        (
            [label, *(_OF_A_FAULT.get(v := _verdict(e, fault), v) for e in transports.values())]
            for fault, label in _FAULTS.items()
        ),
    )
    counts, waivers = [], []
    for name, adapter in adapters.items():
        outcomes = Counter(case["outcome"] for case in adapter["cases"].values())
        counts.append([plain(name), *(outcomes[outcome] for outcome in _OUTCOMES)])
        waivers += [
            [plain(name), plain(case["promise"]), plain(case["reason"])]
            for case in adapter["cases"].values()
            if case["outcome"] == "waived"
        ]
    tables = [capabilities, faults, table(["Cases", *map(str.capitalize, _OUTCOMES)], counts)]
    if waivers:
        tables.append(table(["Waived by", "Promise", "Reason"], waivers))
    return "\n\n".join(tables)


def _load(paths: Iterable[Path]) -> dict[str, Any]:
    adapters: dict[str, Any] = {}
    for path in paths:
        results = json.loads(path.read_bytes())
        if not isinstance(results, dict) or results.get("format") != FORMAT:
            raise ValueError(f"{path} is not in format {FORMAT} of --conformance-json")
        if repeated := adapters.keys() & results["adapters"].keys():
            raise ValueError(f"{path} repeats the results of {min(repeated)!r}; pass only one run")
        adapters |= results["adapters"]
    if not adapters:
        raise ValueError("the results hold no adapter; run a conformance suite to make them")
    return dict(sorted(adapters.items()))


def main(argv: Sequence[str] | None = None) -> int:
    """Gives 1 if any case failed or was not run, since the tables then show no conformance."""
    parser = argparse.ArgumentParser("python -m headrace_conformance.table", description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="files from --conformance-json")
    parser.add_argument(
        "--into", type=Path, metavar="PAGE", help=f"rewrite PAGE from <!-- {_BLOCK} --> on"
    )
    arguments = parser.parse_args(argv)
    try:
        adapters = _load(arguments.results)
        if arguments.into:
            insert(_render(adapters), arguments.into, _BLOCK)
        else:
            print(_render(adapters))
    except (OSError, ValueError) as error:
        parser.error(str(error))
    outcomes = {case["outcome"] for each in adapters.values() for case in each["cases"].values()}
    return int(bool(outcomes & {"failed", "not run"}))


if __name__ == "__main__":
    sys.exit(main())
