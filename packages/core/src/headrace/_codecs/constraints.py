"""Constraints on the item type itself, where the library that reads the body ignores them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, get_origin

import msgspec

from headrace._codecs.hints import types_within


def constrained(load: Callable[[bytes], Any], kind: Any, form: str) -> Callable[[bytes], Any]:
    """`load`, followed by those checks. They may refuse an item, but never change it."""
    checks = list(_checks(getattr(kind, "__value__", kind), form))

    def load_and_check(body: bytes) -> Any:
        item = load(body)
        for check in checks:
            check(item)
        return item

    return load_and_check if checks else load


def _checks(kind: Any, form: str) -> Iterator[Callable[[Any], Any]]:
    marks = [mark for each in types_within(kind) for mark in getattr(each, "__metadata__", ())]
    libraries = {type(mark).__module__.partition(".")[0] for mark in marks}
    if "msgspec" in libraries and form != "msgspec":
        with suppress(TypeError):  # a type that msgspec cannot describe
            msgspec.json.Decoder(kind)
            yield partial(msgspec.convert, type=kind)
    if libraries & {"pydantic", "annotated_types"} and form != "pydantic":
        # pydantic cannot describe a Struct, say, but can still check the list that holds it.
        outline = Annotated[(Any, *kind.__metadata__)] if get_origin(kind) is Annotated else Any
        for each in (kind, outline):
            with suppress(ImportError, RuntimeError, TypeError):
                from headrace._codecs.with_pydantic import checker

                yield checker(each)
                return
