"""Checks, on the first rows and the first layer, that the data has the scale that a model was trained on."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from interpreter import Interpreter, ModelError, TensorSpec
from interpreter.ir import Module, Node, Value
from interpreter.ir.extract import extract
from interpreter.ir.types import Array
from interpreter.ops.contract.registry import Trait, has_trait
from pipeline.choices import Choices
from pipeline.data.binding.binding import Binding
from pipeline.data.binding.feed import Feed
from pipeline.data.binding.open_questions import MOSTLY, clipping_warning
from pipeline.data.dataset import DataSet
from pipeline.errors import JobRefused
from pipeline.predictors.invoker import Invoker
from pipeline.runners.model import limits_of

_ROWS = 4
_FAR = 15
"""How many times a first layer's response must exceed its bias and 1, or fall short of both, to look wrong."""
_LARGE_INPUT = 8
_LEAST_CONVOLUTIONS = 5
"""Training normalizes the layers of a network that deep. Of a smaller one, the weights prove nothing."""


def check_scale_of_inputs(invoker: Invoker, binding: Binding, dataset: DataSet, choices: Choices) -> None:
    """Pictures that plainly lack their normalization refuse the job. `--std 1` says that they need none."""
    model = invoker.model
    if type(invoker) is not Invoker or model.spec.std == [1]:
        return
    for feed in binding.feeds[model.name]:
        is_picture = feed.form.picture() is not None and feed.reader.dtype == np.uint8
        if not (is_picture or feed.spec.dtype == np.float32) or feed.options.preprocess:
            continue
        parts = [
            part for block in feed.reader.blocks(_first_rows(feed, dataset), {}) for part in feed.convert(block, {})
        ]
        if not (size := sum(block.values.size for block, _ in parts)):
            continue
        if (share := sum(clipped for _, clipped in parts) / size) > MOSTLY and is_picture:
            choices.open_questions.append(f"in the first rows, {clipping_warning(model.name, feed, share)}")
        elif feed.spec.dtype == np.float32:
            with suppress(JobRefused, ModelError):  # a model need not have a graph
                module, rows = model.module(), parts[0][0].values
                if misfit := _misfit(module, invoker, feed.spec, rows):
                    is_deep = sum(node.op == "CONV_2D" for node in module.graphs[0]) >= _LEAST_CONVOLUTIONS
                    (choices.open_questions if is_picture and is_deep else choices.warnings).append(
                        f"{feed.reader} looks unnormalized: the input {feed.spec.name!r} of {model.name} gets "
                        f"{rows.min():.4g} to {rows.max():.4g}, which is far too {misfit}; give the --mean and "
                        "--std that it was trained with (often --std 255, or --mean 127.5 --std 127.5), or --std 1 if "
                        "it takes these"
                    )


def _first_rows(feed: Feed, dataset: DataSet) -> pa.RecordBatch:
    return dataset.head(feed.reader.columns).slice(0, _ROWS)


def _misfit(module: Module, invoker: Invoker, spec: TensorSpec, rows: Array) -> str | None:
    """Training leaves a layer's response at about 1, and at about the size of its bias."""
    signature = invoker.model.spec.signature
    entry = module.entry_point(signature)
    value = entry.graph.inputs[entry.input_names.index(spec.name)]
    if (node := _first_layer(value)) is None or not np.isfinite(rows).all():
        return None
    magnitude = float(np.abs(rows).max())
    if node.op == "QUANTIZE":
        kind = node.outputs[0].type
        if kind.quantization is None or not kind.quantization.per_tensor:
            return None
        least, most = (np.array(kind.dtype.bounds) - kind.quantization.zero_point) * kind.quantization.scale
        is_clipped = np.mean((rows < least) | (rows > most)) > MOSTLY
        return f"large for its range of {least:.4g} to {most:.4g}" if is_clipped else None
    if node.op not in ("CONV_2D", "FULLY_CONNECTED"):
        return None
    piece = extract(module, [value], node.outputs, signature=signature)
    list(piece.graphs[0])[-1].options["fused_activation_function"] = "NONE"
    layer = Interpreter(piece, "numpy", "none", limits=limits_of(invoker.model.spec))
    (results,) = layer.run({layer.inputs[0].name: np.concatenate([np.zeros_like(rows[:1]), rows])}).values()
    biases = np.asarray(results[:1])
    responses = np.asarray(results[1:])
    by_channel = (responses - biases).reshape(-1, responses.shape[-1]).astype(np.float64)
    # A pruned or narrow network has many dead channels, so only its livelier ones can show that an input is faint.
    response, lively_response = np.sqrt(np.quantile(np.mean(by_channel**2, axis=0), [0.5, 0.9]))
    bias = float(np.median(np.abs(biases)))
    if magnitude > _LARGE_INPUT and response > _FAR * max(bias, 1):
        return "large for the weights of its first layer"
    is_faint = 0 < magnitude < _LARGE_INPUT and lively_response * _FAR < min(bias, 1)
    return "small for the weights of its first layer" if is_faint else None


def _first_layer(value: Value) -> Node | None:
    """The one that gets the input's numbers unchanged."""
    for node, _ in value.uses:
        return _first_layer(node.outputs[0]) if has_trait(node, Trait.MOVES) else node
    return None
