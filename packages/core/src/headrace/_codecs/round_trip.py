"""Writing an item only if a reader would get the same one, and saying why it would not."""

from collections.abc import Callable, Iterator
from itertools import islice
from math import isfinite
from typing import Any

import msgspec

from headrace._codecs.comparison import Difference, difference
from headrace._codecs.fields import ABSENT, Field, fields_of, is_collection, parts_of
from headrace._errors import DecodeError, InvalidMessageError

_NOT_FINITE = "is NaN or infinite, and JSON has neither"
_MOST_VALUES_SEARCHED = 10_000


def checked(
    kind: Any, form: str, dump: Callable[[Any], bytes], read: Callable[[bytes], Any]
) -> Callable[[Any], bytes]:
    """`dump`, raising `InvalidMessageError` where `read` would fail or give another item."""

    def checked_dump(item: Any) -> bytes:
        body = None
        try:
            body = dump(item)
            if (found := difference(item, read(body), kind)) is None:
                return body
            reason = f"would not be read as it was written: `{found.path}` {_change(found)}"
        except DecodeError as error:
            reason = f"could not be read back: {error}{_suspect(item, kind, str(error))}"
        except Exception as error:
            if body is not None:
                reason = f"could not be read back ({type(error).__name__})"
            elif form in ("bytes", "str") and isinstance(error, TypeError):
                raise  # it names the two classes, and there is no field
            else:
                path = _unwritable(item, kind, form)
                reason = f"cannot be encoded ({type(error).__name__} at `{path}`)"
        # Raised out here, so that no cause that holds the item reaches the log.
        raise InvalidMessageError(f"{type(item).__name__} {reason}")

    return checked_dump


def _change(found: Difference) -> str:
    _, written, read = found
    if written is ABSENT or read is ABSENT:
        return f"would be {'added' if written is ABSENT else 'lost'}; check its type and its key"
    if _is_not_finite(written):
        return _NOT_FINITE
    if hasattr(written, "get_secret_value"):
        return "is a secret, which pydantic masks; exclude the field, or give it a serializer"
    if type(written) is not type(read):
        change = f"would turn from {type(written).__name__} into {type(read).__name__}"
        return f"{change}; declare the type that it has, or convert it first"
    return "would change; check its aliases, serializers and validators"


def _is_not_finite(value: Any) -> bool:
    return isinstance(value, float) and not isfinite(value)


def _suspect(item: Any, kind: Any, reason: str) -> str:
    """What the reader's error cannot say, as it knows only the body."""
    values = list(islice(_walk(item, kind), _MOST_VALUES_SEARCHED))
    for path, value, field in values:
        if _is_not_finite(value):
            return f"; `{path}` {_NOT_FINITE}"
        if field.option("validation_alias") != field.option("serialization_alias"):
            return f"; `{path}` has different aliases for writing and for reading"
    sizes = {path: len(value) for path, value, _ in values if is_collection(value)}
    if sizes and "`$" not in reason and max(sizes.values()) > 100:
        return f"; the longest collection is `{max(sizes, key=sizes.__getitem__)}`"
    return ""


def _walk(item: Any, kind: Any) -> Iterator[tuple[str, Any, Field]]:
    """Each value in the item with its path, the outer ones first."""
    found = [("$", item, Field(kind))]
    yield found[0]
    for path, outer, outer_field in found:
        for _, (step, value, field) in parts_of(outer, outer_field.hint):
            if field.counts(value):
                found.append((path + step, value, field))
                yield found[-1]


def _unwritable(value: Any, hint: Any, form: str) -> str:
    """The path of the innermost value that cannot be encoded."""
    path, seen = "$", set()
    while id(value) not in seen:  # it ends where no part fails, or one holds itself
        seen.add(id(value))
        for key, part in parts_of(value, hint):
            if part.value is not ABSENT and not _encodes(value, key, part.value, form):
                path, value, hint = path + part.step, part.value, part.field.hint
                break
        if len(seen) > 20:  # enough to find the field in an item that nests too deep
            break
    return path


def _encodes(outer: Any, key: Any, value: Any, form: str) -> bool:
    try:
        if form != "pydantic":
            msgspec.json.encode(value)
        else:
            from pydantic_core import to_json

            # A field's serializer belongs to the record around it.
            in_record = fields_of(outer.__class__) is not None
            to_json(outer if in_record else value, include={key} if in_record else None)
    except Exception:
        return False
    return True
