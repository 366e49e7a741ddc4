"""Reading the parameters of a handler or a factory."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, get_type_hints

from headrace._checks import user_frame

EMPTY: Any = inspect.Parameter.empty

_READING: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    # By default, one name that exists only for the type checker would spoil the whole signature.
    _READING["annotation_format"] = Format.FORWARDREF


def _layers(function: Any) -> Iterator[Any]:
    """A callable, and each one that it wraps."""
    while function is not None:
        yield function
        if isinstance(function, functools.partial):
            function = function.func
        elif inspect.isclass(function):
            function = function.__init__
        elif inspect.isroutine(function):
            function = getattr(function, "__wrapped__", None)
        else:
            function = type(function).__call__


class Signature:
    """Make it while the user's declaration runs: it keeps the local names that it will need."""

    def __init__(self, function: Callable[..., Any]) -> None:
        layers = list(_layers(function))
        self.name: str = getattr(function, "__qualname__", None) or repr(function)
        self.is_async = any(inspect.iscoroutinefunction(layer) for layer in layers)
        self.is_generator = any(
            inspect.isgeneratorfunction(layer) or inspect.isasyncgenfunction(layer)
            for layer in layers
        )
        self.module: str | None = getattr(layers[-1], "__module__", None)
        self._globals = getattr(layers[-1], "__globals__", {})
        try:
            signature = inspect.signature(function, **_READING)
        except ValueError:  # a built-in, such as dict
            signature = inspect.signature(lambda *anything: None)
        self.takes_anything = any(p.kind is p.VAR_POSITIONAL for p in signature.parameters.values())
        self.parameters = [
            parameter.replace(annotation=self._resolve_early(parameter.annotation))
            for parameter in signature.parameters.values()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]
        self.returns = self._resolve_early(signature.return_annotation)

    def _resolve_early(self, annotation: Any) -> Any:
        names: dict[str, Any] = {}
        frame: Any = user_frame()
        while frame is not None and frame.f_globals is self._globals:
            if frame.f_locals is not self._globals:
                names = {**frame.f_locals, **names}
            frame = frame.f_back
        try:
            return self.resolve(annotation, names)
        except Exception:  # perhaps defined further down; `resolve` reports it when it matters
            return annotation

    def resolve(self, annotation: Any, names: dict[str, Any] | None = None) -> Any:
        """The type that an annotation stands for. Raises whatever evaluating it raises."""
        if annotation is EMPTY:
            return EMPTY
        holder = SimpleNamespace(__annotations__={"it": annotation})
        return get_type_hints(holder, self._globals, names or {}, include_extras=True)["it"]
