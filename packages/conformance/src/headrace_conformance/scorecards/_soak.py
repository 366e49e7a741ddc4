"""Runs a consumer for a long time, and judges whether its memory grows."""

from typing import Any

from headrace_conformance.scorecards._bench import Bench

_BURST, _INTERVAL = 10, 0.2

# asyncio keeps up to 100 cancelled timers, with their contexts, so a sound heap swings by 100 KB.
# A third of a ten-minute run has 10,000 messages, so this still catches 14 bytes of each.
# Resident memory is there for native code, and moves by whole arenas.
_ALLOWED = {"heap_bytes": 128 * 2**10, "resident_bytes": 2 * 2**20}

METHOD = (
    f"One process writes {_BURST} messages every {_INTERVAL} s, or as the server allows, and "
    "consumes them, after a backlog that fills whatever is bounded. They go through a router to "
    "two channels with middleware, a propagated tenant, groups, a rate and a timeout, and one "
    "with an async codec. About 1% each are rejected, postponed and retried. The process's "
    "Python heap (tracemalloc) and resident memory are read 20 times in each third of the run, "
    "once all is handled and garbage is collected. The first third warms up. "
    "Growth is the least reading of the last third, less the least of the middle one. More than "
    f"{_ALLOWED['heap_bytes'] // 2**10} KiB of heap or {_ALLOWED['resident_bytes'] // 2**20} MiB "
    "of resident memory fails."
)


def soak(bench: Bench, seconds: float, interval: float = _INTERVAL) -> tuple[dict[str, Any], str]:
    """The figures, and the lines of code whose share of the heap grew most."""
    run = bench.run("soak.thirds", seconds=seconds, burst=_BURST, interval=interval)
    _, middle, last = run["thirds"]
    growth = {name: last[name] - middle[name] for name in _ALLOWED}
    figures = {
        "seconds": round(run["seconds"]),
        "messages": run["messages"],
        **last,
        **{f"growth_of_{name}": grown for name, grown in growth.items()},
        "grows": any(growth[name] > allowed for name, allowed in _ALLOWED.items()),
    }
    return figures, "\n".join(f"{size:+,} bytes at {line}" for line, size in run["suspects"])
