"""Validates the keys of `quantize`, and refuses combinations that make no sense."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from interpreter.formats.dialect import CIRCLE, TFLITE
from interpreter.summary import count_parameters
from interpreter.targets import TARGETS, target_of
from interpreter.targets.litert import Litert
from interpreter.targets.one import One
from pipeline.conclusion.gates import Gate
from pipeline.errors import JobRefused
from pipeline.job.quantize_options import QuantizeOptions
from pipeline.job.spec import Job
from pipeline.profiling.gates import cost_named
from pipeline.quantization.delivery import is_proof
from pipeline.quantization.layers import Layers
from pipeline.quantization.precisions import FALLBACKS, FLOAT, Deployment, Precision
from pipeline.quantization.recipe import Recipe
from pipeline.quantization.rewriting.builder import Plan
from pipeline.results.layout import SUMMARY
from pipeline.results.plan import plan_to_resume
from pipeline.runners.model import Model
from pipeline.storage.location import is_uri, require_atomic_writes
from pipeline.storage.store import Store

_LEAST_NARROW_DEPTH = 32
_SPARED_SHARE = 0.1


def check_request(job: Job, options: QuantizeOptions, has_data: bool) -> None:
    output = Path(options.output)
    source = job.models[0].path
    if len(job.models) > 1 or job.saved:
        raise JobRefused("quantize takes one model, and no saved outputs")
    if job.append or job.until_decided:
        raise JobRefused("quantize chooses its own rows; leave out --append and --until-decided")
    if not options.file_name.lower().endswith((TFLITE.suffix, CIRCLE.suffix)):
        raise JobRefused(f"-o must name a .tflite or .circle file, not {options.output}")
    require_atomic_writes(options.output)
    if isinstance(source, str) and os.path.realpath(source) == os.path.realpath(output):
        raise JobRefused(f"-o names the float model itself, {output}; choose another file")
    if not (options.scheme or options.recipe):
        raise JobRefused("give --scheme (w8a8, w8a16, w4a8, w8, w4, fp16 or mixed), or a --recipe")
    if options.scheme == "mixed" and not (job.require or options.max_bytes):
        raise JobRefused("--scheme mixed needs a goal; give --max-bytes, --require, or both")
    if not has_data and (options.scheme == "mixed" or not all(map(cost_named, job.require))):
        raise JobRefused(f"{'--require' if job.require else '--scheme mixed'} needs rows to measure on; give --data")
    if has_data:
        _check_folder(job, options)
    try:
        if not is_uri(options.output):
            output.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise JobRefused(f"cannot write {output}: {error.strerror}") from error


def _check_folder(job: Job, options: QuantizeOptions) -> None:
    """An earlier proof is replaced, as its model is."""
    with suppress(OSError, ValueError):  # the proof says what is wrong with the place
        store = Store(job.out)
        plan_to_resume(store, {}, overwrite=True)
        is_replaced = job.overwrite or job.out == options.proof_folder or is_proof(store)
        if not is_replaced and store.exists(SUMMARY):
            raise JobRefused(f"{job.out} holds the results of another job; choose another --out, or add --overwrite")


def deployment_of(options: QuantizeOptions, recipe: Recipe, model: Model) -> Deployment:
    """The target is the one that was asked for. Else it is the format's own, unless only LiteRT can run the file."""
    spec = model.spec
    module = model.module()
    dialect = TFLITE if options.file_name.lower().endswith(TFLITE.suffix) else CIRCLE
    asked = model.runtime.target or spec.target
    deployment = Deployment(dialect, TARGETS[asked or Litert.name], spec.weight_mode, options.integer_io)
    if asked == One.name and dialect is not CIRCLE:
        raise JobRefused("--target one writes types that only Circle has; give -o a .circle file")
    if asked or dialect is TFLITE:
        return deployment
    on_one = replace(deployment, target=TARGETS[One.name])
    names = {options.scheme, *recipe.layers.values()} - {None, "mixed"}
    weights = count_parameters(value for graph in module.graphs for value in graph.values())
    needs_four_bits = options.scheme == "mixed" and (options.max_bytes or weights) < weights
    is_for_one = target_of(replace(module, target=None, file_suffix=CIRCLE.suffix)) is on_one.target
    return on_one if is_for_one and names <= on_one.precisions.keys() and not needs_four_bits else deployment


def most_bytes(job: Job, options: QuantizeOptions) -> int | None:
    """The largest size that a search may choose, from `--max-bytes` and from any gate on `bytes`."""
    gates = [Gate.parse(text) for text in job.require if cost_named(text) == "bytes"]
    bounds = [int(gate.bound) - (not gate.admits(int(gate.bound))) for gate in gates if gate.is_upper]
    return min(filter(None, [options.max_bytes, *bounds]), default=None)


def first_plan(
    options: QuantizeOptions, recipe: Recipe, layers: Layers, deployment: Deployment, has_data: bool
) -> Plan:
    """The precision of every layer. For `mixed`, only of the layers that the recipe fixes."""
    if options.scheme not in (None, "mixed", *deployment.precisions):
        target = deployment.target
        others = ", ".join(name for name in deployment.precisions if name != FLOAT.name)
        raise JobRefused(
            f"{target.runtime} has no scheme {options.scheme}; with --target {target.name} choose {others} or mixed"
        )
    plan = recipe.plan(layers, deployment)
    if options.scheme == "mixed":
        return plan
    if options.scheme:
        plan = {**_throughout(layers, deployment.precisions[options.scheme]), **plan}
    if missing := [layer.name for layer in layers.all if layer not in plan]:
        raise JobRefused(
            f"the recipe lacks the layer {missing[0]!r}; add it, or give a --scheme for those it leaves out"
        )
    integer = next((precision.name for precision in plan.values() if precision.is_integer), None)
    if integer and not has_data:
        raise JobRefused(f"{integer} needs rows to calibrate its activations on; give --data, or choose w8, w4 or fp16")
    if options.integer_io and plan and not integer:
        raise JobRefused("--integer-io needs integer activations; choose w8a8, w8a16, w4a8 or mixed")
    return {layer: plan[layer] for layer in layers.all}


def _throughout(layers: Layers, precision: Precision) -> Plan:
    """Gives every layer the same precision, except that layers with few weights in a channel do not get four bits.

    In those layers four bits cost much accuracy, and save less than the channel's scale takes. They are the first layer
    and the depthwise ones, which hold a small part of all weights.
    """
    plan = dict.fromkeys(layers.all, precision)
    room = _SPARED_SHARE * sum(layer.parameters for layer in layers.all)
    depths = {layers.of[node]: weights.data.size // weights.channels for node, weights in layers.weights.items()}
    for layer in sorted(depths, key=lambda layer: layer.parameters):
        if depths[layer] < _LEAST_NARROW_DEPTH and (room := room - layer.parameters) >= 0:
            plan[layer] = FALLBACKS.get(precision, precision)
    return plan
