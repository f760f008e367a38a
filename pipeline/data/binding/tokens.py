"""Tokenizes columns of text into a model's ids, mask, segments and positions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from interpreter import TensorSpec
from interpreter.ir.types import Array
from pipeline.data.arrow.blocks import Block, Faults, gathered
from pipeline.data.arrow.columns import element_dtype
from pipeline.data.arrow.schemas import describe, is_text
from pipeline.data.binding.feed import Feed
from pipeline.data.binding.model_inputs import ModelInputs
from pipeline.data.binding.readers import Reader
from pipeline.data.dataset import DataSet
from pipeline.data.forms import Form
from pipeline.data.transforms.tokenizers import Encoded, Tokenizer
from pipeline.data.transforms.vocabularies import open_tokenizer, stated_tokenizer
from pipeline.errors import JobRefused
from pipeline.job.data_options import DataOptions
from pipeline.job.model_options import ModelSpec
from pipeline.runners.token_inputs import Role

FREE_LENGTH = 512
_USUAL_NAMES = ("text", "sentence")
_LEAST_SHARE_OF_TABLE = 0.97
"""Tables are often padded a little beyond the vocabulary."""


@dataclass(frozen=True)
class Tokens(Reader):
    """A reader that tokenizes text, and gives an `Encoded` for each row."""

    tokenizer: Tokenizer
    limit: int | None
    kind = "text"

    def blocks(self, batch: pa.RecordBatch, faults: Faults) -> Iterator[Block]:
        rows = []
        encoded = np.empty(batch.num_rows, object)
        for row, texts in enumerate(zip(*(batch[name].to_pylist() for name in self.columns))):
            if None in texts:
                faults.setdefault(row, f"column {self.columns[texts.index(None)]!r} is null")
                continue
            try:
                encoded[row] = self.tokenizer.encode(texts, self.limit)
            except ValueError as error:
                faults.setdefault(row, f"cannot tokenize {self}: {error}")
            else:
                rows.append(row)
        if rows:
            yield Block(np.array(rows), encoded[rows])


@dataclass(frozen=True, kw_only=True)
class TokenFeed(Feed):
    reader: Tokens
    role: Role

    def convert(self, block: Block, faults: Faults, made: object = None) -> Iterator[tuple[Block, int]]:
        for token_block in gathered(zip(block.rows.tolist(), map(self._values, block.values))):
            yield token_block, 0

    def _values(self, encoded: Encoded) -> Array:
        return token_values(encoded, self.role, self.spec, self.reader.tokenizer)

    def counts(self, block: Block, part: Block) -> dict[str, int]:
        cuts = [encoded.cut for encoded in block.values[block.rows.searchsorted(part.rows)] if self.role == "ids"]
        return {"texts": len(cuts), "truncated_rows": sum(map(bool, cuts)), "truncated_tokens": sum(cuts)}

    def describe(self, counts: Mapping[str, int]) -> dict[str, Any]:
        tokenizer = self.reader.tokenizer
        step = {
            "name": "tokenize",
            "tokenizer": tokenizer.origin,
            "sha256": tokenizer.digest,
            "limit": self.reader.limit,
        }
        cut = {key: counts[key] for key in ("truncated_rows", "truncated_tokens") if counts.get("texts")}
        return {"values": self.role, "preprocessing": {"tokenizer": tokenizer.origin}, "transforms": [step], **cut}

    def warnings(self, model: str, counts: Mapping[str, int]) -> list[str]:
        if not counts.get("truncated_rows"):
            return []
        return [
            f"{counts['truncated_rows']:,} of {counts['texts']:,} texts were truncated to {self.reader.limit:,} tokens "
            f"for {model}, which left out {counts['truncated_tokens']:,} tokens"
        ]


def token_values(encoded: Encoded, role: Role, spec: TensorSpec, tokenizer: Tokenizer) -> Array:
    """The values that one input gets for a text. They are padded if the input's length is fixed."""
    count = len(encoded.ids)
    given = {"ids": encoded.ids, "mask": 1, "segments": encoded.segments, "positions": range(count)}[role]
    values = np.full(max(spec.shape_signature[-1], count), tokenizer.pad_id * (role == "ids"), spec.dtype)
    values[slice(len(values) - count, None) if tokenizer.pads_left else slice(count)] = given
    return values.reshape(*spec.shape[:-1], len(values))


def token_limit(model: ModelSpec, ids: TensorSpec, tokenizer: Tokenizer, texts: int) -> int:
    """The most tokens that the model gets at once, for one text or a pair. Raises `JobRefused`."""
    length = max(ids.shape_signature[-1], 0)
    if length and (model.max_tokens or 0) > length:
        raise JobRefused(f"--max-tokens is {model.max_tokens:,}, but {model.name} takes {length:,} tokens")
    limit = model.max_tokens or length or tokenizer.own_limit or FREE_LENGTH
    if len(tokenizer.encode([""] * texts).ids) >= limit:
        raise JobRefused(f"{model.name} is to get {limit} tokens at once, which leaves no room for the text")
    return limit


def token_feeds(job: DataOptions, models: Sequence[ModelInputs], dataset: DataSet) -> list[dict[str, Feed]]:
    """The feeds of the inputs that a tokenizer serves, by input, for each model. Raises `JobRefused`."""
    opened = cache(open_tokenizer)
    # Converters and quantizers often drop the metadata, so a model may take another's.
    stating = [model for model in models if model.metadata.tokenizer]

    def tokenizer_of(model: ModelInputs) -> Tokenizer | None:
        if model.spec.tokenizer:
            return opened(model.spec.tokenizer)
        owner = model if model.metadata.tokenizer else next(iter(stating), model)
        if not (owner.metadata.tokenizer and model.spec.metadata and model.tokens) or model.spec.preprocess:
            return None
        is_text_meant = job.text or (_text_columns(job, dataset) and not _may_have_ids(model, dataset))
        return stated_tokenizer(owner.metadata, owner.name) if is_text_meant else None

    return [_feeds(job, model, dataset, tokenizer) if (tokenizer := tokenizer_of(model)) else {} for model in models]


def vocabulary_mismatch(model: ModelInputs, feeds: Sequence[Feed]) -> str | None:
    """Says how the tokenizer does not fit the model, in words that follow the model's name. None if it fits."""
    rows = model.tokens and model.tokens.vocabulary
    tokenizers = {feed.reader.tokenizer for feed in feeds if isinstance(feed, TokenFeed)}
    return next(filter(None, (tokenizer_mismatch(tokenizer, rows) for tokenizer in tokenizers if rows)), None)


def tokenizer_mismatch(tokenizer: Tokenizer, vocabulary: int) -> str | None:
    if _LEAST_SHARE_OF_TABLE * vocabulary <= tokenizer.size <= vocabulary / _LEAST_SHARE_OF_TABLE:
        return None
    return f"has {vocabulary:,} tokens and the tokenizer {tokenizer.origin} {tokenizer.size:,}; is it the right one?"


def _may_have_ids(model: ModelInputs, dataset: DataSet) -> bool:
    """Data that was tokenized beforehand may have its text beside the ids."""
    numeric = [field.type for field in dataset.schema if element_dtype(field) is not None]
    are_spread = len(numeric) >= max(spec.shape[-1] for spec in model.inputs if spec.shape) > 1
    return bool(model.spec.input) or are_spread or any(map(pa.types.is_nested, numeric))


def _feeds(job: DataOptions, model: ModelInputs, dataset: DataSet, tokenizer: Tokenizer) -> dict[str, Feed]:
    if model.spec.preprocess:
        raise JobRefused(
            f"--preprocess takes the place of --tokenizer; tokenize in {model.spec.preprocess}, or drop it"
        )
    if model.tokens is None:
        inputs = ", ".join(f"{spec.name} ({spec.dtype} {list(spec.shape_signature)})" for spec in model.inputs)
        raise JobRefused(f"--tokenizer: no input of {model.name} takes one sequence of token ids; it has {inputs}")
    specs = {role: spec for role, name in model.tokens.names.items() for spec in model.inputs if spec.name == name}
    forms = {role: Form(spec.shape_signature[-1:]) for role, spec in specs.items()}
    columns = _chosen_columns(job, dataset)
    limit = None if specs["ids"].ragged else token_limit(model.spec, specs["ids"], tokenizer, len(columns))
    reader = Tokens(columns, np.dtype(object), tokenizer, limit)
    return {
        spec.name: TokenFeed(
            spec=spec,
            reader=reader,
            options=model.spec,
            form=forms[role],
            role=role,
            reason=f"it takes the tokenizer's {role}",
        )
        for role, spec in specs.items()
        if forms[role] == forms["ids"]
    }


def _text_columns(job: DataOptions, dataset: DataSet) -> list[str]:
    others = {job.label, *job.group_by, job.unit, *dataset.row_ids}
    texts = [field.name for field in dataset.schema if is_text(field.type) and field.name not in others]
    return [name for name in texts if name.lower() in _USUAL_NAMES] or [n for n in texts if n not in job.keep] or texts


def _chosen_columns(job: DataOptions, dataset: DataSet) -> tuple[str, ...]:
    if len(job.text) > 2:
        raise JobRefused("a tokenizer takes one text or a pair; give --text at most twice")
    for field in map(dataset.schema.field, job.text):
        if not is_text(field.type):
            raise JobRefused(f"--text: column {field.name!r} is {describe(field)}, not text")
    if len(found := job.text or _text_columns(job, dataset)) == 1 or job.text:
        return tuple(found)
    if found:
        raise JobRefused(f"say which column to tokenize with --text, twice for pairs; {', '.join(found)} hold text")
    raise JobRefused(f"--tokenizer: the data has no column of text; it has {', '.join(dataset.schema.names[:12])}")
