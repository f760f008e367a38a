"""Turns each batch of a job into the inputs of its models."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from interpreter import TensorSpec
from interpreter.ir.types import Array
from pipeline.blame import BlamedRows
from pipeline.choices import Choice
from pipeline.data.arrow.blocks import Block, Faults, merged
from pipeline.data.binding.codes import with_codings
from pipeline.data.binding.feed import BUILT_IN_STEPS, Feed, Made
from pipeline.data.binding.matching import match_inputs
from pipeline.data.binding.model_inputs import ModelInputs
from pipeline.data.binding.open_questions import MOSTLY, clipping_warning, questions_on
from pipeline.data.binding.readers import Audio, Images, Reader
from pipeline.data.binding.stated import with_stated_normalization
from pipeline.data.binding.tokens import Tokens, vocabulary_mismatch
from pipeline.data.binding.trial import Trials
from pipeline.data.dataset import DataSet
from pipeline.data.sources.base import FAULTS
from pipeline.errors import JobRefused
from pipeline.job.data_options import DataOptions
from pipeline.job.plugins import find_function
from pipeline.metrics.accumulators import Counts, Keyed
from pipeline.results.summary import InputSummary
from pipeline.tensors import Tensors

_HEAVY_CLIPPING = 0.05


Clipping: TypeAlias = Keyed[Keyed[Counts]]
"""For each model and input, the number of `values` and of the `clipped` among them."""


def clipping_tally() -> Clipping:
    return Keyed(lambda _: Keyed(lambda _: Counts()))


class Bound(NamedTuple):
    inputs: dict[str, Tensors]
    """The input tensors, by the model's name."""
    clipping: Clipping
    picture_sizes: dict[str, Array]
    """By the model's name, the height and width of each row's picture as it is stored."""
    seconds: Array
    """How long each row's audio lasts; NaN without any."""


@dataclass(frozen=True)
class Binding:
    """Made by the driver, which refuses what is ambiguous, and pickled to the workers."""

    feeds: dict[str, list[Feed]]
    """The feed of each input, by the model's name and in the models' order."""
    open_questions: Sequence[str]
    """Why the job is to be refused."""
    mismatches: Mapping[str, str]
    """By a model's name, how its tokenizer does not fit it."""

    @property
    def _readers(self) -> list[Reader]:
        return list(dict.fromkeys(feed.reader for feeds in self.feeds.values() for feed in feeds))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for reader in self._readers for column in reader.columns))

    @property
    def image_columns(self) -> list[str]:
        return [reader.columns[0] for reader in self._readers if isinstance(reader, Images)]

    @property
    def tokenized(self) -> dict[str, Tokens]:
        """How the tokens are made, by the name of each model that gets tokens."""
        readers = ((model, feed.reader) for model, feeds in self.feeds.items() for feed in feeds)
        return {model: reader for model, reader in readers if isinstance(reader, Tokens)}

    @property
    def unshrunk_columns(self) -> list[str]:
        """The columns of audio, and those of images that reach a model without being resized."""
        feeds = (feed for model_feeds in self.feeds.values() for feed in model_feeds if isinstance(feed.reader, Images))
        sounds = [reader.columns[0] for reader in self._readers if isinstance(reader, Audio)]
        return sounds + [feed.reader.columns[0] for feed in feeds if feed.form.size is None]

    @property
    def has_audio(self) -> bool:
        return any(isinstance(reader, Audio) for reader in self._readers)

    def inputs(self, batch: pa.RecordBatch) -> Bound:
        """Raises `RowError` with all bad rows."""
        faults = Faults()
        counts = clipping_tally()
        seconds = np.full(batch.num_rows, np.nan)
        sizes = {id(feed): np.zeros((batch.num_rows, 2), int) for feed in self._picture_feeds.values()}
        if FAULTS in batch.schema.names and batch[FAULTS].null_count < batch.num_rows:
            faults = {row: reason for row, reason in enumerate(batch[FAULTS].to_pylist()) if reason}
        parts = {model: {feed.spec.name: list[Block]() for feed in feeds} for model, feeds in self.feeds.items()}
        baseline = next(iter(self.feeds))
        blamed: dict[int, str] = {}
        for reader in self._readers:
            takers = [(model, feed) for model, feeds in self.feeds.items() for feed in feeds if feed.reader == reader]
            unresized = np.zeros((batch.num_rows, 2), int)
            for block in _blocks(reader, [feed for _, feed in takers], batch, faults, unresized):
                made = Made()
                if isinstance(reader, Audio):
                    seconds[block.rows] = block.values.shape[1] / reader.rate
                for model, feed in takers:
                    if id(feed) in sizes:
                        noted = unresized[block.rows]
                        sizes[id(feed)][block.rows] = np.where(noted, noted, feed.chain.picture_size(block.values))
                    misfits = Faults()
                    for part, clipped in feed.convert(block, misfits, made):
                        parts[model][feed.spec.name].append(part)
                        counts[model][feed.spec.name].merge(feed.counts(block, part) | {"clipped": clipped})
                    if model != baseline:
                        blamed |= dict.fromkeys(misfits.keys() - faults.keys(), model)
                    for row, reason in misfits.items():
                        faults.setdefault(row, reason)
        if faults:
            raise BlamedRows(faults, blamed)
        inputs = {model: {name: merged(blocks) for name, blocks in parts[model].items()} for model in parts}
        return Bound(inputs, counts, dict(zip(self._picture_feeds, sizes.values())), seconds)

    def picture_feed(self, model: str) -> Feed:
        """The one that brings that model its picture, as far as can be told."""
        return self._picture_feeds[model]

    @cached_property
    def _picture_feeds(self) -> dict[str, Feed]:
        def likeness(feed: Feed) -> tuple[object, ...]:
            return isinstance(feed.reader, Images), bool(feed.chain.geometry), bool(feed.form.picture())

        return {model: max(feeds, key=likeness) for model, feeds in self.feeds.items() if feeds}

    def result_spec(self, model: str, spec: TensorSpec) -> TensorSpec:
        """`spec`, marked as ragged if its free leading dimension is not just a batch of one."""
        feeds = self.feeds[model]
        signatures = [feed.form.signature for feed in feeds]
        has_batch = any(signature[:1] != feed.spec.shape_signature[:1] for signature, feed in zip(signatures, feeds))
        varies = any(-1 in (signature[:1] if has_batch else signature) for signature in signatures)
        return replace(spec, ragged=True) if varies and spec.shape_signature[:1] == (-1,) else spec

    def describe(self, model: str, tally: Clipping) -> list[InputSummary]:
        """A dry run gives an empty `tally`."""
        return [_described(feed, tally[model][feed.spec.name].counts) for feed in self.feeds[model]]

    def choices(self) -> Iterator[Choice]:
        for model, feeds in self.feeds.items():
            for feed in feeds:
                yield from feed.choices(f"input {feed.spec.name!r} of {model}")

    def notes(self) -> list[str]:
        borrowed = [
            f"the input {feed.spec.name!r} of {model} gets {feed.reader}, as that of {feed.borrowed_from} does; "
            "give it an `input` of its own for another"
            for model, feeds in self.feeds.items()
            for feed in feeds
            if feed.borrowed_from
        ]
        tokenized = [
            f"{reader} is tokenized with {reader.tokenizer.origin}" for reader in dict.fromkeys(self.tokenized.values())
        ]
        return (
            list(dict.fromkeys(tokenized))
            + borrowed
            + [
                f"{model} gets the mean {feed.options.mean or [0.0]} and the std {feed.options.std or [1.0]}, "
                f"as the metadata of {feed.normalized_as} states; --no-metadata leaves that out"
                for model, feeds in self.feeds.items()
                for feed in feeds
                if feed.normalized_as
            ]
        )

    def warnings(self, tally: Clipping) -> list[str]:
        warnings = [f"{model} {mismatch}" for model, mismatch in self.mismatches.items()]
        for model, feeds in self.feeds.items():
            for feed in feeds:
                counts = tally[model][feed.spec.name].counts
                warnings += feed.warnings(model, counts)
                if (share := _clipped_share(counts)) > _HEAVY_CLIPPING:
                    warnings.append(clipping_warning(model, feed, share))
        return warnings

    def misfeeding(self, model: str, tally: Clipping) -> str | None:
        """Why the model's figures mean nothing, as words that follow its name."""
        for feed in self.feeds[model]:
            if (share := _clipped_share(tally[model][feed.spec.name].counts)) > MOSTLY and feed.options.std != [1]:
                return f"got {share:.0%} of the values of its input {feed.spec.name!r} clipped; check --mean and --std"
        return self.mismatches.get(model)


def _clipped_share(counts: Mapping[str, int]) -> float:
    return counts.get("clipped", 0) / max(counts.get("values", 0), 1)


def bind(job: DataOptions, models: Sequence[ModelInputs], dataset: DataSet) -> Binding:
    """Raises `JobRefused`."""
    for column in job.keep:
        dataset.require(column, "--keep")
    for column in job.text:
        dataset.require(column, "--text")
    if job.label is not None:  # else a mistyped label would count as a feature
        dataset.require(job.label, "--label")
    for model in models:
        if model.spec.letterbox is not None and not model.spec.resize:
            raise JobRefused("--letterbox needs a size to fit into; add --resize model")
        if model.spec.preprocess:
            find_function(model.spec.preprocess)
            if steps := model.spec.given(BUILT_IN_STEPS):
                flag = next(iter(steps)).replace("_", "-")
                raise JobRefused(f"--preprocess takes the place of --{flag}; do that in {model.spec.preprocess}")
    trials = Trials(job, models, dataset)
    feeds = with_stated_normalization(job, models, match_inputs(job, models, dataset, trials))
    feeds = with_codings(job, models, feeds)
    open_questions = [
        question
        for model, model_feeds in zip(models, feeds)
        for feed in model_feeds
        for question in questions_on(model.name, feed, trials)
    ]
    mismatches = {
        model.name: how for model, model_feeds in zip(models, feeds) if (how := vocabulary_mismatch(model, model_feeds))
    }
    return Binding(
        {model.name: model_feeds for model, model_feeds in zip(models, feeds)},
        list(dict.fromkeys(open_questions)),
        mismatches,
    )


def _blocks(
    reader: Reader, feeds: Sequence[Feed], batch: pa.RecordBatch, faults: Faults, unresized: Array
) -> Iterator[Block]:
    steps = {feed.first_resize and replace(feed.first_resize, whole=True) for feed in feeds}
    if isinstance(reader, Images) and len(steps) == 1 and (step := steps.pop()):
        return reader.resized_blocks(batch, faults, step, unresized)
    return reader.blocks(batch, faults)


def _described(feed: Feed, counts: Mapping[str, int]) -> InputSummary:
    names = feed.reader.names
    column = names[0] if len(names) == 1 else list(names)
    return InputSummary(input=feed.spec.name, column=column, read_as=feed.reader.kind, **feed.describe(counts))
