"""Models on rows that are sequences: with state that lasts through a row, or on windows that each start afresh."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from interpreter import RowError, TensorSpec
from interpreter.ir.types import Array, Quantization
from interpreter.trace.rows import compact
from pipeline.data.binding.model_inputs import ModelInputs
from pipeline.predictors.invoker import Call, Invoked, Invoker
from pipeline.runners.model import limits_of
from pipeline.runners.outputs import Output
from pipeline.runners.runner import Runner
from pipeline.tensors import Rows, Tensors, row_bytes_of

Pooling: TypeAlias = Literal["last", "mean", "max"]
_Steps: TypeAlias = dict[str, list[Array]]

_CHUNK_BYTES = 32 << 20
"""The most bytes of inputs and outputs for the steps that go through a model in one call."""
_LONG_ROW_BYTES = 1 << 20


class KeptState(NamedTuple):
    """The carried tensors that the rest of the job sees."""

    inputs: Collection[str]
    """The carried inputs whose first value is in the data."""
    outputs: Collection[str]
    """The carried outputs that the job stores."""


@dataclass(frozen=True)
class StepInvoker(Invoker):
    carry: Mapping[str, str]
    """For each carried output, the input that gets it at the next step."""
    pooling: Pooling | None
    kept_state: KeptState
    stored_row_bytes: int

    @property
    def description(self) -> str:
        how = "step by step, with its state" if self.model.spec.stream else "on windows that each start afresh"
        return how + (f"; the outputs are pooled by their {self.pooling}" if self.pooling else "")

    @property
    def stepped(self) -> list[str]:
        """The inputs of which a row holds a whole sequence."""
        return [spec.name for spec in self.model.inputs if spec.name not in self.carry.values()]

    @property
    def request(self) -> ModelInputs:
        inputs = [spec for spec in self.model.inputs if spec.name in (*self.stepped, *self.kept_state.inputs)]
        outputs = [output.spec for output in self.outputs]
        return replace(super().request, inputs=inputs, outputs=outputs, stepped=self.stepped)

    @property
    def outputs(self) -> Sequence[Output]:
        every = super().outputs
        return [
            output for output in every if output.name not in self.carry or output.name in self.kept_state.outputs
        ] or every

    @property
    def row_bytes(self) -> int:
        return self.stored_row_bytes

    @property
    def has_long_rows(self) -> bool:
        return self.row_bytes > _LONG_ROW_BYTES

    def row_spec(self, spec: TensorSpec) -> TensorSpec:
        if self.pooling in ("last", "max"):
            return spec
        if self.pooling:
            return replace(spec, dtype=np.dtype(np.float32), quantization=None)
        skipped = int(spec.shape[:1] == (1,))
        codes = spec.quantization and Quantization(
            spec.quantization.scale, spec.quantization.zero_point, spec.quantization.axis + 1 - skipped
        )
        shape = (1, *spec.shape[skipped:])
        signature = (-1, *spec.shape_signature[skipped:])
        return replace(spec, shape=shape, shape_signature=signature, quantization=codes, ragged=True)

    def invoke(self, call: Call) -> Invoked:
        (runner,) = call.runners
        wanted = {output.name for output in self.outputs}
        specs = [*(spec for spec in self.model.output_specs if spec.name in wanted), *runner.captured]
        with call.clock("interpret"):
            steps = self._steps(runner, call.inputs, specs)
        with call.clock("evaluate"):
            return Invoked({spec.name: self._of_rows(spec, steps[spec.name]) for spec in specs}, call.inputs, steps)

    def warm_up(self, call: Call) -> None:
        """The first of many steps hardly shows in the timings."""

    def _of_rows(self, spec: TensorSpec, rows: Sequence[Array]) -> Rows:
        if not self.pooling:
            return [steps[:, 0] if spec.shape[:1] == (1,) else steps for steps in rows]
        if empty := [row for row, steps in enumerate(rows) if not len(steps)]:
            raise RowError(dict.fromkeys(empty, "it is shorter than one step, so there is no output to pool"))
        return compact([self._pooled(spec, steps) for steps in rows])

    def _pooled(self, spec: TensorSpec, steps: Array) -> Array:
        if self.pooling == "mean":
            return np.asarray(spec.dequantize(steps).mean(axis=0, dtype=np.float64), np.float32)
        return np.asarray(steps[-1] if self.pooling == "last" else steps.max(axis=0))

    def chunks(self, inputs: Tensors, specs: Sequence[TensorSpec]) -> Iterator[Tensors]:
        """The next steps of every row, so many that those tensors of theirs stay within bounds."""
        sequences = {name: list(inputs[name]) for name in self.stepped}
        lengths = np.array([list(map(len, input_rows)) for input_rows in sequences.values()])
        # One step for a whole sequence is a setting, such as a speaker's embedding.
        counts = np.where(lengths.min(axis=0), lengths.max(axis=0), 0)
        if (odd := np.flatnonzero(((lengths != counts) & (lengths != 1)).any(axis=0))).size:
            raise RowError(
                {int(row): f"its inputs have {' and '.join(map(str, lengths[:, row]))} steps" for row in odd}
            )
        firsts = {name: inputs[name] for name in inputs.keys() - sequences}
        step_bytes = row_bytes_of(specs)
        start = 0
        while start < max(counts.max(), 1):
            stop = start + max(1, _CHUNK_BYTES // step_bytes // max(int(np.sum(counts > start)), 1))
            yield firsts | {
                name: [
                    np.broadcast_to(sequence, (count, *sequence.shape[1:]))[start:stop]
                    for sequence, count in zip(rows, counts)
                ]
                for name, rows in sequences.items()
            }
            start = stop
            firsts = {}

    def _steps(self, runner: Runner, inputs: Tensors, specs: Sequence[TensorSpec]) -> dict[str, list[Array]]:
        """Returns the tensors of `specs` at each step of each row. Raises `RowError`."""
        rows = len(inputs[self.stepped[0]])
        names = [spec.name for spec in specs]
        if not self.model.spec.stream:
            return self._through(lambda chunk: _afresh(runner, chunk, specs), inputs, specs)
        if self.model.runtime.streams_many_rows:
            return self._through(partial(runner.streams(rows, self.carry).advance, outputs=names), inputs, specs)
        found = list[_Steps]()
        failures = dict[int, str]()
        for row in range(rows):
            advance = partial(runner.streams(1, self.carry).advance, outputs=names)
            try:
                found.append(
                    self._through(
                        advance, {name: input_rows[row : row + 1] for name, input_rows in inputs.items()}, specs
                    )
                )
            except RowError as error:
                failures[row] = error.reasons[0]
        if failures:
            raise RowError(failures)
        return {name: [row_steps[name][0] for row_steps in found] for name in names}

    def _through(self, advance: Callable[[Tensors], _Steps], inputs: Tensors, specs: Sequence[TensorSpec]) -> _Steps:
        rows = len(inputs[self.stepped[0]])
        names = [spec.name for spec in specs]
        limit = limits_of(self.model.spec).max_tensor_bytes
        step_bytes = row_bytes_of(specs)
        steps = np.max([list(map(len, inputs[name])) for name in self.stepped], axis=0)
        if (large := np.flatnonzero(steps * step_bytes > limit)).size:
            reason = f"its steps' outputs take over {limit:,} bytes; cut it, or raise --max-tensor-bytes"
            raise RowError(dict.fromkeys(large.tolist(), reason))
        pieces = [advance(chunk) for chunk in self.chunks(inputs, [*self.model.inputs, *specs])]
        return {name: [_joined([piece[name][row] for piece in pieces]) for row in range(rows)] for name in names}


def _afresh(runner: Runner, chunk: Tensors, specs: Sequence[TensorSpec]) -> dict[str, list[Array]]:
    """Runs each window as a separate row, without state."""
    counts = list(map(len, next(iter(chunk.values()))))
    try:
        found = runner.run({name: np.concatenate(rows) for name, rows in chunk.items()})
    except RowError as error:
        raise error.renumbered(np.repeat(np.arange(len(counts)), counts).tolist()) from error.__cause__
    return {spec.name: np.split(np.asarray(found[spec.name]), np.cumsum(counts)[:-1]) for spec in specs}


def _joined(pieces: Sequence[Array]) -> Array:
    filled = [piece for piece in pieces if len(piece)] or pieces[:1]
    return filled[0] if len(filled) == 1 else np.concatenate(filled)
