"""Finds the class with the highest score at each pixel. numpy's `argmax` is slow on so many short vectors."""

from dataclasses import dataclass

import numpy as np

from interpreter.backends.native.code import Code, Routine, vector_of
from interpreter.backends.native.pictures.calling import call
from interpreter.backends.native.targets import Target
from interpreter.backends.native.types import FLOAT32, INT32, INT64
from interpreter.ir.types import Array

LEAST_PIXELS = 8


@dataclass(frozen=True)
class TopClass(Routine):
    """Takes `rows` pixels, with a lane for each."""

    def emit(self, code: Code) -> None:
        scores, result, sizes = code.arguments(FLOAT32, INT64, INT64)
        classes, pixel_step, class_step, on_nan = sizes.scalars(INT64, 4)
        for unbounded in code.loop(code.rows, LEAST_PIXELS):
            first = unbounded.at_most(code.rows - LEAST_PIXELS)  # the last pixels move back over those before them
            pixels = [scores + (first + lane) * pixel_step for lane in range(LEAST_PIXELS)]
            highest = code.variable(code.constant(FLOAT32.times(LEAST_PIXELS), -np.inf))
            best = code.variable(code.constant(INT32.times(LEAST_PIXELS), 0))
            for index in code.loop(classes):
                values = vector_of([(pixel + index * class_step).load() for pixel in pixels])
                best.set((values > highest.get()).select(best.get().like(index.to(INT32)), best.get()))
                highest.set(values.equals(values).select(highest.get().at_least(values), values))  # a NaN stays
            is_number = highest.get().equals(highest.get())
            (result + first).store(is_number.select(best.get().to(INT64), on_nan))


def top_classes(scores: Array, on_nan: int, target: Target) -> Array:
    """`scores` is `(pixels, classes)` of float32, with any strides. Of equal scores the first wins."""
    assert scores.dtype == np.float32 and scores.flags.aligned and len(scores) >= LEAST_PIXELS
    result = np.empty(len(scores), np.int64)
    steps = (stride // scores.itemsize for stride in scores.strides)
    call(TopClass(), target, len(scores), scores, result, sizes=[scores.shape[1], *steps, on_nan])
    return result
