"""What Python may give in place of a path or a function's name."""

import hashlib
import os
import re
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import PlainSerializer, PlainValidator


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


def pickled_function(function: Callable[..., Any]) -> bytes:
    """With its code, unless it comes from an installed package, as workers may not be able to import its module."""
    import cloudpickle

    module = sys.modules.get(getattr(getattr(function, "func", function), "__module__", None) or "")
    file = getattr(module, "__file__", None) or ""
    if (
        not file.endswith(".py")
        or file.startswith((sys.prefix + "/lib", sys.base_prefix + "/lib"))
        or "-packages/" in file
    ):
        return bytes(cloudpickle.dumps(function))
    cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(function))
    finally:
        cloudpickle.unregister_pickle_by_value(module)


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
