"""A Python function as a model, such as the PyTorch or Keras original of a conversion.

It is called for each row, with a batch of one. A function does not declare its inputs and outputs, so a trial call
finds them.
"""

import inspect
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np

from interpreter import ModelError, TensorSpec
from interpreter.ir.types import Array, Shape
from pipeline.job.given import InMemory, pickled_function
from pipeline.job.model_options import ModelSpec
from pipeline.runners.model import Model, Runtime, SuggestedInputs, register
from pipeline.runners.model_file import ModelFile
from pipeline.runners.outputs import Output
from pipeline.runners.row_by_row import Row, RowByRowRunner
from pipeline.runners.token_inputs import Role, TokenInputs, role_called

Layout: TypeAlias = Literal["hwc", "chw"]
Function: TypeAlias = Callable[..., Any]

_TRIAL_SIZES = (64, 96)
"""The picture sizes to try where the size is free. Both suit a network that halves its picture five times."""
_UNPICKLED = b"cannot be pickled: "


class Python(Runtime):
    states_inputs = False

    def claims(self, spec: ModelSpec) -> str | None:
        return "it is a function" if isinstance(spec.path, InMemory) and callable(spec.path.value) else None

    def read(self, spec: ModelSpec, suggest_inputs: Callable[[], SuggestedInputs]) -> Model:
        if not self.claims(spec):
            raise ModelError(f"the runtime {self.name} is only for a function")
        function = spec.path.value
        suggested = suggest_inputs()
        inputs, outputs = _ports_on_trial(function, suggested, spec.layout)
        data_layout = suggested.column_layout or _layout_of(suggested.specs)
        spec = spec.model_copy(update={"layout": data_layout if data_layout != _layout_of(inputs) else None})
        file = ModelFile.holding(_pickled(function), str(spec.path))
        return Model(spec, self, file, inputs, list(map(Output, outputs)), "its own code", tokens=suggested.tokens)

    def open(self, model: Model, capture: Sequence[str]) -> "FunctionRunner":
        import cloudpickle

        if (function := model.spec.path.value) is None:  # in an actor
            source = model.file.source()
            assert not isinstance(source, str)
            content = bytes(source)
            if content.startswith(_UNPICKLED):
                raise ModelError(f"it {content.decode().splitlines()[0]}; give workers=0 to run it in this process")
            function = cloudpickle.loads(content)
        return FunctionRunner(model, function)


class FunctionRunner(RowByRowRunner):
    def __init__(self, model: Model, function: Function) -> None:
        super().__init__(model.runtime.name, model.inputs, model.output_specs)
        self._call = _Caller(function, model.inputs, model.tokens)

    def invoke(self, rows: Sequence[Row], keeps_state: bool) -> tuple[Sequence[Row | str], float]:
        started = time.perf_counter()
        return list(map(self._outcome, rows)), time.perf_counter() - started

    def _outcome(self, row: Row) -> Row | str:
        try:
            results = self._call(row)
            return [results[spec.name] for spec in self.outputs]
        except Exception as error:  # the user's code may raise anything, and it costs one row
            return f"{type(error).__name__}: {error}"


class _Caller:
    """Calls the function on one row's inputs and names its outputs, whichever library the function is written in."""

    def __init__(self, function: Function, inputs: Sequence[TensorSpec], tokens: TokenInputs | None) -> None:
        self._function = function
        self._torch: Any = sys.modules.get("torch")
        self._is_torch = self._torch is not None and isinstance(function, self._torch.nn.Module)
        roles = {name: role for role, name in tokens.names.items()} if tokens else {}
        parameters = _parameters(function.forward if self._is_torch else function)  # type: ignore[attr-defined]
        keywords = [_parameter_for(spec.name, roles.get(spec.name), parameters) for spec in inputs]
        self._keywords = list(filter(None, keywords)) if all(keywords) else None

    def __call__(self, row: Row) -> dict[str, Array]:
        values: list[Any] = [value.copy() for value in row]  # other models read the same memory
        if not self._is_torch:
            return _named_arrays(self._with(values))
        with self._torch.no_grad(), _evaluating(self._function):
            tensors = map(self._torch.from_numpy, values)
            return _named_arrays(self._with([x.long() if x.dtype == self._torch.int32 else x for x in tensors]))

    def _with(self, values: Sequence[Any]) -> Any:
        return self._function(**dict(zip(self._keywords, values))) if self._keywords else self._function(*values)


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    """In training mode, dropout and batch normalization would make a right conversion look wrong."""
    training = [part for part in module.modules() if part.training]
    module.eval()
    try:
        yield
    finally:
        for part in training:
            part.training = True


def _parameters(function: Function) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a built-in function need not have a signature
        return []
    return [
        parameter.name
        for parameter in parameters
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    ]


def _parameter_for(name: str, role: Role | None, parameters: Sequence[str]) -> str | None:
    """Finds the parameter by the input's name, or by its role in a text model.

    Converters do not keep the inputs' order.
    """
    by_role = (parameter for parameter in parameters if role and role_called(parameter) == role)
    return name if name in parameters else next(by_role, None)


def _named_arrays(result: Any) -> dict[str, Array]:
    """Names the arrays in a result: an array, a tuple or a dictionary. Anything else, such as a cache, is left out."""
    if isinstance(result, Mapping):
        named = {str(name): value for name, value in result.items()}
    elif isinstance(result, tuple | list) and any(hasattr(value, "shape") for value in result):
        named = {f"output_{at}": value for at, value in enumerate(result)}
    else:
        named = {"output": np.asarray(result) if isinstance(result, list | int | float) else result}
    arrays = {name: _as_array(value) for name, value in named.items() if hasattr(value, "shape")}
    if not (arrays := {name: array for name, array in arrays.items() if array.dtype.kind in "biufc"}):
        raise TypeError(f"it returns {type(result).__name__}; return an array, or a tuple or a dictionary of arrays")
    return arrays


def _as_array(value: Any) -> Array:
    """A copy, since a function may return the same buffer every time."""
    return np.array(value.detach().cpu().numpy() if hasattr(value, "detach") else value)


def _ports_on_trial(
    function: Function, suggested: SuggestedInputs, preferred: Layout | None
) -> tuple[list[TensorSpec], list[TensorSpec]]:
    """Tries the function, to learn its inputs and outputs.

    A picture is tried with its channels last, and with them first.
    """
    layouts = dict.fromkeys([preferred or _layout_of(suggested.specs), "hwc", "chw"])
    attempts = dict.fromkeys(tuple(_in_layout(spec, layout) for spec in suggested.specs) for layout in layouts)
    failures = []
    for inputs in attempts:
        call = _Caller(function, inputs, suggested.tokens)
        try:
            first, second = (call([_trial_value(spec, size) for spec in inputs]) for size in _TRIAL_SIZES)
        except Exception as error:  # the user's code may raise anything
            shapes = ", ".join(f"{spec.dtype} {list(spec.shape_signature)}" for spec in inputs)
            failures.append(f"on {shapes} with {type(error).__name__}: {error}")
        else:
            has_free_size = any(-1 in spec.shape_signature[1:] for spec in inputs)
            return list(inputs), [_output_spec(name, first[name], second[name], has_free_size) for name in first]
    raise ModelError(f"it fails {'; and '.join(failures)}. Those shapes follow from {suggested.source}")


def _trial_value(spec: TensorSpec, free_size: int) -> Array:
    shape = [size if size > 0 else free_size if axis else 1 for axis, size in enumerate(spec.shape_signature)]
    if spec.dtype.kind == "f":
        return np.random.default_rng(free_size).random(shape).astype(spec.dtype)
    return np.full(shape, "a" if spec.dtype.hasobject else 1, spec.dtype)


def _output_spec(name: str, first: Array, second: Array, has_free_input: bool) -> TensorSpec:
    if first.ndim != second.ndim:
        raise ModelError(f"its output {name!r} has {first.ndim} axes for one input and {second.ndim} for another")
    signature = tuple(a if a == b and a else -1 for a, b in zip(first.shape, second.shape))
    is_ragged = -1 in (signature[:1] if has_free_input else signature)
    return TensorSpec(name, tuple(map(abs, signature)), signature, first.dtype, None, ragged=is_ragged)


def _layout_of(specs: Sequence[TensorSpec]) -> Layout | None:
    """The layout of the first input that is a picture."""
    for signature in (spec.shape_signature for spec in specs if len(spec.shape) == 4):
        return "chw" if signature[3] not in (1, 3) and signature[1] in (1, 3) else "hwc"
    return None


def _in_layout(spec: TensorSpec, layout: str | None) -> TensorSpec:
    if _layout_of([spec]) in (None, layout):
        return spec

    def moved(shape: Shape) -> Shape:
        return tuple(shape[axis] for axis in ((0, 3, 1, 2) if layout == "chw" else (0, 2, 3, 1)))

    return replace(spec, shape=moved(spec.shape), shape_signature=moved(spec.shape_signature))


def _pickled(function: Function) -> bytes:
    try:
        return pickled_function(function, with_imports=True)
    except Exception as error:  # it still runs in this process, and is never taken for the same function again
        return _UNPICKLED + f"{error}\n{uuid.uuid4()}".encode()


register(Python("python"))
