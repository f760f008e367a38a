"""How an output names a class."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from interpreter import TensorSpec
from interpreter.formats.calibration import ScoreCalibration
from interpreter.formats.metadata import TensorMetadata
from interpreter.ir import Node, Value
from interpreter.ir.types import Array
from interpreter.ops.contract.custom_options import flex_map
from pipeline.evaluation.graphs import computed_value, has_unit_length
from pipeline.evaluation.rows import sample_shape
from pipeline.measures.confusion import NO_CLASS
from pipeline.models.metadata import NOTHING


@dataclass(frozen=True)
class Head:
    kind: Literal["scores", "threshold", "index"]
    classes: int | None
    threshold: float = 0.0

    def predict(self, values: Array) -> Array:
        """The class at each place; the last axis has the scores, or the one value. Ties go to the lower index."""
        if self.kind == "index":
            return values[..., 0].astype(np.int64)
        classes = top_class(values) if self.kind == "scores" else (values[..., 0] > np.float64(self.threshold))
        return np.where(np.isnan(values[..., 0]), NO_CLASS, classes)


@dataclass(frozen=True)
class Output:
    """An output's spec, with what its graph says about it."""

    spec: TensorSpec
    tensor: str
    """The tensor's own name, where the spec has the signature's."""
    last_op: str = ""
    choices: int | None = None
    """For an index, the number of things that it was chosen from; for detections, the number of classes."""
    position: int = 0
    """Among the results of `last_op`."""
    metadata: TensorMetadata = NOTHING
    is_normalized: bool = False
    """Whether it has the length 1."""

    @classmethod
    def of(cls, spec: TensorSpec, value: Value, metadata: TensorMetadata) -> "Output":
        computed = computed_value(value)
        if (node := computed.producer) is None:
            return cls(spec, value.name, metadata=metadata)
        position = node.outputs.index(computed)
        return cls(spec, value.name, node.label, _choices(node), position, metadata, has_unit_length(computed))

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
        """If there is one for just its classes. A detector's scores are calibrated as they are decoded."""
        found, shape = self.metadata.calibration, sample_shape(self.spec)
        fits = found and len(shape) == 1 and shape == self.spec.shape[-1:] and len(found.sigmoids) - shape[0] in (0, 1)
        return found if fits and self.last_op != "TFLite_Detection_PostProcess" else None

    def one_unit_head(self, threshold: float | None) -> Head | None:
        """How one value names a class, if that is known."""
        if threshold is None and (self.is_discrete or self.is_decision):
            return Head("index", 2 if self.spec.dtype.kind == "b" else self.choices)
        if threshold is None and self.last_op != "LOGISTIC":
            return None
        return Head("threshold", 2, 0.5 if threshold is None else threshold)

    def head(self, threshold: float | None) -> Head | None:
        """How the whole output names one class, if it can."""
        shape = sample_shape(self.spec)
        if not self.is_numeric or self.spec.ragged or len(shape) > 1 or shape in ((-1,), (0,)):
            return None
        if not shape:
            return self.one_unit_head(threshold)
        return None if self.is_decision else Head("scores", shape[0])


def top_class(scores: Array) -> Array:
    best = scores.argmax(axis=-1)
    if scores.dtype.kind == "f" and (missing := np.isnan(scores)).any():
        return np.where(missing.any(axis=-1), NO_CLASS, best)
    return np.asarray(best)


def class_column(classes: Array) -> pa.Array:
    return pa.array(classes, pa.int64(), mask=classes == NO_CLASS)


def _choices(node: Node) -> int | None:
    if node.label == "TFLite_Detection_PostProcess":
        return int(flex_map(node.options["data"], "its options")["num_classes"])
    if node.op not in ("ARG_MAX", "ARG_MIN"):
        return None
    scores, axis = node.inputs[:2]
    if scores is None or axis is None or axis.data is None or not scores.type.shape:
        return None
    size = scores.type.signature[int(axis.data.flat[0])]
    return size if size > 0 else None
