"""Decides whether a column holds real values or quantized codes, and which model the codes belong to."""

from collections.abc import Sequence
from dataclasses import replace

from pipeline.data.binding.feed import Coding, Feed
from pipeline.data.binding.model_inputs import ModelInputs
from pipeline.data.binding.readers import RawBytes
from pipeline.data.transforms.chain import same_codes
from pipeline.errors import JobRefused
from pipeline.job.data_options import DataOptions


def with_codings(job: DataOptions, models: Sequence[ModelInputs], feeds: Sequence[Sequence[Feed]]) -> list[list[Feed]]:
    """The feeds, each told what its column's numbers stand for, so that all models get the same real values."""
    if job.codes_of not in (None, *(model.name for model in models)):
        names = ", ".join(model.name for model in models)
        raise JobRefused(f"--codes-of names {job.codes_of!r}, but the models are {names}")
    claims = dict[object, list[Coding]]()
    for model, model_feeds in zip(models, feeds):
        for feed in model_feeds:
            if _claims(job, model, feed):
                claims.setdefault(feed.reader.origin, []).append(Coding(model.name, feed.spec))
    if job.codes_of and not claims:
        raise JobRefused(f"--codes-of names {job.codes_of}, which has no quantized input that a column feeds directly")
    return [
        [replace(feed, coding=_coding(job, model, feed, claims.get(feed.reader.origin, []))) for feed in model_feeds]
        for model, model_feeds in zip(models, feeds)
    ]


def _claims(job: DataOptions, model: ModelInputs, feed: Feed) -> bool:
    options = feed.options
    if feed.spec.quantization is None or options.preprocess:
        return False
    if job.codes_of:
        return model.name == job.codes_of
    is_own_type = feed.reader.dtype == feed.spec.dtype and not feed.options.normalizes
    return options.input_values == "codes" or (options.input_values == "auto" and is_own_type)


def _coding(job: DataOptions, model: ModelInputs, feed: Feed, claims: Sequence[Coding]) -> Coding | None:
    options = feed.options
    spec = feed.spec
    if not claims or options.preprocess or options.input_values == "real":
        return None
    if spec.quantization is None and spec.dtype.kind != "f":
        return None  # plain integers stand for nothing else
    if not job.codes_of and options.input_values == "codes" and spec.quantization is not None:
        return Coding(model.name, spec)
    if not job.codes_of and options.input_values == "auto" and feed.options.normalizes:
        return None  # a mean and a deviation are given in the column's own numbers
    if rival := next((claim for claim in claims if not same_codes(claim.spec, claims[0].spec)), None):
        first = claims[0]
        kind = "raw bytes" if isinstance(feed.reader, RawBytes) else feed.reader.dtype
        raise JobRefused(
            f"{feed.reader} holds {kind}, which could be the codes of {first.model} ({first.spec.quantization}) or of "
            f"{rival.model} ({rival.spec.quantization}); say whose with --codes-of NAME, or add --input-values real"
        )
    return next((claim for claim in claims if claim.model == model.name), claims[0])
