"""Each row is a document, of which every token but the first is predicted from those before it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.data.dataset import DataSet
from pipeline.data.transforms.tokenizers import Tokenizer
from pipeline.data.transforms.vocabularies import open_tokenizer
from pipeline.errors import JobRefused
from pipeline.evaluation.language.documents import Documents, Scored
from pipeline.evaluation.language.passages import sketch_of, worst_passages
from pipeline.evaluation.rows import lazily
from pipeline.evaluation.setup import TaskSetup
from pipeline.evaluation.task import Predicted, Task, task
from pipeline.job.evaluation_options import EvaluationOptions
from pipeline.measures.accumulators import Columns, Count, Extreme, Histogram, Record, Sum, Worst
from pipeline.measures.metrics import Metric
from pipeline.measures.perplexity import TokenPool
from pipeline.measures.statistics import exponential, ratio
from pipeline.models.language import has_cache, predicts_tokens
from pipeline.models.model import Model

_PERCENTILES = {"kl_p50": 0.5, "kl_p90": 0.9, "kl_p99": 0.99, "kl_p999": 0.999}
_KL_BINS_PER_DECADE = 256
_TOKENS_FOR_A_DOUBT = 50
_ECHOED_SHARE = 0.9


class _Tally(Record):
    def __init__(self) -> None:
        counts = {name: Count(f"_{name}") for name in ("rows", "right", "echoed", "agreed", "identical")}
        super().__init__(**counts)
        self.tokens, self.loss, self.kl = Count("tokens"), Sum("loss"), Sum("_kl")
        self.each_kl, self.most_kl = Histogram("_token_kl", _KL_BINS_PER_DECADE), Extreme("_most_kl", largest=True)
        self.worst = Worst("_surprise", "_is_surprised", sketches=("_sketch",))

    def share(self, name: str) -> float:
        return ratio(getattr(self, name).value, self.tokens.value)


@task("language-model")
@dataclass(frozen=True)
class LanguageModelling(Task):
    declared = (
        Metric("perplexity", "perplexity", better="lower", interval="pool", headline=True),
        Metric("token_accuracy", "next token right", "rate"),
        Metric("tokens", "tokens predicted", "count"),
    )
    compared = (
        Metric("kl", "KL divergence", better="lower"),
        Metric("kl_p50", "median KL", better="lower"),
        Metric("kl_p90", "90th percentile of KL", better="lower"),
        Metric("kl_p99", "99th percentile of KL", better="lower"),
        Metric("kl_p999", "99.9th percentile of KL", better="lower"),
        Metric("kl_max", "largest KL", better="lower"),
        Metric("top1_match", "same likeliest token", "rate"),
        Metric("identical", "identical rows", "rate"),
    )
    quoted = ("kl", "kl_p99", "top1_match")
    keys = ("label_output",)
    counts, worst_rows = "tokens", ("Passages that it predicts worst", "loss")
    pool, decodes = TokenPool, True

    documents: Documents
    tokenizer: Tokenizer | None

    @classmethod
    def inference(cls, options: EvaluationOptions, models: Sequence[Model], dataset: DataSet) -> Documents | None:
        """Unasked only for text: a job on ids may be there to store the logits."""
        first = models[0]
        is_likely = first.spec.tokenizer and not options.label and (predicts_tokens(first) or has_cache(first))
        if options.task is None and not (is_likely and not open_tokenizer(first.spec.tokenizer or "").closes_texts):
            return None
        for key in [
            *options.given(("saved", "capture", "raw", "pair_output")),
            *first.spec.given(("stream", "hop", "reduce")),
        ]:
            raise JobRefused(
                f"--{key.replace('_', '-')} has no meaning for language-model, which scores the text itself"
            )
        return Documents.of(options, models, dataset)

    @classmethod
    def plan(cls, setup: TaskSetup) -> Self:
        if not isinstance(documents := setup.inference, Documents):
            raise JobRefused("this folder was begun without --task language-model; add --overwrite")
        if setup.options.label:
            setup.notes.append("a language model is scored on its own next tokens; --label is only for a --metric")
        reader = next(iter(setup.binding.tokenized.values()), None)
        return cls(
            documents.models[0].outputs[0].name,
            setup.binding.columns[0],
            documents,
            reader.tokenizer if reader else None,
        )

    def score(self, predicted: Predicted, truth: object) -> Columns:
        scored: Sequence[Scored] = predicted.reduced
        tokens, first = (
            np.concatenate([each.tokens for each in scored]),
            np.concatenate([each.baseline for each in scored]),
        )
        counts = np.array([len(each.tokens) for each in scored])
        rows, offsets = np.repeat(np.arange(len(scored)), counts), np.append(0, counts.cumsum())

        def summed(values: Array) -> Array:
            return np.bincount(rows, values, len(scored)).astype(np.float64)

        def listed(name: str) -> pa.Array:
            return pa.LargeListArray.from_arrays(offsets, np.ascontiguousarray(tokens[name]))

        def per_token(sums: Array) -> pa.Array:
            return pa.array(sums / counts, mask=counts == 0)

        loss, kl, agreed = summed(tokens["loss"]), summed(tokens["kl"]), summed(tokens["top"] == first["top"])
        is_candidate, is_alone = bool(predicted.predictor), len(self.documents.models) == 1
        shade = "kl" if is_candidate else "loss"
        worst = np.array([worst_passages(each.tokens[shade], 1)[0].mean if len(each.tokens) else 0 for each in scored])
        sketch = partial(sketch_of, tokenizer=self.tokenizer, is_candidate=is_candidate)
        columns = {
            "tokens": counts,
            "loss": loss,
            "perplexity": pa.array(np.exp(loss / counts), mask=counts == 0),
            "token_loss": listed("loss"),
            "_rows": counts >= 0,
            "_right": summed(tokens["top"] == np.concatenate([each.ids[1:] for each in scored])),
            "_echoed": summed(tokens["top"] == np.concatenate([each.ids[:-1] for each in scored])),
            "_agreed": agreed,
            "_identical": summed(~tokens["is_same"]) == 0,
            "_kl": kl,
            "_token_kl": listed("kl"),
            "_most_kl": np.array([each.tokens["kl"].max(initial=0) for each in scored]),
            "_surprise": worst,
            "_is_surprised": (counts > 0) & is_alone,
            "_error": np.nan_to_num(worst, nan=math.inf) if is_candidate else np.zeros(len(scored)),
            "_sketch": lazily(sketch if is_candidate or is_alone else lambda _: {}, scored),
        }
        if is_candidate:
            columns |= {"kl": per_token(kl), "top1_match": per_token(agreed), "token_kl": columns["_token_kl"]}
        return columns

    def start(self) -> _Tally:
        return _Tally()

    def measure(self, tally: _Tally) -> dict[str, float]:
        tokens = tally.tokens.value
        return {
            "perplexity": exponential(tally.loss.over(tokens)),
            "token_accuracy": tally.share("right"),
            "tokens": tokens,
        }

    def against_baseline(self, tally: Any) -> dict[str, float]:
        most = tally.most_kl.value if tally.tokens.value else math.nan
        return {
            "kl": tally.kl.over(tally.tokens.value),
            **{key: min(tally.each_kl.quantile(share), most) for key, share in _PERCENTILES.items()},
            "kl_max": most,
            "top1_match": tally.share("agreed"),
            "identical": ratio(tally.identical.value, tally.rows.value),
        }

    def doubt(self, tally: _Tally, figures: Mapping[str, float]) -> str | None:
        if not (tokens := tally.tokens.value):
            return "has no token to predict, as no document has two"
        if math.isnan(figures["perplexity"]):
            return "gives logits that are NaN"
        if tokens >= _TOKENS_FOR_A_DOUBT and tally.share("echoed") > max(_ECHOED_SHARE, tally.share("right")):
            return "repeats the token that it is given, as a masked model does, and does not predict the next"
        if tokens >= _TOKENS_FOR_A_DOUBT and figures["perplexity"] >= self.documents.vocabulary:
            return f"is no better than a guess among its {self.documents.vocabulary:,} tokens; check the tokenizer"
        return None

    def describe(self, tallies: Mapping[str, _Tally]) -> dict[str, Any]:
        return {
            "window": self.documents.window,
            "stride": self.documents.stride,
            "vocabulary": self.documents.vocabulary,
        }
