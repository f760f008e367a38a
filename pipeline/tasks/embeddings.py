"""Decides which outputs are embeddings, and not scores for classes."""

import re

from pipeline.runners.model import Model
from pipeline.runners.outputs import Output
from pipeline.tasks.setup import TaskSetup, is_vector

_NAMES = re.compile(
    r"(^|[^a-z])(embed(ding)?s?|feature_vector|pooler_output|pooled(_output)?)($|[^a-z])", re.IGNORECASE
)
_POOLING = ("MEAN", "SUM", "DIV", "MUL", "REDUCE_MAX", "SLICE", "STRIDED_SLICE", "GATHER", "GATHER_ND", "TANH")
_FEWEST_POOLED = 32
"""A classifier of fastText's kind pools too, but over a few classes."""


def why_an_embedding(output: Output, model: Model) -> str | None:
    """The reason to think that an output is an embedding, or None.

    The signs are that the model scales it to length 1, calls it an embedding, or pools it from tokens.
    """
    if not is_vector(output) or output.is_discrete or output.is_probability or output.metadata.labels:
        return None
    if output.is_normalized:
        return f"the model scales {output.name!r} to length 1"
    # A tensor's own name may list every layer before it.
    if any(map(_NAMES.search, (output.name.rpartition(";")[2].rpartition("/")[2], output.metadata.name))):
        return f"the output {output.name!r} is named as an embedding"
    is_pooled = model.tokens and model.tokens.vocabulary and output.last_op in _POOLING
    return f"the model pools {output.name!r} from tokens" if is_pooled and output.shape[0] >= _FEWEST_POOLED else None


def why_labels_name_groups(setup: TaskSetup) -> str | None:
    """The reason to think that the labels only group the rows, and are not the output's classes; or None."""
    are_groups = not setup.sample.shape and setup.sample.is_whole
    return why_an_embedding(setup.labelled_output, setup.baseline.model) if are_groups else None
