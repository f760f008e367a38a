"""Where `.circle` and `.tflite` differ. All else in the two schemas is the same, so Circle's bindings read both."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from circle_schema import circle

from interpreter.ir.module import WeightMode
from interpreter.ir.types import DType

WEIGHT_MODE_KEY = "circleval.weight_mode"
"""The metadata entry that keeps a weight mode which is not the format's own."""


def schema_class(name: str, suffix: str = "") -> Any:
    """A generated class: the accessor or enumeration `name`, or with suffix "T" its mutable twin."""
    return getattr(getattr(circle, name), name + suffix)


def enumeration(name: str) -> dict[str, int]:
    return {key: code for key, code in vars(schema_class(name)).items() if not key.startswith("_")}


OPERATOR_CODES = enumeration("BuiltinOperator")
OPERATOR_NAMES = {code: name for name, code in OPERATOR_CODES.items()}
_CIRCLE_TYPES = {code: DType[name] for name, code in enumeration("TensorType").items()}


@dataclass(frozen=True)
class Dialect:
    suffix: str
    identifier: bytes
    version: int
    weight_mode: WeightMode
    types: Mapping[int, DType]
    blockwise_tag: int

    @cached_property
    def type_codes(self) -> dict[DType, int]:
        return {dtype: code for code, dtype in self.types.items()}


CIRCLE = Dialect(".circle", b"CIR0", 0, "weight-only", _CIRCLE_TYPES, blockwise_tag=3)
TFLITE = Dialect(
    ".tflite",
    b"TFL3",
    3,
    "dynamic-range",
    {code: dtype for code, dtype in _CIRCLE_TYPES.items() if code >= 0}
    | {19: DType.INT2, 20: DType.UINT4, 21: DType.FLOAT8_E4M3FN, 22: DType.FLOAT8_E5M2},
    blockwise_tag=2,
)
DIALECTS = (CIRCLE, TFLITE)
