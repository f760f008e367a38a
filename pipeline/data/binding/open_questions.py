"""Notices data that fits an input's shape and type, but is probably not what the model was trained on."""

from collections.abc import Iterator

import numpy as np

from interpreter import TensorSpec
from pipeline.data.arrow import images
from pipeline.data.arrow.columns import encoded_cells
from pipeline.data.binding.feed import Feed
from pipeline.data.binding.readers import Images
from pipeline.data.binding.trial import Trials

MOSTLY = 0.5
_DARK = 16
"""The highest 8 of 16 bits stay below this where only 12 are used."""
_FEW_CODES = 3
_MANY_VALUES = 16


def questions_on(model: str, feed: Feed, trials: Trials) -> Iterator[str]:
    """Yields what the first rows leave ambiguous about this feed. Any such question refuses the job."""
    if _looks_like_codes(feed, trials):
        yield (
            f"{feed.reader} looks like {feed.spec.dtype} codes of {model}, but is stored in a wider type; "
            "if it is codes, add --input-values codes, and if not, --input-values real"
        )
    if isinstance(reader := feed.reader, Images) and not trials.is_depth_given:
        cells = encoded_cells(trials.head(reader.columns)[reader.columns[0]])
        depths = {images.is_deep(cell) for cell in cells if cell and images.is_image(cell)}
        if True in depths and not reader.deep and _is_dark(reader, trials):
            yield (
                f"{reader} has images of more than 8 bits, whose highest 8 are nearly black, and {model} is made for "
                "bytes; --deep-pixels keeps their values, and --no-deep-pixels takes the highest 8 bits all the same"
            )
        elif len(depths) > 1 and reader.deep:
            yield (
                f"{reader} has images of 8 bits and of more, whose values cannot mean the same; "
                "--no-deep-pixels brings all to 0 to 255, and --deep-pixels lets each keep its own"
            )
    if _is_flattened(feed, trials):
        least, most = _real_range(feed.spec)
        yield (
            f"the first rows of {feed.reader} span at most {_FEW_CODES} codes of the input {feed.spec.name!r} of "
            f"{model}, which covers {least:.4g} to {most:.4g}: they seem to be scaled down too far; check --std, or "
            "confirm it with --input-values real"
        )


def _is_dark(reader: Images, trials: Trials) -> bool:
    return all(block.values.max(initial=0) < _DARK for block in reader.blocks(trials.head(reader.columns), {}))


def clipping_warning(model: str, feed: Feed, share: float) -> str:
    spec = feed.spec
    options = feed.options
    least, most = _real_range(spec)
    if options.preprocess or feed.options.normalizes or feed.coding:
        remedy = "check that the preprocessing is what this model was trained with"
    elif feed.reader.dtype == np.uint8 and most < 1.1:
        remedy = (
            f"it seems to lack its normalization; try {'--mean 127.5 --std 127.5' if least < -0.5 else '--std 255'}"
        )
    else:
        remedy = "it may lack its normalization (--mean, --std)"
    return (
        f"{share:.1%} of the values of {feed.reader} were clipped to the range {least:.4g} to {most:.4g} "
        f"of the input {spec.name!r} of {model}: {remedy}"
    )


def _looks_like_codes(feed: Feed, trials: Trials) -> bool:
    """CSV files and lists from Python widen codes, so that their type no longer tells."""
    spec = feed.spec
    options = feed.options
    is_open = options.input_values == "auto" and not (feed.coding or options.preprocess or feed.options.normalizes)
    if not is_open or spec.quantization is None or feed.reader.dtype.kind != "i":
        return False
    blocks = [block.values for block in feed.reader.blocks(trials.head(feed.reader.columns), {}) if block.values.size]
    if not blocks or ((spec.quantization.scale == 1) & (spec.quantization.zero_point == 0)).all():
        return False
    least, most = min(values.min() for values in blocks), max(values.max() for values in blocks)
    bounds = np.iinfo(spec.dtype)
    return bool(bounds.min <= least and most <= bounds.max and (least < 0 or bounds.min == 0))


def _is_flattened(feed: Feed, trials: Trials) -> bool:
    """Whether quantizing leaves next to nothing of varied rows, as of pixels / 255 in a range of 0 to 255."""
    if feed.spec.quantization is None or feed.chain.passes_codes or feed.options.preprocess:
        return False
    if feed.options.input_values != "auto":
        return False
    head = trials.head(feed.reader.columns)
    is_varied = False
    for row in range(head.num_rows):  # one at a time, since the first is nearly always enough
        for block in feed.reader.blocks(head.slice(row, 1), {}):
            for part, clipped in feed.convert(block, {}):
                if clipped or len(np.unique(part.values[0])) > _FEW_CODES:
                    return False
                is_varied = is_varied or len(np.unique(block.values)) > _MANY_VALUES
    return is_varied


def _real_range(spec: TensorSpec) -> tuple[float, float]:
    bounds = np.array([np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max], spec.dtype)
    real = spec.dequantize(bounds.reshape(2, *[1] * len(spec.shape)))
    return float(real.min()), float(real.max())
