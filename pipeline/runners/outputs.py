"""Describes one output of a model, with all that is known of its meaning."""

from collections.abc import Sequence
from dataclasses import dataclass

from interpreter import TensorSpec
from interpreter.formats.calibration import ScoreCalibration
from interpreter.formats.metadata import TensorMetadata
from interpreter.ir.types import Shape
from pipeline.errors import JobRefused, listed
from pipeline.runners.metadata import NOTHING
from pipeline.tensors import sample_shape


@dataclass(frozen=True)
class Output:
    """One output of a model. For a runtime that has no graph, only the `spec` is known."""

    spec: TensorSpec
    tensor: str = ""
    """The tensor's own name, where the spec has the signature's."""
    last_op: str = ""
    """The operator that computes it, by its name in TFLite. Reshapes and conversions are passed over."""
    choices: int | None = None
    """For an index, the number of things that it was chosen from. For detections, the number of classes."""
    position: int = 0
    """Among the results of `last_op`."""
    metadata: TensorMetadata = NOTHING
    is_normalized: bool = False
    """Whether it is a vector of length 1."""
    parts: tuple[int, ...] = ()
    """The lengths of the parts, if the output is joined from several tensors such as boxes and scores.

    They count consecutive values, and the pattern repeats to the end of the output.
    """

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def shape(self) -> Shape:
        """The shape of one row, without the axes of size 1."""
        return sample_shape(self.spec)

    @property
    def is_numeric(self) -> bool:
        return self.spec.dtype.kind in "biuf"

    @property
    def is_discrete(self) -> bool:
        return self.spec.dtype.kind in "biu" and self.spec.quantization is None

    @property
    def is_probability(self) -> bool:
        return self.last_op in ("SOFTMAX", "LOGISTIC")

    @property
    def is_decision(self) -> bool:
        return self.spec.dtype.kind == "b" or self.last_op in ("ARG_MAX", "ARG_MIN")

    @property
    def calibration(self) -> ScoreCalibration | None:
        """The metadata's calibration, if it is for exactly this output's classes.

        A detector's scores are calibrated when they are decoded.
        """
        stated = self.metadata.calibration
        is_vector = len(self.shape) == 1 and self.shape == self.spec.shape[-1:]
        fits = stated and is_vector and len(stated.sigmoids) - self.shape[0] in (0, 1)
        return stated if fits and self.last_op != "TFLite_Detection_PostProcess" else None


def require_output(name: str, outputs: Sequence[str], flag: str) -> str:
    if name not in outputs:
        raise JobRefused(f"{flag}: there is no output {name!r}; the first model has {listed(outputs)}")
    return name
