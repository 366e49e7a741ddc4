"""The port for idempotency keys."""

from collections.abc import Sequence
from enum import Enum
from typing import Protocol, runtime_checkable


class Claim(Enum):
    """A store's answer when a worker tries to claim one idempotency key."""

    GRANTED = "granted"
    """The caller now holds the claim, and may handle the item."""

    HELD = "held"
    """Another owner holds a claim that has not expired."""

    COMPLETED = "completed"
    """The item was already handled, and the key's `ttl` has not run out."""


@runtime_checkable
class ClaimStore(Protocol):
    """Remembers which idempotency keys are being handled and which are done.

    Core makes its calls inside `async with store`, and may enter the store again while it is open.
    A `scope` names a separate set of keys. One call may hold any number of keys. They are strings
    of any length, and no key appears twice in a call. A call that fails raises `TransportError`.
    """

    async def __aenter__(self) -> object: ...

    async def __aexit__(self, *exc_info: object) -> None: ...

    async def claim_keys(
        self, scope: str, keys: Sequence[str], owner: str, lease: float
    ) -> Sequence[Claim]:
        """Try to claim each key for `lease` seconds, and return one answer per key, in order.

        Claiming a key must be atomic. Grant the claim if the key is unknown or has expired. Also
        grant it if `owner` already holds it, which renews the claim.
        """

    async def complete_keys(self, scope: str, keys: Sequence[str], ttl: float) -> None:
        """Remember the keys as completed for `ttl` seconds.

        Do so even if another owner now holds the claim, because the work did happen.
        """

    async def release_keys(self, scope: str, keys: Sequence[str], owner: str) -> None:
        """Remove the claims that `owner` still holds on these keys.

        Leave completed keys and other owners' claims as they are.
        """
