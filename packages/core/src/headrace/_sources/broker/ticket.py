"""A message in hand."""

import math

from msgspec import Struct

from headrace.ports import Delivery


class Ticket(Struct, eq=False, gc=False):
    message: Delivery
    open: int = 0
    """How many of its items are not yet finished with."""

    renewed: float = math.inf
    """When its lease last began."""

    lost: bool = False
    """Its lease or its partition is no longer ours."""

    delay: float | None = None
    """If it must go back: how long until it may be delivered again."""

    error: str | None = None
    """Why an item of it failed, if one did."""
