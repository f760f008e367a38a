"""Applies the normalization from a model's metadata, if the job gives none."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline.data.binding.feed import Feed
from pipeline.data.binding.model_inputs import ModelInputs
from pipeline.data.binding.readers import Images, Tensors
from pipeline.job.data_options import DataOptions


def with_stated_normalization(
    job: DataOptions, models: Sequence[ModelInputs], feeds: Sequence[Sequence[Feed]]
) -> list[list[Feed]]:
    """Adds each model's stated normalization to its feeds.

    A model without one gets that of another model which reads the same pixels, since converters often drop metadata.
    """
    stated = [
        (model.name, feed, found)
        for model, model_feeds in zip(models, feeds)
        for feed in model_feeds
        if (found := model.metadata.inputs.get(feed.spec.name))
        and found.content == "image"
        and (found.mean or found.std)
    ]

    def normalized(model: ModelInputs, feed: Feed) -> Feed:
        offers = [statement for statement in stated if statement[1] is feed] or [
            statement
            for statement in stated
            if statement[1].reader.origin == feed.reader.origin
            and not _takes_pixels(statement[1])
            and _is_open(statement[1])
        ]
        if not (offers and model.spec.metadata and _is_open(feed)) or _takes_pixels(feed) or job.codes_of:
            return feed
        name, _, found = offers[0]
        if set(found.mean) <= {0} and set(found.std) <= {1}:
            return feed
        options = feed.options.model_copy(update={"mean": list(found.mean), "std": list(found.std)})
        return replace(feed, options=options, normalized_as=name)

    return [[normalized(model, feed) for feed in model_feeds] for model, model_feeds in zip(models, feeds)]


def _is_open(feed: Feed) -> bool:
    """Whether it reads pixels, and the job says nothing of what becomes of them. Floats may be normalized already."""
    options = feed.options
    holds_pixels = isinstance(feed.reader, Images | Tensors) and feed.reader.dtype == np.uint8
    return holds_pixels and not (options.normalizes or options.preprocess or options.input_values != "auto")


def _takes_pixels(feed: Feed) -> bool:
    """Whether the input takes pixels as they are, because its quantization or its first operators normalize them."""
    return bool(feed.spec.dtype == np.uint8 or (feed.spec.dtype.kind != "f" and not feed.spec.quantization))
