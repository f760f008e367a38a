"""Builds the `quantization` section of a summary, which says what was written and how it was chosen."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from interpreter.errors import shortened
from pipeline.job.quantize_options import QuantizeOptions
from pipeline.quantization.layers import Layer, learned_constants
from pipeline.quantization.rewriting.builder import Built
from pipeline.quantization.search.search import Candidate, Search
from pipeline.quantization.split import Split
from pipeline.report.findings import requirement_line
from pipeline.results.profile import ModelProfile
from pipeline.results.summary import PrecisionException, Quantization, QuantizationRows, QuantizedLayer, SearchCandidate

_NOTICEABLE_RATIO = 1.1
_SUITED_TARGETS = {
    "w4a8": "It suits --target tflite-micro, where flash is scarce; on LiteRT w8a8 is fast",
    "w8a16": "It suits --target tflite-micro, which has int16 kernels; on LiteRT w8 is as exact, and fast",
}


def outcome(
    options: QuantizeOptions,
    built: Built,
    profiles: Sequence[ModelProfile],
    split: Split | None,
    searched: tuple[Search, Candidate] | None,
) -> Quantization:
    """`profiles` are of the float model and the quantized one."""
    before, after = profiles
    search, chosen = searched or (None, None)
    rows = {key: getattr(split, key).rows for key in QuantizationRows.model_fields} if split else {}
    return Quantization(
        output=options.output,
        scheme=options.scheme,
        recipe=options.recipe,
        bytes=after.bytes,
        float_bytes=before.bytes,
        target=after.target,
        oldest_runtime=after.oldest_runtime,
        timed_on=after.timed_on,
        why_untimed=after.why_untimed,
        seconds=after.seconds,
        float_seconds=before.seconds,
        latency_ratio=after.latency_ratio,
        latency_ratio_low=after.latency_ratio_low,
        latency_ratio_high=after.latency_ratio_high,
        slower=_why_slower(built, after),
        rows=QuantizationRows(**rows),
        layers=[_layer(layer, built, search) for layer in built.plan],
        exceptions=[
            PrecisionException(op=node.label, name=node.name, precision=precision, reason=reason)
            for node, (precision, reason) in built.exceptions.items()
        ],
        candidates=[_candidate(candidate, candidate is chosen) for candidate in (search.checked if search else ())],
        unmet=list(_unmet(options, after.bytes, chosen)),
    )


def _why_slower(built: Built, profile: ModelProfile) -> str | None:
    """Where the runtime is not installed, its known slow layers tell."""
    reasons = [reason for node, reason in built.slow.items() if learned_constants(node)]
    if profile.latency_ratio_low is None:
        sentence = f"on {profile.target} this file will be slower than the float model" if reasons else None
    elif profile.latency_ratio_low > _NOTICEABLE_RATIO:
        sentence = f"on {profile.target} this file takes {profile.latency_ratio:.1f} times the float model's time"
    else:
        sentence = None
    if not (sentence and reasons):
        return sentence
    names = {built.plan[layer].name for layer in built.plan if built.slow.keys() & layer.nodes}
    advice = "".join(f". {_SUITED_TARGETS[name]}" for name in sorted(names & _SUITED_TARGETS.keys()))
    return f"{sentence}, as {reasons[0]}{advice}"


def _layer(layer: Layer, built: Built, search: Search | None) -> QuantizedLayer:
    choices = search.choices.get(layer, ()) if search else ()
    return QuantizedLayer(
        name=layer.name,
        operators=[node.label for node in layer.nodes],
        weights=layer.parameters,
        precision=built.plan[layer].name,
        noise={choice.precision.name: choice.noise for choice in choices},
    )


def _candidate(candidate: Candidate, is_chosen: bool) -> SearchCandidate:
    first = candidate.summary.comparisons_of(candidate.summary.models[1].name)[0]
    return SearchCandidate(bytes=candidate.bytes, metrics=first.metrics, met=candidate.meets, chosen=is_chosen)


def _unmet(options: QuantizeOptions, size: int, chosen: Candidate | None) -> Iterator[str]:
    if options.max_bytes and size > options.max_bytes:
        remedy = "that is the smallest there is" if chosen else "--scheme mixed may find a smaller one"
        yield f"no model fits --max-bytes {options.max_bytes:,}: the closest has {size:,} bytes, and {remedy}"
    for check in chosen.summary.requirements if chosen else ():
        if chosen and not check.met:
            within = f" within {options.max_bytes:,} bytes" if options.max_bytes else ""
            yield (
                f"no candidate{within} meets {check.require} on the search's rows; the closest has {size:,} bytes: "
                f"{requirement_line(check, chosen.summary)}"
            )


def exception_warnings(built: Built) -> Iterator[str]:
    """Yields one warning for each operator and reason among the nodes that got another precision."""
    grouped = defaultdict(list)
    for node, (precision, reason) in built.exceptions.items():
        grouped[node.label, precision, reason.rpartition("' ")[2]].append((node, reason))
    for (label, precision, _), [(first, reason), *others] in grouped.items():
        named = f"{label} {shortened(first.name)!r}" + (f" and {len(others)} more" if others else "")
        yield f"{named}: {'stays in float' if precision == 'float' else f'gets {precision}'}, as {reason}"
