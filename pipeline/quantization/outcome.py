"""The `quantization` of a summary: what was written, and how it was chosen."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from pipeline.job.quantize_options import QuantizeOptions
from pipeline.quantization.layers import Layer
from pipeline.quantization.rewriting.builder import Built
from pipeline.quantization.search.search import Candidate, Search
from pipeline.quantization.split import Split
from pipeline.report.findings import requirement_line
from pipeline.report.wording import shortened
from pipeline.results.summary import PrecisionException, Quantization, QuantizationRows, QuantizedLayer, SearchCandidate


def outcome(
    options: QuantizeOptions,
    built: Built,
    float_bytes: int,
    split: Split | None,
    searched: tuple[Search, Candidate] | None,
) -> Quantization:
    size = Path(options.output).stat().st_size
    search, chosen = searched or (None, None)
    rows = {key: getattr(split, key).rows for key in QuantizationRows.model_fields} if split else {}
    return Quantization(
        output=options.output,
        scheme=options.scheme,
        recipe=options.written_recipe if search else options.recipe,
        bytes=size,
        float_bytes=float_bytes,
        rows=QuantizationRows(**rows),
        layers=[_layer(layer, built, search) for layer in built.plan],
        exceptions=[
            PrecisionException(op=node.label, name=node.name, precision=precision, reason=reason)
            for node, (precision, reason) in built.exceptions.items()
        ],
        candidates=[_candidate(each, each is chosen) for each in (search.checked if search else ())],
        unmet=list(_unmet(options, size, chosen)),
    )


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
    """One for each operator and cause."""
    grouped = defaultdict(list)
    for node, (precision, reason) in built.exceptions.items():
        grouped[node.label, precision, reason.rpartition("' ")[2]].append((node, reason))
    for (label, precision, _), [(first, reason), *others] in grouped.items():
        named = f"{label} {shortened(first.name)!r}" + (f" and {len(others)} more" if others else "")
        yield f"{named}: {'stays in float' if precision == 'float' else f'gets {precision}'}, as {reason}"
