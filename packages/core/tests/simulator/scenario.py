"""What one seed stands for: a host, options, faults, and how each item behaves."""

import json
import math
import random

from headrace import Backoff, CircuitBreaker, Parallel, Retry
from simulator.items import SPOILERS, Job

# How long an item's misbehaviour lasts, in calls.
TRAITS = {
    "raises": (1, 2, math.inf),
    "rejects": (1, 2, math.inf),
    "cancels itself": (1,),
    "slow": (1, math.inf),
    "hangs": (1,),
    "outlasts leases": (1,),
    "raises late": (1, 2),
    "swallows": (1,),
    "will not stop": (1,),
    "undecodable": (math.inf,),
}
# These only take time, unless a timeout or a deadline cuts them short.
DELAYS = ("slow", "hangs", "outlasts leases", "swallows", "will not stop")
LARGEST_BUNDLE = 4


class Scenario:
    def __init__(self, seed):
        self.random = pick = random.Random(seed)
        choice, chance = pick.choice, self.chance
        self.host = choice(["process", "invocation", "worker", "worker", "worker", "lambda"])
        brokered = self.host in ("worker", "lambda")
        as_benchmarked = chance(0.4 if self.host in ("process", "lambda") else 0.1)
        sources = ["queue"] if as_benchmarked else ["queue", "fifo", "log"]
        self.source = choice(sources) if brokered else None
        self.ordered = self.source in ("fifo", "log")
        self.direct = as_benchmarked or chance(0.25)
        """The handler takes only its batch, of typed items, so core may call it the short way."""

        self.keyed = self.ordered or chance(0.4 if self.direct else 0.6)
        batch_size = choice([1, 2, 3, 8])
        self.options = {
            "batch_size": batch_size,
            "capacity": batch_size * choice([1, 2, 5, 20]),
            "flush_interval": choice([0, 0, 0.3, 2]),
            "concurrency": choice([1, 1, 2, 5]),
            "timeout": choice([None, None, 1.5]),
            "retry": choice([None, Retry(2, 0.1), Retry(3, 1)]),
            "bisect": chance(0.4),
            "breaker": CircuitBreaker(choice([1, 3]), choice([0.5, 4])) if chance(0.3) else None,
            "parallel": Parallel(choice([1, 2]), choice([1, 3])) if chance(0.25) else None,
            "max_restarts": 3 if chance(0.05) else None,
            "capacity_bytes": choice([1, 40, 2**26, 2**26]),
            "redelivery": choice([Backoff(), Backoff(first=0.6, longest=4)]),
            "max_failure_pause": choice([0, 2, 10]),
        }
        if not brokered and chance(0.4):
            self.options["full_mode"] = choice(["drop_oldest", "drop_newest", "drop_write"])
        self.dead_letter = choice([None, "function", "transport"])
        self.idempotency = chance(0.25)
        self.forwards = choice([None, None, "write", "try_write"])
        if as_benchmarked:
            self._drop_policies()
        self.writes = choice(["one by one", "in lists", "with ids"][: 2 if self.direct else 3])
        self.sends_its_own = self.host == "worker" and chance(0.3)
        self.bundled = brokered and not (self.sends_its_own or as_benchmarked) and chance(0.35)
        self.bursts = choice([1, 2, 3]) if self.host == "worker" else 1
        self.fault_rate = choice([0, 0, 0.05, 0.2])
        self.latency = choice([0, 0.01, 0.1])
        self.lease = choice([3, 30])
        self.max_receipts, self.max_acks = choice([(10, 4), (10, 1), (2, 4), (3, 2)])
        self.extend_trouble = choice([None, "raises", "fails entries", "is slow"])
        self.controls = chance(0.2)
        self.stop_after = choice([pick.uniform(0, 2), pick.uniform(0, 15), None, None])
        self.time_limit = choice([0.7, 3, 10, 600])
        keys = "ABCDEF"[: pick.randint(1, 6)]
        self.items = [f"{choice(keys)}{number}" for number in range(pick.randint(1, 30))]
        kinds = pick.sample(sorted(TRAITS), pick.randint(0, 4))
        if self.host == "worker" and self.source != "log" and chance(0.4):
            kinds = self._strain_leases()
        kinds = [kind for kind in kinds if brokered or kind != "undecodable"]
        kinds = [kind for kind in kinds if not self.direct or kind != "rejects"]
        self.traits = {}
        for item in self.items:
            if kinds and chance(0.2):
                kind = choice(kinds)
                self.traits[item] = kind, choice(TRAITS[kind])
        self.messages = self._pack() if brokered and not self.sends_its_own else []

    def _drop_policies(self):
        self.options.update(timeout=None, retry=None, bisect=False, breaker=None, parallel=None)
        self.dead_letter, self.idempotency, self.forwards = None, False, None

    def _strain_leases(self):
        """Clear away what would end a long batch or excuse a lapse. Gives the traits to use."""
        self.fault_rate = 0
        self.options.update(timeout=None, max_restarts=None)
        if self.extend_trouble != "is slow":
            return ["outlasts leases"]
        self._drop_policies()  # so that a failure goes straight to a release
        return ["outlasts leases", "raises late"]

    def _pack(self):
        """The key and the body of each message that the source starts with, or gets later."""
        groups = []
        for name in self.items:
            if self.bundled and self.chance(0.1):
                groups.append((name[0], []))
            if self.bundled and groups and self._may_join(name, *groups[-1]) and self.chance(0.7):
                groups[-1][1].append(name)
            else:
                groups.append((name[0], [name]))
        return [(key, self._body(names)) for key, names in groups]

    def _may_join(self, name, key, names):
        decodable = "undecodable" not in map(self.trait, [name, *names])
        return (
            decodable and 0 < len(names) < LARGEST_BUNDLE and (name[0] == key or not self.ordered)
        )

    def _body(self, names):
        value = names if self.bundled else {"name": names[0]} if self.direct else names[0]
        spoiler = self.random.choice(SPOILERS) if "undecodable" in map(self.trait, names) else b""
        return spoiler + json.dumps(value).encode()

    def make_item(self, name):
        return Job(name) if self.direct else name

    def chance(self, probability):
        return self.random.random() < probability

    def trait(self, item):
        return self.traits.get(item, (None, 0))[0]

    @property
    def nothing_fails(self):
        """No fault, and no handler call that fails, unless the host runs out of time."""
        harmless = () if self.options["timeout"] else DELAYS
        return not self.fault_rate and all(kind in harmless for kind, _ in self.traits.values())

    @property
    def has_time_for_all(self):
        return self.time_limit == 600 and self.time_spent_hanging < 100

    @property
    def keeps_arrival_order(self):
        """One batch runs at a time, and none is put off."""
        put_off = self.idempotency or self.options["breaker"]
        return self.options["concurrency"] == 1 and not (self.controls or put_off)

    @property
    def fails_for_ever(self):
        """Some message can never be acknowledged."""
        lasting = {kind for kind, lasts in self.traits.values() if lasts == math.inf}
        harmless = set() if self.options["timeout"] else {"slow"}
        return self.dead_letter is None and bool(lasting - harmless)

    @property
    def time_spent_hanging(self):
        """With no timeout to end them, these handlers keep the worker busy without stalling it."""
        if self.options["timeout"]:
            return 0
        seconds = {"hangs": 40, "swallows": 40, "will not stop": 60}
        seconds |= {"outlasts leases": 4 * self.lease, "raises late": 2 * self.lease}
        return sum(seconds.get(kind, 0) for kind, _ in self.traits.values())

    def __str__(self):
        return "\n".join(f"  {k}: {v}" for k, v in vars(self).items() if k != "random")
