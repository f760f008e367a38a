"""Plausible rows for a model that comes without data."""

import numpy as np

_FREE_SIZE = 24


def sample_rows(specs, count, rng):
    """Wide integers are token ids or positions, so they stay small. Free dimensions but the first get a real size."""

    def draw(spec):
        sizes = zip(spec.shape, spec.shape_signature)
        shape = (count, *(_FREE_SIZE if free < 0 and axis else size for axis, (size, free) in enumerate(sizes)))
        if spec.dtype.kind in "iu":
            bounds = (np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max) if spec.dtype.itemsize <= 2 else (0, 9)
            return rng.integers(*bounds, shape, spec.dtype, endpoint=True)
        return rng.random(shape) < 0.2 if spec.dtype.kind == "b" else rng.uniform(-1, 1, shape).astype(spec.dtype)

    return [draw(spec) for spec in specs]
