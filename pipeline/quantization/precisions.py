"""What a layer can be stored and computed in, and how the file's runtime spells that."""

from dataclasses import dataclass
from typing import NamedTuple

from interpreter.ir import DType
from interpreter.ir.module import WeightMode


class Precision(NamedTuple):
    name: str
    weights: DType
    activations: DType

    @property
    def is_integer(self) -> bool:
        return self.activations.is_integer


_F32 = DType.FLOAT32
W4A8, W8A8 = Precision("w4a8", DType.INT4, DType.INT8), Precision("w8a8", DType.INT8, DType.INT8)
W8A16 = Precision("w8a16", DType.INT8, DType.INT16)
W4, W8 = Precision("w4", DType.INT4, _F32), Precision("w8", DType.INT8, _F32)
FP16, FLOAT = Precision("fp16", DType.FLOAT16, _F32), Precision("float", _F32, _F32)
_ONE_UINT8, _ONE_INT16 = Precision("w8a8", DType.UINT8, DType.UINT8), Precision("w8a16", DType.INT16, DType.INT16)

FALLBACKS = {W4A8: W8A8, W4: W8}
"""What to try for a node that has no kernel in a precision. After that it computes in float."""


@dataclass(frozen=True)
class Target:
    suffix: str
    weight_mode: WeightMode
    name: str
    integer_io: bool

    @property
    def is_one(self) -> bool:
        """Whether it has ONE's types, for which LiteRT has no kernels."""
        return self.name == "one"

    @property
    def precisions(self) -> dict[str, Precision]:
        integers = (_ONE_UINT8, _ONE_INT16) if self.is_one else (W4A8, W8A8, W8A16)
        return {each.name: each for each in (*integers, W4, W8, FP16, FLOAT)}

    def ladder(self, *, takes_tokens: bool) -> list[Precision]:
        """What `mixed` chooses from, the smallest first. Transformers' activations do not fit one scale."""
        if takes_tokens and not (self.is_one or self.integer_io):
            return [W4, W8, FP16, FLOAT]
        integers = [each for each in self.precisions.values() if each.is_integer]
        return integers if self.integer_io else [*integers, FLOAT]
