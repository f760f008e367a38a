"""Describes the inputs that a model needs from the data for one row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from interpreter import TensorSpec
from pipeline.job.model_options import ModelSpec
from pipeline.runners.metadata import Metadata
from pipeline.runners.model import Model
from pipeline.runners.token_inputs import TokenInputs


@dataclass(frozen=True)
class ModelInputs:
    """The inputs that the data must give a model for one row.

    Usually they are the model's own inputs. They differ if a row takes several calls, as a language model's document
    does.
    """

    name: str
    spec: ModelSpec
    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    metadata: Metadata
    tokens: TokenInputs | None
    sample_rate: int | None
    stepped: Sequence[str] = ()
    """The inputs of which a row holds a whole sequence."""

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls(
            model.name, model.spec, model.inputs, model.output_specs, model.metadata, model.tokens, model.sample_rate
        )
