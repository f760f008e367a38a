"""Finds how to call a language model: through one graph for a whole window, or `prefill` and `decode` with a cache."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, cast

from interpreter import TensorSpec
from interpreter.decoding import InPlace, with_caches_in_place
from interpreter.ir import Module
from interpreter.ir.graph import Value
from interpreter.ir.types import Shape
from interpreter.runtime.ports import input_spec
from pipeline.errors import JobRefused
from pipeline.runners.model import Model
from pipeline.runners.outputs import Output
from pipeline.runners.token_inputs import Role, role_called, token_inputs

_LEAST_SHARE_OF_TABLE = 0.97
_MOST_STEPS = 4
_KEEPING_PLACES = ("RESHAPE", "TRANSPOSE", "SLICE", "STRIDED_SLICE", "CAST", "QUANTIZE", "DEQUANTIZE")


@dataclass(frozen=True)
class Entry:
    model: Model
    """The model, with this entry's signature, inputs and outputs."""
    sequences: Mapping[Role, TensorSpec]
    attention: TensorSpec | None
    """A mask of which place each token may look at."""
    caches: Mapping[str, TensorSpec]
    """The inputs that it returns for its next call, by the outputs' names."""
    logits: TensorSpec | None
    """The output of logits, if this entry gives them for each of its tokens."""

    @property
    def size(self) -> int | None:
        """How many tokens it takes; None for any number."""
        return None if (size := self.sequences["ids"].shape_signature[-1]) < 0 else size


@dataclass(frozen=True)
class InPlacePart:
    """A `Model.rewrite` that gives one part of `interpreter.decoding.InPlace`."""

    part: Literal["body", "head"]
    signature: str | None
    caches: tuple[tuple[str, str], ...]
    logits: str
    slots: int

    def of(self, module: Module) -> InPlace | None:
        return with_caches_in_place(module, self.signature, dict(self.caches), self.logits, self.slots)

    def __call__(self, module: Module) -> Module:
        return cast(Module, getattr(self.of(module), self.part))


@dataclass(frozen=True)
class InPlaceModel:
    """The `decode` signature with its caches in place. A row is a token."""

    entry: Entry
    """The signature without its caches, for making a call's inputs."""
    body: Model
    head: Model
    slots: int
    bytes_per_place: int


@dataclass(frozen=True)
class LanguageModel:
    scoring: Entry
    """The one that gives the logits."""
    prefill: Entry | None
    """An entry that fills the same cache faster than `scoring` does, if there is one."""
    length: int | None
    """The most tokens that it can have in view."""
    has_recurrent_state: bool = False
    in_place: InPlaceModel | None = None
    """The rewritten model with its caches in place. If there is one, it runs instead of `scoring`."""

    @property
    def models(self) -> list[Model]:
        """The models that a worker opens."""
        if self.in_place:
            return [self.in_place.body, self.in_place.head]
        return [entry.model for entry in (self.scoring, self.prefill) if entry]

    def as_exported(self) -> "LanguageModel":
        """A copy that runs only the scoring signature, as the file has it."""
        return replace(self, prefill=None, in_place=None)

    @property
    def cache_bytes(self) -> int:
        """The bytes of the caches that one row takes through each call."""
        return sum(math.prod(spec.shape) * spec.dtype.itemsize for spec in self.scoring.caches.values())

    @property
    def logits(self) -> TensorSpec:
        assert self.scoring.logits
        return self.scoring.logits


def predicts_tokens(model: Model) -> bool:
    """Whether it has, for each token, a score for each entry of the table that it looks its tokens up in."""
    return any(scores_tokens(model, spec) for spec in model.output_specs)


def scores_tokens(model: Model, spec: TensorSpec) -> bool:
    rows = model.tokens and model.tokens.vocabulary
    return bool(rows and len(spec.shape) > 1 and rows * _LEAST_SHARE_OF_TABLE <= spec.shape[-1] <= rows)


def has_cache(model: Model) -> bool:
    return bool(model.tokens and _with_cache(model) and any(spec.dtype.kind == "i" for spec in model.inputs))


def _with_cache(model: Model) -> list[str]:
    """The keys of the model's `prefill` and `decode` signatures for plain text, as litert-torch names them."""
    return [key for key in model.signatures if re.search(r"(^|_)(decode|prefill)(_\d+)?(_cache_\d+)?$", key)]


def language_model(model: Model, output: str | None, window: int | None, *, sequences: int = 0) -> LanguageModel:
    """Raises `JobRefused`.

    Args:
        model: With all its signatures.
        output: The name of the logits, if the job gives it.
        window: The most tokens that the job wants in view.
        sequences: For generation, the most that grow side by side, a token at a time. 0 if all tokens are known.
    """
    chosen = model.spec.signature
    keys = _with_cache(model)
    variants = [model] if chosen or not keys else at_signatures(model, keys)
    entries = [entry for variant in variants if (entry := _entry(variant, output))]
    if not (scoring := [entry for entry in entries if entry.logits]):
        outputs = ", ".join(f"{spec.name} {list(spec.shape_signature)}" for spec in model.output_specs[:4])
        raise JobRefused(
            f"{model.name} is no language model: it needs an input of token ids, and one output with a score for each "
            f"token and each entry of the vocabulary, which --label-output may name; it has {outputs}"
        )
    for entry in scoring:
        fed = {spec.name for spec in (*entry.sequences.values(), *entry.caches.values(), entry.attention) if spec}
        for spec in (spec for spec in entry.model.inputs if spec.name not in fed):
            raise JobRefused(
                f"cannot feed the input {spec.name!r} of {model.name}: a language model gets ids, a mask, positions, "
                "and the caches that it returns under the same names, or as --carry OUTPUT=INPUT says"
            )
    if not scoring[0].caches:
        return LanguageModel(scoring[0], None, scoring[0].size)
    first = _with_fitting_cache(scoring, window)
    entries = [entry for entry in entries if _cache_shapes(entry) == _cache_shapes(first)]
    scoring = [entry for entry in entries if entry.logits]
    length = _cache_length(first) or window
    length = length or (first.size if first.size != 1 else None)  # what it takes in one call surely fits
    if length is None or "positions" not in first.sequences:
        lacks = "give it as --max-tokens" if length is None else "it has no input of positions"
        raise JobRefused(f"cannot tell which places there are in the cache of {model.name}; {lacks}")
    # A call that is mostly padding would cost more than it saves.
    fitting = [entry for entry in entries if 1 <= (entry.size or 0) <= min(length, window or length)]
    # The last call in a cache may take some tokens again, which recurrent state would count twice.
    is_recurrent = _has_recurrent_state(first)
    usable = [entry for entry in fitting if entry.logits and not (is_recurrent and length % (entry.size or 1))]
    for entry in usable:
        if entry.size == 1 and (in_place := _in_place(entry, max(sequences, 1))):
            return LanguageModel(entry, None, length, in_place=in_place)
    best = (min if sequences else max)(usable or scoring[:1], key=lambda entry: entry.size or 0)
    filling = [entry for entry in fitting if len(entry.model.inputs) == len(best.model.inputs) and not entry.logits]
    half = min(length, window or length) / 2
    prefill = min(filling if best.size == 1 else [], key=lambda entry: abs((entry.size or 0) - half), default=None)
    return LanguageModel(best, prefill, length, is_recurrent)


def _with_fitting_cache(entries: Sequence[Entry], window: int | None) -> Entry:
    """Chooses among signatures with caches of several lengths: the shortest that holds the window, or else the
    longest."""
    if len({str(_cache_shapes(entry)) for entry in entries}) == 1:
        return entries[0]
    by_length = sorted(entries, key=lambda entry: _cache_length(entry) or 0)
    return next((entry for entry in by_length if window and (_cache_length(entry) or 0) >= window), by_length[-1])


def _in_place(entry: Entry, slots: int) -> InPlaceModel | None:
    model = entry.model
    if not model.runtime.runs_rewrites or model.spec.fake_quantize or entry.logits is None:
        return None
    caches = tuple((output, spec.name) for output, spec in entry.caches.items())
    body = InPlacePart("body", model.spec.signature, caches, entry.logits.name, slots)
    if (parts := body.of(model.module())) is None:
        return None
    head = replace(body, part="head")
    return InPlaceModel(
        replace(entry, caches={}),
        replace(model, rewrite=body),
        replace(model, rewrite=head),
        slots,
        parts.bytes_per_place,
    )


def _has_recurrent_state(entry: Entry) -> bool:
    """Whether a cache has no place for each token, as the state of a convolution or of a state space layer has not."""
    return None in _cache_places(entry)


def _entry(model: Model, output: str | None) -> Entry | None:
    if (tokens := model.tokens) is None:
        return None
    inputs = {spec.name: spec for spec in model.inputs}
    sequences = {role: inputs[name] for role, name in tokens.names.items()}
    takers = {spec.name: model.spec.carry.get(spec.name, spec.name) for spec in model.output_specs}
    caches = {output: inputs[taker] for output, taker in takers.items() if taker in inputs}
    masks = [spec for spec in model.inputs if len(spec.shape) > 2 and role_called(spec.name) == "mask"]
    size = sequences["ids"].shape_signature[-1]
    scores = [
        spec
        for spec in model.output_specs
        if spec.name not in caches and output in (None, spec.name) and _has_scores_for(spec, size)
    ]
    scores = [spec for spec in scores if scores_tokens(model, spec)] or scores * (not tokens.vocabulary or bool(output))
    return Entry(model, sequences, next(iter(masks), None), caches, scores[0] if len(scores) == 1 else None)


def at_signatures(model: Model, keys: Sequence[str]) -> list[Model]:
    """The model at each of those entry points. Their ports are as the file states them."""
    module = model.module()
    variants = []
    for key in keys:
        point = module.entry_point(key)
        variants.append(
            replace(
                model,
                spec=model.spec.model_copy(update={"signature": key}),
                inputs=list(map(input_spec, point.input_names, point.graph.inputs)),
                outputs=list(map(Output, map(input_spec, point.output_names, point.graph.outputs))),
                tokens=token_inputs(point),
            )
        )
    return variants


def _has_scores_for(spec: TensorSpec, tokens: int) -> bool:
    is_real = spec.dtype.kind == "f" or spec.quantization is not None
    sizes = [size for size in spec.shape_signature[:-1] if size != 1]
    fits = sizes[-1:] == [tokens] * (tokens != 1) or (tokens == 1 and sizes == [-1])
    return is_real and len(spec.shape) > 1 and fits and spec.shape[-1] > 1


def _cache_shapes(entry: Entry) -> dict[str, Shape]:
    return dict(sorted((spec.name, spec.shape) for spec in entry.caches.values()))


def _cache_length(entry: Entry) -> int | None:
    if entry.attention:
        return entry.attention.shape[-1]
    return next(filter(None, _cache_places(entry)), None)


def _cache_places(entry: Entry) -> list[int | None]:
    """For each cache, the length of the axis in which a call writes only some places. None if it has no such axis."""
    point = entry.model.module().entry_point(entry.model.spec.signature)
    inputs = dict(zip(point.input_names, point.graph.inputs))
    return [_places_in(inputs[spec.name], entry.size) for spec in entry.caches.values()]


def _places_in(cache: Value, tokens: int | None) -> int | None:
    reached = [cache]
    for _ in range(_MOST_STEPS):
        uses = [use for value in reached for use in value.uses]
        reached = []
        for node, position in uses:
            if node.op == "DYNAMIC_UPDATE_SLICE" and position == 0 and node.inputs[0] and node.inputs[1]:
                sizes = zip(node.inputs[0].type.shape, node.inputs[1].type.shape)
                return next((whole for whole, part in sizes if whole != part), tokens)
            if node.op == "STABLEHLO_COMPOSITE":
                reached.append(node.subgraphs[0].inputs[position])
            elif node.op in _KEEPING_PLACES:
                reached += node.outputs
    return None
