"""The options of a custom operator, which converters store as a FlexBuffers map."""

from typing import Any, TypeVar

from flatbuffers import flexbuffers

from interpreter.errors import ModelError
from interpreter.ops.contract.context import Op, require

_Kind = TypeVar("_Kind", bool, int, float, str, list[Any])


def custom_options(op: Op) -> dict[str, Any]:
    return flex_map(op.options["data"], "its options") if op.options["data"] else {}


def flex_map(content: bytes, what: str) -> dict[str, Any]:
    try:
        found = flexbuffers.Loads(bytes(content))
    except Exception as fault:  # the decoder checks nothing, so damage can raise anything
        raise ModelError(f"{what} cannot be read: damaged, or not a FlexBuffers map") from fault
    require(isinstance(found, dict), f"{what} cannot be read: not a FlexBuffers map")
    return dict(found)


def typed_option(options: dict[str, Any], name: str, kind: type[_Kind], default: _Kind | None = None) -> _Kind:
    """Converters differ in how they store numbers and flags, so any of them stands for any other."""
    value: Any = options.get(name, default)
    require(value is not None, f"its option {name!r} is missing")
    allowed = (int, float) if kind in (bool, int, float) else kind
    require(isinstance(value, allowed), f"its option {name!r} must be of type {kind.__name__}, not {value!r}")
    return kind(value)
