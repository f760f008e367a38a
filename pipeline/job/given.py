"""Wraps the objects that Python callers pass instead of a path or a function's name."""

import hashlib
import os
import re
import sys
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Annotated, Any, Self

from pydantic import PlainSerializer, PlainValidator

_OUR_PACKAGES = ("interpreter", "pipeline")


class InMemory:
    """Data or a model. A pickle of it has only its name, so a job stays light to send."""

    def __init__(self, value: Any, name: str, stem: str = "model") -> None:
        """`name` stands for it in messages, and `stem` is what a model is called if the job does not name it."""
        self.value = value
        self._name = name
        self.stem = stem

    def __repr__(self) -> str:
        return self._name

    def __reduce__(self) -> tuple[Any, ...]:
        return InMemory, (None, self._name, self.stem)

    def __deepcopy__(self, memo: object) -> Self:
        return self


class GivenFunction(str):
    """A callable, under a reference that changes with its code and with the values that it uses."""

    function: Callable[..., Any]

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Self:
        digest = uuid.uuid4().hex  # what cannot be pickled is never taken for the same again
        with suppress(Exception):
            digest = hashlib.sha256(pickled_function(function)).hexdigest()
        given = cls(f"<function {digest[:16]}>:{_name_of(function)}")
        given.function = function
        return given

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (str(self), pickled_function(self.function))

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _name_of(function: Callable[..., Any]) -> str:
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    return re.sub(r"[^0-9A-Za-z_]", "", name)


def pickled_function(function: Callable[..., Any], *, with_imports: bool = False) -> bytes:
    """Pickles a function with its code, since workers may not be able to import its module.

    A function of an installed package is pickled by name. With `with_imports`, what the function uses from the user's
    other modules is included too.
    """
    import cloudpickle

    home = getattr(getattr(function, "func", function), "__module__", None) or ""
    names = [name for name in sys.modules if name.partition(".")[0] not in _OUR_PACKAGES] if with_imports else [home]
    with ExitStack() as stack:
        for module in {sys.modules[name] for name in names if _is_users(name)}:
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return bytes(cloudpickle.dumps(function))


def _is_users(name: str) -> bool:
    facts = getattr(sys.modules.get(name), "__dict__", {})
    file = str(facts.get("__file__"))
    is_installed = file.startswith((sys.prefix + "/lib", sys.base_prefix + "/lib")) or "-packages/" in file
    return file.endswith(".py") and facts.get("__name__") == name and not is_installed


def _unpickled(reference: str, pickled: bytes) -> GivenFunction:
    import cloudpickle

    given = GivenFunction(reference)
    given.function = cloudpickle.loads(pickled)
    return given


def _as_function(given: object) -> str:
    if isinstance(given, str):
        return given
    if callable(given):
        return GivenFunction.of(given)
    raise ValueError("give MODULE:FUNCTION, or from Python a function")


def _as_model(given: object) -> str | InMemory:
    if isinstance(given, str | os.PathLike):
        return str(os.fspath(given))
    if isinstance(given, InMemory):
        return given
    if callable(given):
        return InMemory(given, f"<function {_name_of(given)} from Python>", _name_of(given))
    if is_model(given):
        return InMemory(given if hasattr(given, "graphs") else bytes(given), "<model from Python>")  # type: ignore[call-overload]
    raise ValueError(f"give a path, or from Python bytes, a Module or a function, not {type(given).__name__}")


def is_model(given: object) -> bool:
    is_file = isinstance(given, str | os.PathLike | bytes | bytearray | memoryview)
    return is_file or hasattr(given, "graphs") or callable(given)


Function = Annotated[str, PlainValidator(_as_function), PlainSerializer(str, when_used="json")]
ModelPath = Annotated[Any, PlainValidator(_as_model), PlainSerializer(str, when_used="json")]
