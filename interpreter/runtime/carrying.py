"""State that a model returns and takes again."""

from collections.abc import Mapping, Sequence

import numpy as np

from interpreter.ir.types import Array
from interpreter.runtime.ports import TensorSpec


def carried_positions(
    inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], carry: Mapping[str, str]
) -> dict[int, int]:
    """The position of each output of `carry`, by that of the input which it feeds."""
    positions: dict[int, int] = {}
    for output, taker in carry.items():
        source = _position(outputs, output, "output")
        at = _position(inputs, taker, "input")
        if at in positions:
            raise ValueError(f"both {outputs[positions[at]].name!r} and {output!r} are carried to {taker!r}")
        if misfit := _misfit(outputs[source], inputs[at]):
            raise ValueError(f"output {output!r} cannot be carried to input {taker!r}: {misfit}")
        positions[at] = source
    if len(positions) == len(inputs):
        raise ValueError("a stream needs an input that is not carried, which tells how many steps there are")
    return positions


def real_zero(spec: TensorSpec) -> Array:
    """The first value of a carried input that the caller does not give: a real zero, in the input's own encoding."""
    if spec.quantization:
        return spec.quantize(np.zeros(spec.shape, np.float32))[0]
    return np.full(spec.shape, b"" if spec.dtype.hasobject else 0, spec.dtype)


def _position(specs: Sequence[TensorSpec], name: str, kind: str) -> int:
    names = [spec.name for spec in specs]
    if name not in names:
        raise ValueError(f"there is no {kind} {name!r} to carry; the model's {kind}s are {names}")
    return names.index(name)


def _misfit(output: TensorSpec, taker: TensorSpec) -> str | None:
    given = output.shape_signature
    wanted = taker.shape_signature
    if len(given) != len(wanted) or any(-1 not in pair and pair[0] != pair[1] for pair in zip(given, wanted)):
        return f"their shapes are {list(given)} and {list(wanted)}"
    if output.dtype != taker.dtype:
        return f"their types are {output.dtype} and {taker.dtype}"
    scales = output.quantization, taker.quantization
    if scales[0] != scales[1] and not (all(x and x.per_tensor for x in scales) and output.dtype.itemsize <= 2):
        return "their quantization differs, which only codes of 8 or 16 bits with one scale each may"
    return None
