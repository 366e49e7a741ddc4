"""What a failure does to the later items of its key. Steps and sources all ask here."""

import math
from collections.abc import Hashable, Iterable

from headrace._engine.entry import Entry
from headrace._engine.verdict import AGAIN, DEAD, UNTRIED


class Stops(dict[Hashable, int]):
    """For each order key, the number of its first entry that must come again."""

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> "Stops":
        stops = cls()
        for entry in entries:
            stops.add(entry)
        return stops

    def add(self, entry: Entry) -> None:
        if entry.order_key is not None and not self.blocks(entry):
            self[entry.order_key] = entry.number

    def blocks(self, entry: Entry) -> bool:
        return entry.number > self.get(entry.order_key, math.inf)


def hold_back(entries: Iterable[Entry], stops: Stops) -> list[Entry]:
    """Let no entry overtake one that must come again, and give those that may run now.

    An entry that must come again stops its order key: the untried entries behind it wait. Those
    behind it with its own exclusive key also lose any verdict that they had, and count as untried.
    They keep it only if they failed in the same call, or are already dead letters.

    `entries` are in the order of arrival. `stops` carries what this call finds to the next.
    """
    runnable = []
    waiting: set[Hashable] = set()
    for entry in entries:
        verdict = entry.verdict
        if entry.exclusive_key in waiting and not (verdict.shared or verdict.fate is DEAD):
            entry.verdict = UNTRIED
        elif verdict is UNTRIED and not (stops and stops.blocks(entry)):
            runnable.append(entry)
        elif verdict.fate is AGAIN and entry.order_key is not None:
            stops.add(entry)
            waiting.add(entry.exclusive_key)
    return runnable
