"""The commands `inspect` and `optimize`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pipeline.cli.bundles import describe_bundle, show_bundle
from pipeline.cli.console import say, show, show_json, show_table
from pipeline.errors import JobFailed, JobRefused

if TYPE_CHECKING:
    from interpreter.formats.metadata import ModelMetadata, TensorMetadata
    from interpreter.ir import Module, TensorType

_Model = Annotated[str, typer.Argument(metavar="MODEL")]
_Json = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
_BundleModel = Annotated[
    str | None, typer.Option(metavar="NAME", help="Which model of a .litertlm or .task bundle, if it has several.")
]
_Plugins = Annotated[
    list[str] | None, typer.Option("--plugin", metavar="MODULE", help="Import a module that registers kernels.")
]


def inspect(
    model: _Model,
    ir: Annotated[bool, typer.Option("--ir", help="Print the graph, with the name of every tensor.")] = False,
    as_json: _Json = False,
    plugins: _Plugins = None,
    bundle_model: _BundleModel = None,
) -> None:
    """Show a model's inputs, outputs, metadata, operators and size, and whether it can run."""
    from interpreter import ModelError, summarize
    from interpreter.formats import bundle_of
    from interpreter.formats.metadata import read_metadata

    source = _source(model, plugins)
    with _refusing(model if isinstance(source, bytes) else None):
        bundle = bundle_of(source)
        contents = bundle and describe_bundle(bundle)
    if contents and not as_json and not ir:
        show_bundle(contents)
    if bundle and not bundle_model and sum(section.kind == "model" for section in bundle.sections) > 1 and not ir:
        show_json({"bundle": contents}) if as_json else show("Give --bundle-model NAME to see one of the models.")
        return
    module = _read(model, source, bundle_model)
    if ir and not as_json:
        show(*str(module).split("\n"))
        return
    with _refusing(model):
        summary = summarize(module)
    try:
        metadata = read_metadata(module)
    except ModelError as error:
        metadata = None
        say(f"warning: {error}")
    entries = [
        vars(entry)
        | {side: [_port(*port) for port in vars(entry)[side].items()] for side in ("inputs", "outputs")}
        | {"targets": {name: vars(target) for name, target in entry.targets.items()}}
        for entry in summary.entries
    ]
    if as_json:
        found = {"entries": entries, "metadata": metadata and asdict(metadata)}
        found |= {"bundle": contents} if contents else {}
        show_json(vars(summary) | found | ({"ir": str(module)} if ir else {}))
        return
    totals = {"subgraph": summary.subgraphs, "node": sum(summary.operators.values()), "parameter": summary.parameters}
    show(", ".join(_counted(count, noun) for noun, count in totals.items()))
    for entry in summary.entries:
        show("", f"{'' if entry.signature is None else f'signature {entry.signature}, '}subgraph {entry.subgraph}")
        sides = (("input", entry.inputs), ("output", entry.outputs))
        rows = [(side, name, *_shown(kind)) for side, ports in sides for name, kind in ports.items()]
        show_table(["", "name", "type", "quantization"], rows)
        free = any(-1 in kind.signature for kind in entry.inputs.values())
        sizes = f" with inputs of {', '.join(str(list(shape)) for shape in entry.input_shapes)}" if free else ""
        caveat = "" if entry.macs_complete else " (as far as the graph tells)"
        show(f"{_counted(entry.macs, 'multiply-add')} a row{sizes}{caveat}")
        notes = {"runs in float": entry.simulated, "unsupported": entry.unsupported, "malformed": entry.problems}
        for title, parts in notes.items():
            for part in parts:
                show(f"{title}: {part}")
        for name, target in entry.targets.items():
            reasons = f": {'. '.join(target.reasons)}" if target.reasons else ""
            show(f"on {name}{' (the default)' if name == summary.target else ''} it {target.outcome}{reasons}")
    if metadata:
        _show_metadata(metadata, module)
    show()
    show_table(["operator", "nodes"], summary.operators.items())


def _show_metadata(metadata: "ModelMetadata", module: "Module") -> None:
    show("", f"{': '.join(filter(None, ('metadata', metadata.name, metadata.description)))}")
    entry = module.entry_point()
    sides = (("input", entry.input_names, metadata.inputs), ("output", entry.output_names, metadata.outputs))
    rows = [
        (side, name, tensor.name, "; ".join(_facts(tensor)))
        for side, names, tensors in sides
        for name, tensor in zip(names, tensors)
    ]
    if rows:
        show_table(["", "name", "role", "meaning"], rows)
    if metadata.tokenizer:
        show(f"tokenizer: {metadata.tokenizer.kind}, with {metadata.tokenizer.file}")


def _facts(tensor: "TensorMetadata") -> Iterator[str]:
    if tensor.content:
        yield " ".join(filter(None, (tensor.color_space, tensor.content.replace("_", " "))))
    for name, numbers in (("mean", tensor.mean), ("std", tensor.std)):
        if numbers:
            yield f"{name} {','.join(f'{number:g}' for number in numbers)}"
    if tensor.sample_rate:
        yield f"{tensor.sample_rate:,} Hz"
    if box := tensor.box:
        yield f"{box.type or 'numbers'} at {list(box.index)}, as {box.coordinate_type}s"
    if labels := tensor.labels:
        yield f"{_counted(len(labels), 'label')} ({', '.join(labels[:3])}{', ...' if labels[3:] else ''})"
    if tensor.calibration:
        yield f"calibrated scores ({tensor.calibration.transformation})"
    if tensor.score_threshold is not None:
        yield f"threshold {tensor.score_threshold:g}"


def optimize(
    model: _Model,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="A .circle or .tflite file to write.")],
    passes: Annotated[str, typer.Option(help="none, exact, all, or names with commas between them.")] = "exact",
    check: Annotated[bool, typer.Option(help="Compare with the original on seeded inputs before writing.")] = True,
    as_json: _Json = False,
    plugins: _Plugins = None,
    bundle_model: _BundleModel = None,
) -> None:
    """Optimize a model, or convert it between .circle and .tflite."""
    import interpreter

    if output.suffix.lower() not in (".circle", ".tflite"):
        raise JobRefused(f"{output}: the name must end in .circle or .tflite")
    original = _read(model, _source(model, plugins), bundle_model)
    fired = dict[str, int]()
    with _refusing(None):
        optimized = interpreter.optimize(original, passes, fired=fired)
    target = output.resolve()
    with _refusing(output):
        target.parent.mkdir(parents=True, exist_ok=True)
    # What is checked is the very file that then takes the name.
    with _refusing(output), tempfile.TemporaryDirectory(prefix=".circleval-", dir=target.parent) as folder:
        draft = Path(folder, output.name)
        interpreter.save(optimized, draft)
        written = interpreter.load(draft)
        checked = _checked(original, written, model) if check else None
        departures = [found for entry in interpreter.summarize(written).entries for found in entry.departures]
        draft.replace(target)

    before, after = (sum(map(len, module.graphs)) for module in (original, written))
    for departure in dict.fromkeys(departures):
        say(f"warning: {departure}")
    if as_json:
        nodes = {"before": before, "after": after}
        show_json({"output": str(output), "fired": fired, "nodes": nodes, "check": checked, "departures": departures})
        return
    if fired:
        show_table(["pass", "fired"], fired.items())
    show(f"nodes: {before} before, {after} after")
    if checked:
        largest = checked["float_difference"]
        outcome = f"floats differ by at most {largest:.1g} of an output's magnitude" if largest else "outputs are equal"
        show(f"checked on {checked['rows']} seeded rows: {outcome}")
    show(f"wrote {output} ({target.stat().st_size:,} bytes)")


def _checked(original: "Module", written: "Module", model: str) -> dict[str, Any]:
    from interpreter import ModelError
    from pipeline.cli.equivalence import Mismatch, check_equivalence

    remedy = "Nothing was written; --no-check writes it unchecked"
    try:
        return vars(check_equivalence(original, written))
    except ModelError as error:
        raise JobRefused(f"{model} cannot be checked: {error}. {remedy}") from error
    except Mismatch as error:
        raise JobFailed(f"the result departs from {model}: {error}. {remedy}") from error


def _source(location: str, plugins: list[str] | None) -> str | bytes:
    from pipeline.storage.location import is_uri, read_bytes

    if plugins:
        from pipeline.job.plugins import gather_plugins

        gather_plugins(plugins, [Path.cwd()]).load()
    with _refusing(location):
        return read_bytes(location) if is_uri(location) else location


def _read(location: str, source: str | bytes, bundle_model: str | None) -> "Module":
    from interpreter import load

    with _refusing(location if isinstance(source, bytes) else None):
        return load(source, bundle_model=bundle_model)


@contextmanager
def _refusing(subject: object) -> Iterator[None]:
    from interpreter import ModelError
    from pipeline.redaction import without_secrets

    try:
        yield
    except (ModelError, OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise JobRefused(without_secrets(f"{subject}: {cause}" if subject else str(cause))) from error


def _port(name: str, kind: "TensorType") -> dict[str, Any]:
    found = kind.quantization if kind.is_quantized else None
    quantization = found and {
        "scale": found.scale.tolist(),
        "zero_point": found.zero_point.tolist(),
        "axis": None if found.per_tensor else found.axis,
    }
    shapes = {"shape": kind.shape, "shape_signature": kind.signature}
    return {"name": name, "dtype": str(kind.dtype), **shapes, "quantization": quantization}


def _shown(kind: "TensorType") -> tuple[str, str]:
    return str(kind).partition("{")[0], str(kind.quantization) if kind.is_quantized else ""


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
