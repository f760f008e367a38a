"""What the keys ask for, and the refusal of what they cannot mean."""

import os
from contextlib import suppress
from pathlib import Path

from interpreter.formats.dialect import CIRCLE, TFLITE
from pipeline.errors import JobRefused
from pipeline.job.model_options import ModelSpec
from pipeline.job.quantize_options import QuantizeOptions
from pipeline.job.spec import Job
from pipeline.quantization.layers import Layers
from pipeline.quantization.precisions import FALLBACKS, Precision, Target
from pipeline.quantization.recipe import Recipe
from pipeline.quantization.rewriting.builder import Plan
from pipeline.quantization.split import CHOICE
from pipeline.results.layout import PLAN, SUMMARY
from pipeline.results.plan import plan_to_resume
from pipeline.storage.location import is_uri
from pipeline.storage.store import Store

_LEAST_NARROW_DEPTH, _SPARED_SHARE = 32, 0.1


def check_request(job: Job, options: QuantizeOptions, has_data: bool) -> None:
    output, source = Path(options.output), job.models[0].path
    if len(job.models) > 1 or job.saved:
        raise JobRefused("quantize takes one model, and no saved outputs")
    if is_uri(options.output) or output.suffix.lower() not in (TFLITE.suffix, CIRCLE.suffix):
        raise JobRefused(f"-o must name a local .tflite or .circle file, not {options.output}")
    if isinstance(source, str) and os.path.realpath(source) == os.path.realpath(output):
        raise JobRefused(f"-o names the float model itself, {output}; choose another file")
    if job.resolved_models()[0].target == "one" and output.suffix.lower() != CIRCLE.suffix:
        raise JobRefused("--target one writes types that only Circle has; give -o a .circle file")
    if not (options.scheme or options.recipe):
        raise JobRefused("give --scheme (w8a8, w8a16, w4a8, w8, w4, fp16 or mixed), or a --recipe")
    if options.scheme == "mixed" and not (job.require or options.max_bytes):
        raise JobRefused("--scheme mixed needs a goal; give --max-bytes, --require, or both")
    if not has_data and (job.require or options.scheme == "mixed"):
        raise JobRefused(f"{'--require' if job.require else '--scheme mixed'} needs rows to measure on; give --data")
    if has_data:
        _check_folder(job, options)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise JobRefused(f"cannot write {output}: {error.strerror}") from error


def _check_folder(job: Job, options: QuantizeOptions) -> None:
    """An earlier proof is replaced, as its model is. It is known by its choice of rows, even if it was interrupted."""
    is_replaced = job.overwrite or job.out == options.proof_folder
    with suppress(OSError, ValueError, TypeError, KeyError):
        is_replaced = is_replaced or CHOICE in Store(job.out).read_json(PLAN)["fingerprint"]["data"]
    with suppress(OSError, ValueError):  # the proof says what is wrong with the place
        plan_to_resume(Store(job.out), {}, overwrite=True)
        if not is_replaced and Store(job.out).exists(SUMMARY):
            raise JobRefused(f"{job.out} holds the results of another job; choose another --out, or add --overwrite")


def target_of(options: QuantizeOptions, spec: ModelSpec) -> Target:
    dialect = TFLITE if options.output.lower().endswith(TFLITE.suffix) else CIRCLE
    return Target(dialect.suffix, spec.weight_mode or dialect.weight_mode, spec.target or "litert", options.integer_io)


def first_plan(options: QuantizeOptions, recipe: Recipe, layers: Layers, target: Target, has_data: bool) -> Plan:
    """Of every layer; for `mixed`, of those that the recipe fixes."""
    if options.scheme not in (None, "mixed", *target.precisions):
        raise JobRefused(f"ONE has no scheme {options.scheme}; with --target one choose w8a8, w8a16 or mixed")
    plan = recipe.plan(layers, target)
    if options.scheme == "mixed":
        return plan
    if options.scheme:
        plan = {**_throughout(layers, target.precisions[options.scheme]), **plan}
    if missing := [layer.name for layer in layers.all if layer not in plan]:
        raise JobRefused(
            f"the recipe lacks the layer {missing[0]!r}; add it, or give a --scheme for those it leaves out"
        )
    integer = next((each.name for each in plan.values() if each.is_integer), None)
    if integer and not has_data:
        raise JobRefused(f"{integer} needs rows to calibrate its activations on; give --data, or choose w8, w4 or fp16")
    if options.integer_io and plan and not integer:
        raise JobRefused("--integer-io needs integer activations; choose w8a8, w8a16, w4a8 or mixed")
    return {layer: plan[layer] for layer in layers.all}


def _throughout(layers: Layers, precision: Precision) -> Plan:
    """But four bits spare the layers with few weights to a channel, where they cost much and save less than the
    channel's scale takes. Those are the first and the depthwise ones, and a small part of all weights."""
    plan, room = dict.fromkeys(layers.all, precision), _SPARED_SHARE * sum(layer.parameters for layer in layers.all)
    depths = {layers.of[node]: own.data.size // own.channels for node, own in layers.weights.items()}
    for layer in sorted(depths, key=lambda layer: layer.parameters):
        if depths[layer] < _LEAST_NARROW_DEPTH and (room := room - layer.parameters) >= 0:
            plan[layer] = FALLBACKS.get(precision, precision)
    return plan
