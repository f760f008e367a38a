"""Decides whether images of more than 8 bits keep their own values, or are reduced to 0 to 255."""

from collections.abc import Sequence

from interpreter import TensorSpec
from pipeline.data.binding.model_inputs import ModelInputs
from pipeline.job.data_options import DataOptions

_BYTE_SCALES = 32, 256
"""Between these lie the usual means and deviations of 8-bit pixels, such as 57.4, 127.5 and 255."""


def keeps_depth(job: DataOptions, models: Sequence[ModelInputs], model: ModelInputs, spec: TensorSpec) -> bool:
    """Models that are compared must see the same picture, so one that is made for bytes decides for all."""
    if job.deep_pixels is not None or model.spec.preprocess:
        return job.deep_pixels is not False
    pictures = [
        (other, [other_input for other_input in other.inputs if len(other_input.shape) > 2] or other.inputs)
        for other in models
        if other is not model and not other.spec.preprocess
    ]
    return not any(all(_takes_bytes(owner, port) for port in specs) for owner, specs in [(model, [spec]), *pictures])


def _takes_bytes(model: ModelInputs, spec: TensorSpec) -> bool:
    stated = model.metadata.inputs.get(spec.name) if model.spec.metadata else None
    numbers = [*model.spec.mean, *model.spec.std] or ([*stated.mean, *stated.std] if stated else [])
    if set(numbers) <= {0, 1}:
        return spec.dtype.itemsize == 1
    return _BYTE_SCALES[0] <= max(numbers) <= _BYTE_SCALES[1]
