"""Where an item that was read differs from the one that was written."""

from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

from headrace._codecs.fields import ABSENT, classes_of, fields_of, is_collection, parts_of


class Difference(NamedTuple):
    path: str
    written: Any
    read: Any


def difference(written: Any, read: Any, hint: Any, path: str = "$") -> Difference | None:
    """The first difference, or None for values that are `==`, or whose parts that count are."""
    try:  # not `suppress`, which costs more than most comparisons
        if written == read:
            return None
    except Exception:
        pass  # an array, say, whose comparison has no single answer
    if isinstance(read, Iterator):  # pydantic reads an `Iterable` lazily
        read = list(read)
        written = read if isinstance(written, Iterator) else written  # writing used it up
    if not _have_like_parts(written, read, hint):
        return None if _same_value(written, read) else Difference(path, written, read)
    if isinstance(read, Set) and len(written) == len(read) and all(map(read.__contains__, written)):
        return None
    theirs = dict(parts_of(read, hint))
    for key, (step, value, field) in parts_of(written, hint):
        other = theirs.pop(key).value if key in theirs else ABSENT
        if field.counts(value) and (found := difference(value, other, field.hint, path + step)):
            return found
    added = (part for part in theirs.values() if part.field.counts(part.value))
    return next((Difference(path + part.step, ABSENT, part.value) for part in added), None)


def _have_like_parts(written: Any, read: Any, hint: Any) -> bool:
    if fields_of(written.__class__) is not None or fields_of(read.__class__) is not None:
        return _unparameterized(written) is _unparameterized(read)
    if not (is_collection(written) and is_collection(read)):
        return False
    if isinstance(written, Mapping) or isinstance(read, Mapping):
        return isinstance(written, Mapping) and isinstance(read, Mapping)
    if type(written) is type(read):
        return True
    # A tuple may arrive as the `list[int]` that was declared, unless a tuple was declared too.
    declared = classes_of(hint)
    return {type(written), Any, object}.isdisjoint(declared) and any(
        fields_of(cls) is None and isinstance(read, cls) for cls in declared
    )


def _unparameterized(record: Any) -> Any:
    """pydantic makes a class for each `Page[int]`, and takes its items for equal to a `Page`'s."""
    return getattr(record, "__pydantic_generic_metadata__", {}).get("origin") or type(record)


def _same_value(written: Any, read: Any) -> bool:
    """Whether two values that are not `==` have the same content."""
    if isinstance(written, datetime) and isinstance(read, datetime):
        with suppress(TypeError):  # only one has a zone
            return not written - read  # in an hour that clocks repeat, == is false across zones
    if type(written) is not type(read):
        return False
    if isinstance(read, float | Decimal):
        return str(written) == str(read)  # NaN, where the type has a form for it
    has_equality = any("__eq__" in vars(cls) for cls in type(read).__mro__[:-1])
    state = None if has_equality else read.__getstate__()
    return state is not None and difference(written.__getstate__(), state, Any) is None
