"""Which outputs are places in a space, and not scores for classes."""

import re

from pipeline.evaluation.heads import Output
from pipeline.evaluation.rows import sample_shape
from pipeline.models.model import Model

_NAMES = re.compile(
    r"(^|[^a-z])(embed(ding)?s?|feature_vector|pooler_output|pooled(_output)?)($|[^a-z])", re.IGNORECASE
)
_POOLING = ("MEAN", "SUM", "DIV", "MUL", "REDUCE_MAX", "SLICE", "STRIDED_SLICE", "GATHER", "GATHER_ND", "TANH")
_FEWEST_POOLED = 32
"""A classifier of fastText's kind pools too, but over a few classes."""


def is_embedding(output: Output, model: Model) -> bool:
    """Only where the model says so: by scaling it to length 1, by its name, or by pooling it from tokens."""
    shape = sample_shape(output.spec)
    if len(shape) != 1 or shape[0] < 2 or output.is_discrete or output.is_probability or output.metadata.labels:
        return False
    # A tensor's own name may list every layer before it.
    names = (output.spec.name.rpartition(";")[2].rpartition("/")[2], output.metadata.name)
    is_pooled = model.tokens and model.tokens.vocabulary and output.last_op in _POOLING and shape[0] >= _FEWEST_POOLED
    return output.is_normalized or any(map(_NAMES.search, names)) or bool(is_pooled)
