"""Models on rows that are sequences: with state that lasts through a row, or on windows that each start afresh."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from interpreter import RowError, TensorSpec
from interpreter.ir.types import Array, Quantization
from pipeline.data.binding.binding import Arrays
from pipeline.execution.inference import Clock, Computed, Inference
from pipeline.execution.sizing import row_bytes_of
from pipeline.models.model import Model, Opened, limits_of
from pipeline.models.runtimes.hosted import HostedInterpreter

_Steps: TypeAlias = dict[str, list[Array]]

_CHUNK_BYTES = 32 << 20
"""Of the inputs and outputs of the steps that go through a model in one call."""


@dataclass(frozen=True)
class Way:
    """How one model gets through a row."""

    whole: Model
    stepped: Sequence[str]
    """No input, for a model that takes a row at once."""
    carry: Mapping[str, str]
    reduce: Literal["last", "mean", "max"] | None

    def seen(self, spec: TensorSpec) -> TensorSpec:
        """A tensor of one step, as what is made of it for a row."""
        if not self.stepped or self.reduce in ("last", "max"):
            return spec
        if self.reduce:
            return replace(spec, dtype=np.dtype(np.float32), quantization=None)
        skipped = int(spec.shape[:1] == (1,))
        codes = spec.quantization and Quantization(
            spec.quantization.scale, spec.quantization.zero_point, spec.quantization.axis + 1 - skipped
        )
        shape, signature = (1, *spec.shape[skipped:]), (-1, *spec.shape_signature[skipped:])
        return replace(spec, shape=shape, shape_signature=signature, quantization=codes, ragged=True)

    def pooled(self, spec: TensorSpec, steps: Array) -> Array:
        if self.reduce == "mean":
            return np.asarray(spec.dequantize(steps).mean(axis=0, dtype=np.float64), np.float32)
        if self.reduce:
            return np.asarray(steps[-1] if self.reduce == "last" else steps.max(axis=0))
        return steps[:, 0] if spec.shape[:1] == (1,) else steps

    def chunks(self, inputs: Arrays, specs: Sequence[TensorSpec]) -> Iterator[Arrays]:
        """The next steps of every row, so many that those tensors of theirs stay within bounds."""
        sequences = {name: list(inputs[name]) for name in self.stepped}
        lengths = np.array([list(map(len, own)) for own in sequences.values()])
        # One step for a whole sequence is a setting, such as a speaker's embedding.
        counts = np.where(lengths.min(axis=0), lengths.max(axis=0), 0)
        if (odd := np.flatnonzero(((lengths != counts) & (lengths != 1)).any(axis=0))).size:
            raise RowError(
                {int(row): f"its inputs have {' and '.join(map(str, lengths[:, row]))} steps" for row in odd}
            )
        firsts, step_bytes = (
            {name: inputs[name] for name in inputs.keys() - sequences},
            row_bytes_of(specs),
        )
        start = 0
        while start < max(counts.max(), 1):
            stop = start + max(1, _CHUNK_BYTES // step_bytes // max(int(np.sum(counts > start)), 1))
            yield firsts | {
                name: [np.broadcast_to(own, (count, *own.shape[1:]))[start:stop] for own, count in zip(rows, counts)]
                for name, rows in sequences.items()
            }
            start, firsts = stop, {}

    def steps(self, interpreter: Opened, inputs: Arrays, specs: Sequence[TensorSpec]) -> dict[str, list[Array]]:
        """Those tensors at each step of each row. Raises `RowError`."""
        rows, names = len(inputs[self.stepped[0]]), [spec.name for spec in specs]
        if not self.whole.spec.stream:
            return self._through(lambda chunk: _afresh(interpreter, chunk, specs), inputs, specs)
        if not isinstance(interpreter, HostedInterpreter):
            return self._through(partial(interpreter.streams(rows, self.carry).advance, outputs=names), inputs, specs)
        found, failures = list[_Steps](), dict[int, str]()
        for row in range(rows):
            advance = partial(interpreter.one_stream(self.carry).advance, outputs=names)
            try:
                found.append(self._through(advance, {name: own[row : row + 1] for name, own in inputs.items()}, specs))
            except RowError as error:
                failures[row] = error.reasons[0]
        if failures:
            raise RowError(failures)
        return {name: [own[name][0] for own in found] for name in names}

    def _through(self, advance: Callable[[Arrays], _Steps], inputs: Arrays, specs: Sequence[TensorSpec]) -> _Steps:
        rows, names = len(inputs[self.stepped[0]]), [spec.name for spec in specs]
        pieces, sizes = [], np.zeros(rows, int)
        for chunk in self.chunks(inputs, [*self.whole.inputs, *specs]):
            pieces.append(advance(chunk))
            sizes += [sum(own[row].nbytes for own in pieces[-1].values()) for row in range(rows)]
            if (large := np.flatnonzero(sizes > (limit := limits_of(self.whole.spec).max_tensor_bytes))).size:
                reason = f"its steps' outputs take over {limit:,} bytes; cut it, or raise --max-tensor-bytes"
                raise RowError(dict.fromkeys(large.tolist(), reason))
        return {name: [_joined([piece[name][row] for piece in pieces]) for row in range(rows)] for name in names}


@dataclass(frozen=True)
class Stepping(Inference):
    """What it has `reduced` are each model's outputs at every step."""

    ways: Sequence[Way]

    def entries(self, index: int) -> list[Model]:
        return [self.ways[index].whole]

    def seen(self, index: int, spec: TensorSpec) -> TensorSpec:
        return self.ways[index].seen(spec)

    def warm_up(self, opened: Sequence[Sequence[Opened]], inputs: list[Arrays]) -> None:
        """None: the first of many steps hardly shows in the timings."""

    def run(self, opened: Sequence[Sequence[Opened]], inputs: list[Arrays], clock: Clock) -> Computed:
        outputs, by_step = list[Arrays](), list[Arrays]()
        for model, way, (interpreter,), own in zip(self.models, self.ways, opened, inputs):
            wanted = {spec.name for spec in model.outputs}
            specs = [*(spec for spec in way.whole.outputs if spec.name in wanted), *interpreter.captured]
            with clock("interpret"):
                found = way.steps(interpreter, own, specs) if way.stepped else interpreter.run(own)
            by_step.append(found if way.stepped else {})
            with clock("evaluate"), np.errstate(all="ignore"):
                outputs.append(
                    {spec.name: _of_rows(way, spec, list(found[spec.name])) for spec in specs} if way.stepped else found
                )
        return Computed(inputs, outputs, by_step)


def _of_rows(way: Way, spec: TensorSpec, rows: Sequence[Array]) -> Array | list[Array]:
    if way.reduce and (empty := [row for row, steps in enumerate(rows) if not len(steps)]):
        raise RowError(dict.fromkeys(empty, "it is shorter than one step, so there is no output to pool"))
    pooled = [way.pooled(spec, steps) for steps in rows]
    return np.stack(pooled) if way.reduce and len({own.shape for own in pooled}) == 1 else pooled


def _afresh(interpreter: Opened, chunk: Arrays, specs: Sequence[TensorSpec]) -> dict[str, list[Array]]:
    """Each window as a row of its own."""
    counts = list(map(len, next(iter(chunk.values()))))
    try:
        found = interpreter.run({name: np.concatenate(rows) for name, rows in chunk.items()})
    except RowError as error:
        raise error.renumbered(np.repeat(np.arange(len(counts)), counts).tolist()) from error.__cause__
    return {spec.name: np.split(np.asarray(found[spec.name]), np.cumsum(counts)[:-1]) for spec in specs}


def _joined(pieces: Sequence[Array]) -> Array:
    filled = [piece for piece in pieces if len(piece)] or pieces[:1]
    return filled[0] if len(filled) == 1 else np.concatenate(filled)
