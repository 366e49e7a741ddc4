"""What one seed stands for: a host, options, faults, and how each item behaves."""

import json
import math
import random
from urllib.parse import urlencode

from headrace import Backoff, CircuitBreaker, Parallel, Retry
from simulator.features import UNKNOWN_TAG, Features
from simulator.items import SPOILERS, Job

# How long an item's misbehaviour lasts, in calls.
TRAITS = {
    "raises": (1, 2, math.inf),
    "fails alone": (1, 2, math.inf),
    "cancels itself": (1,),
    "slow": (1, math.inf),
    "hangs": (1,),
    "outlasts leases": (1,),
    "raises late": (1, 2),
    "swallows": (1,),
    "will not stop": (1,),
    "undecodable": (math.inf,),
}
# A kind that ends in "alone" goes through `message.fail`, and the others are raised.
WAITS = ("is put off", "is put off alone", "pauses", "pauses alone")
REJECTIONS = ("is rejected", "is rejected alone")
STEERING = dict.fromkeys(WAITS, (1, 2, 4)) | dict.fromkeys(REJECTIONS, (math.inf,))
NOT_WORTH_A_RETRY = dict.fromkeys(("raises for good", "upsets the predicate"), (1, 2, math.inf))
# These only take time, unless a timeout or a deadline cuts them short.
DELAYS = ("slow", "hangs", "outlasts leases", "swallows", "will not stop")
LARGEST_BUNDLE = 4
LONGEST_DELAY = 7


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
        self.in_runs = seed % 4 > 0
        """A log offers its records in runs, which core takes only for plain JSON."""

        self.direct = as_benchmarked or chance(0.25)
        """The handler takes only its batch, of typed items, so core may call it the short way."""

        self.keyed = self.ordered or chance(0.4 if self.direct else 0.6)
        self.features = features = Features(pick, brokered=brokered)
        self.keyed |= bool(features.groups and features.on_a_calm_day)
        self.routes = {tag: self._options() for tag in features.tags}
        """The options of each channel, by its tag. Without a router there is just one."""

        if not brokered and chance(0.4):
            self._set(full_mode=choice(["drop_oldest", "drop_newest", "drop_write"]))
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
        if features.on_a_calm_day:
            kinds = self._calm_down()
        self.traits = {}
        self._hand_out({kind: TRAITS[kind] for kind in kinds})
        if features.retries_by_predicate and not features.on_a_calm_day:
            self._hand_out(NOT_WORTH_A_RETRY)
        if features.steers:
            if chance(0.4):  # so that nothing else can explain a dead letter or a loss
                self.traits.clear()
            self._hand_out(dict(pick.sample(sorted(STEERING.items()), pick.randint(1, 3))))
        strays = not (self.sends_its_own or features.on_a_calm_day) and chance(0.5)
        self.labels = features.labels(self.items, strays=strays)
        self._mark_strays()
        self.messages = self._pack() if brokered and not self.sends_its_own else []

    def _options(self):
        choice, chance = self.random.choice, self.chance
        batch_size = choice([1, 2, 3, 8])
        options = {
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
        return options | self.features.options(options["capacity_bytes"])

    def _set(self, **changes):
        for options in self.routes.values():
            options.update(changes)

    def uses(self, option):
        return any(options.get(option) for options in self.routes.values())

    def _hand_out(self, traits):
        kinds = [kind for kind in traits if not (self.direct and kind.endswith("alone"))]
        for item in self.items:
            if kinds and self.chance(0.2):
                kind = self.random.choice(kinds)
                self.traits[item] = kind, self.random.choice(traits[kind])

    def _mark_strays(self):
        """A message that no route takes is a bad one, unless the router may ignore it."""
        self.ignored = set()
        for item, (tag, _) in self.labels.items():
            if tag == UNKNOWN_TAG and self.features.unknown == "ack":
                self.ignored.add(item)
                self.traits.pop(item, None)
            elif tag not in self.routes:
                self.traits[item] = "undecodable", math.inf

    def _drop_policies(self):
        self._set(timeout=None, retry=None, bisect=False, breaker=None, parallel=None)
        self.dead_letter, self.idempotency, self.forwards = None, False, None

    def _calm_down(self):
        """Clear away all faults and hurry. Gives the traits to use."""
        self.fault_rate, self.controls, self.stop_after, self.time_limit = 0, False, None, 600
        self.idempotency, self.forwards = False, None
        self._set(timeout=None, full_mode=None, flush_interval=self.random.choice([0, 0.3, 2, 2]))
        return ["slow"]

    def _strain_leases(self):
        """Clear away what would end a long batch or excuse a lapse. Gives the traits to use."""
        self.fault_rate = 0
        self._set(timeout=None, max_restarts=None)
        if self.extend_trouble != "is slow":
            return ["outlasts leases"]
        self._drop_policies()  # so that a failure goes straight to a release
        return ["outlasts leases", "raises late"]

    def _pack(self):
        """The key, body and headers of each message that the source starts with, or gets later."""
        groups = []
        for name in self.items:
            if self.bundled and self.chance(0.1):
                groups.append((name[0], []))
            if self.bundled and groups and self._may_join(name, *groups[-1]) and self.chance(0.7):
                groups[-1][1].append(name)
            else:
                groups.append((name[0], [name]))
        return [self._message(key, names) for key, names in groups]

    def _may_join(self, name, key, names):
        if not 0 < len(names) < LARGEST_BUNDLE or self.labels[name] != self.labels[names[0]]:
            return False
        has_one_key = self.ordered or self.features.written_keys
        decodable = "undecodable" not in map(self.trait, [name, *names])
        return decodable and (name[0] == key or not has_one_key)

    def _message(self, key, names):
        tag, tenant = self.labels[names[0]] if names else (self.features.tags[0], None)
        headers = {"headrace-context": "1;" + urlencode({"tenant": tenant})} if tenant else {}
        if self.features.written_keys and not self.ordered and self.key(key):
            headers["headrace-key"] = key
        if self.in_bundles:
            value = {"names": names}
        else:
            value = {"name": names[0]} if self.direct else names[0]
        if self.features.router and tag is not None:
            (headers if self.features.router == "header" else value)["type"] = tag
        spoiled = tag in self.routes and "undecodable" in map(self.trait, names)
        spoiler = self.random.choice(SPOILERS) if spoiled else b""
        return key, spoiler + json.dumps(value).encode(), headers

    @property
    def in_bundles(self):
        """Plain text has no field for a tag, so it travels as a bundle of one."""
        return self.bundled or (self.features.router == "field" and not self.direct)

    def key(self, item):
        """With no key function, the items of "A" are written without a key, where they can be."""
        goes_without = self.features.written_keys == "alone" and not self.ordered and item[0] == "A"
        return item[0] if self.keyed and not goes_without else None

    def make_item(self, name):
        return Job(name) if self.direct else name

    def chance(self, probability):
        return self.random.random() < probability

    def trait(self, item):
        return self.traits.get(item, (None, 0))[0]

    def goes_well_but_for(self, kinds):
        """No fault, and no other handler call that fails, unless the host runs out of time."""
        harmless = (*kinds, *(() if self.uses("timeout") else DELAYS))
        return not self.fault_rate and all(kind in harmless for kind, _ in self.traits.values())

    @property
    def nothing_fails(self):
        return self.goes_well_but_for(())

    @property
    def has_time_for_all(self):
        return self.time_limit == 600 and self.time_spent_hanging + self.time_spent_waiting < 150

    @property
    def keeps_arrival_order(self):
        """One batch runs at a time, and none is put off."""
        put_off = self.idempotency or self.uses("breaker") or self.features.steers
        reordered = put_off or self.controls or self.uses("batch_by")
        return self.routes["items"]["concurrency"] == 1 and not reordered

    @property
    def fails_for_ever(self):
        """Some message can never be acknowledged."""
        lasting = {kind for kind, lasts in self.traits.values() if lasts == math.inf}
        harmless = set() if self.uses("timeout") else {"slow"}
        return self.dead_letter is None and bool(lasting - harmless)

    @property
    def time_spent_hanging(self):
        """With no timeout to end them, these handlers keep the worker busy without stalling it."""
        if all(options["timeout"] for options in self.routes.values()):
            return 0
        seconds = {"hangs": 40, "swallows": 40, "will not stop": 60}
        seconds |= {"outlasts leases": 4 * self.lease, "raises late": 2 * self.lease}
        return sum(seconds.get(kind, 0) for kind, _ in self.traits.values())

    @property
    def time_spent_waiting(self):
        """The most that delays and rates can add, if each call is made just once more."""
        waits = sum(lasts for kind, lasts in self.traits.values() if kind in WAITS)
        rates = [options["rate"] for options in self.routes.values() if "rate" in options]
        pace = max(((per + 3 * self.features.store_latency) / n for n, per in rates), default=0)
        return waits * LONGEST_DELAY + (len(self.items) + 8 * waits) * pace

    def __str__(self):
        return "\n".join(f"  {k}: {v}" for k, v in vars(self).items() if k != "random")
