"""What one seed stands for: a broker, workers, a backlog, and the day's trouble."""

import random

import msgspec

ROUTES = ("placed", "paid")


class Order(msgspec.Struct, frozen=True):
    name: str
    """Its first letter is its key."""

    note: str
    route: str

    def body(self):
        return msgspec.json.encode(self)


class Day:
    def __init__(self, seed, troubles):
        self.random = pick = random.Random(seed)
        choice = pick.choice
        self.trouble = choice(sorted(troubles))
        self.broker = choice(["jobs", "jobs", "queue", "fifo"])
        self.workers = choice([1, 2])
        self.lease = choice([5, 30])
        self.max_deliveries = choice([5, 5, 8])
        self.latency = choice([0, 0.01, 0.05])
        self.poll = choice([1, self.lease // 2])
        self.seconds_per_call = choice([0, 0.01, 0.2])
        self.options = {"batch_size": choice([1, 5, 25]), "concurrency": choice([1, 1, 4])}
        self.keys = "ABCDEFGHIJ"[: pick.randint(2, 10)]
        self.size = pick.randint(10, 80)
        twist = choice(["", "", "", "", "routes", "async codec", "routes and async codec"])
        self.routes = ROUTES if "routes" in twist else ("orders",)
        self.codec_waits = "async codec" in twist

    def orders(self, count, note_size=3):
        notes = self.random.choices(["é", "x", '"'], k=count)
        keys = self.random.choices(self.keys, k=count)
        routes = self.random.choices(self.routes, k=count)
        return [Order(f"{keys[n]}{n}", notes[n] * note_size, routes[n]) for n in range(count)]

    def __str__(self):
        return "\n".join(f"  {k}: {v!s:.100}" for k, v in vars(self).items() if k != "random")
