"""The precisions that a layer can have, and which of them each target can run."""

from dataclasses import dataclass
from typing import NamedTuple

from interpreter.formats.dialect import Dialect
from interpreter.ir import DType
from interpreter.ir.module import WeightMode
from interpreter.targets.base import Target
from interpreter.targets.litert import Litert
from interpreter.targets.one import One
from interpreter.targets.tflite_micro import TfliteMicro


class Precision(NamedTuple):
    name: str
    weights: DType
    activations: DType

    @property
    def is_integer(self) -> bool:
        return self.activations.is_integer


_F32 = DType.FLOAT32
W4A8 = Precision("w4a8", DType.INT4, DType.INT8)
W8A8 = Precision("w8a8", DType.INT8, DType.INT8)
W8A16 = Precision("w8a16", DType.INT8, DType.INT16)
W4 = Precision("w4", DType.INT4, _F32)
W8 = Precision("w8", DType.INT8, _F32)
FP16 = Precision("fp16", DType.FLOAT16, _F32)
FLOAT = Precision("float", _F32, _F32)
_ONE_UINT8 = Precision("w8a8", DType.UINT8, DType.UINT8)
_ONE_INT16 = Precision("w8a16", DType.INT16, DType.INT16)

FALLBACKS = {W4A8: W8A8, W4: W8}
"""The precision to try for a node that has no kernel in its own. If that has none either, the node runs in float."""


_PRECISIONS = {
    One.name: (_ONE_UINT8, _ONE_INT16, W8, FLOAT),
    TfliteMicro.name: (W4A8, W8A8, W8A16, FLOAT),
}
"""The precisions that each target has kernels for. LiteRT has all of TFLite's."""
_TFLITE_PRECISIONS = (W4A8, W8A8, W8A16, W4, W8, FP16, FLOAT)
KEPT_FAST = (W8A8, W4, W8)
"""In these precisions, a node that would be slower than in float falls back. The others are written as asked."""


@dataclass(frozen=True)
class Deployment:
    """Where the file is to run, and what follows from that."""

    dialect: Dialect
    target: Target
    chosen_weight_mode: WeightMode | None
    integer_io: bool

    @property
    def weight_mode(self) -> WeightMode:
        """How the target reads the file's integer weights."""
        return self.chosen_weight_mode or self.target.weight_mode(self.dialect.weight_mode)

    @property
    def is_litert(self) -> bool:
        """The others read one scale where integer weights meet floats, and look up in no table with several."""
        return self.target.name not in _PRECISIONS

    @property
    def precisions(self) -> dict[str, Precision]:
        return {precision.name: precision for precision in _PRECISIONS.get(self.target.name, _TFLITE_PRECISIONS)}

    def ladder(self, *, takes_tokens: bool) -> list[Precision]:
        """The precisions that `mixed` chooses from, the smallest first.

        Transformers get weight-only ones, since their activations do not fit one scale.
        """
        if takes_tokens and self.is_litert and not self.integer_io:
            return [W4, W8, FP16, FLOAT]
        rungs = [precision for precision in self.precisions.values() if precision.is_integer]
        if isinstance(self.target, Litert):  # XNNPACK has no kernels for int16. Floats are as exact, and fast
            rungs = [W4A8, W8A8, W8]
        return [rung for rung in (*rungs, FLOAT) if rung.is_integer or not self.integer_io]
