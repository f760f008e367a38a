"""Each row is a document, of which every token but the first is predicted from those before it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.data.binding.feed import plain_name
from pipeline.data.binding.tokens import FREE_LENGTH
from pipeline.data.dataset import DataSet
from pipeline.data.transforms.tokenizers import Tokenizer
from pipeline.data.transforms.vocabularies import tokenizer_of
from pipeline.errors import JobRefused, flag_of
from pipeline.metrics.accumulators import Count, Extreme, Histogram, Sum
from pipeline.metrics.intervals import exponential, ratio
from pipeline.metrics.metric import Figures, Metric
from pipeline.metrics.perplexity import TokenStatistics
from pipeline.metrics.sketch import Sketch
from pipeline.metrics.totals import MetricSet, Totals
from pipeline.predictors.language.documents import WindowInvoker
from pipeline.predictors.language.passages import draw_passages, worst_passages
from pipeline.predictors.language.token_losses import ScoredDocuments, TokenLosses
from pipeline.predictors.predictor import Predicted
from pipeline.runners.language import LanguageModel, has_cache, language_model, predicts_tokens
from pipeline.runners.model import Model
from pipeline.runners.token_inputs import role_called
from pipeline.tasks.scorer import Scorer, Scores
from pipeline.tasks.setup import JobSetup, TaskSetup
from pipeline.tasks.task import Ambiguous, Parts, Presentation, Task, register

_PERCENTILES = {"kl_p50": 0.5, "kl_p90": 0.9, "kl_p99": 0.99, "kl_p999": 0.999}
_KL_BINS_PER_DECADE = 256
_TOKENS_FOR_A_SANITY_CHECK = 50
_ECHOED_SHARE = 0.9
_METRICS = (
    Metric("perplexity", "perplexity", better="lower", interval="pool", headline=True),
    Metric("token_accuracy", "next token right", "rate"),
    Metric("tokens", "tokens predicted", "count"),
    Metric("kl", "KL divergence", better="lower", relative=True),
    Metric("kl_p50", "median KL", better="lower", relative=True),
    Metric("kl_p90", "90th percentile of KL", better="lower", relative=True),
    Metric("kl_p99", "99th percentile of KL", better="lower", relative=True),
    Metric("kl_p999", "99.9th percentile of KL", better="lower", relative=True),
    Metric("kl_max", "largest KL", better="lower", relative=True),
    Metric("top1_match", "same likeliest token", "rate", relative=True),
    Metric("identical", "identical rows", "rate", relative=True),
    Metric("equivalent", "rows equal to rounding", "rate", shown=False, relative=True),
)


@dataclass(frozen=True)
class TokenScorer(Scorer[ScoredDocuments, ScoredDocuments]):
    """The documents are their own labels. The truth is the baseline's prediction, for the relative metrics."""

    tokenizer: Tokenizer | None
    has_candidates: bool

    needs_labels = False

    def truth(self, records: pa.RecordBatch, baseline: Predicted[ScoredDocuments]) -> ScoredDocuments:
        return baseline.prediction

    def score(self, predicted: Predicted[ScoredDocuments], truth: ScoredDocuments) -> Scores:
        documents = predicted.prediction
        likeliest = documents.field("top")
        kl = documents.sums(documents.field("kl"))
        agreed = documents.sums(likeliest == truth.field("top"))
        unstored = {
            "is_row": documents.counts >= 0,
            "right": documents.sums(likeliest == np.concatenate([ids[1:] for ids in documents.ids])),
            "echoed": documents.sums(likeliest == np.concatenate([ids[:-1] for ids in documents.ids])),
            "agreed": agreed,
            "identical": documents.sums(~documents.field("is_same")) == 0,
            "equivalent": documents.sums(~documents.field("is_close")) == 0,
            "kl_sum": kl,
            "token_kl": documents.lists("kl"),
            "most_kl": np.array([tokens["kl"].max(initial=0) for tokens in documents.tokens]),
        }
        if predicted.index:
            stored = {
                "kl": documents.means(kl),
                "top1_match": documents.means(agreed),
                "token_kl": unstored["token_kl"],
            }
            return Scores(stored, unstored, error=np.nan_to_num(_worst_means(documents, "kl"), nan=math.inf))
        if self.has_candidates:  # the report then shows where they diverge from it
            return Scores({}, unstored, error=np.zeros(len(kl)))
        return Scores({}, unstored, error=_worst_means(documents, "loss"), is_wrong=documents.counts > 0)

    def draw(
        self, truth: ScoredDocuments, models: Sequence[Predicted[ScoredDocuments]], position: int
    ) -> Sequence[Sketch]:
        tokens = [model.prediction.tokens[position] for model in models]
        return [draw_passages(truth.ids[position], tokens, self.tokenizer)]


def _worst_means(documents: ScoredDocuments, field: str) -> Array:
    """The mean of the field over each document's worst passage."""
    return np.array([worst_passages(tokens[field], 1)[0].mean if len(tokens) else 0 for tokens in documents.tokens])


class TokenTotals(Totals):
    def __init__(self, vocabulary: int) -> None:
        self.vocabulary = vocabulary
        self.rows = Count("is_row")
        self.tokens = Count("tokens")
        self.right = Count("right")
        self.echoed = Count("echoed")
        self.agreed = Count("agreed")
        self.identical = Count("identical")
        self.equivalent = Count("equivalent")
        self.loss = Sum("loss")
        self.kl = Sum("kl_sum")
        self.each_kl = Histogram("token_kl", _KL_BINS_PER_DECADE)
        self.most_kl = Extreme("most_kl", largest=True)

    def figures(self) -> Figures:
        tokens = self.tokens.value
        most = (self.most_kl.value or 0.0) if tokens else math.nan
        return {
            "perplexity": exponential(self.loss.over(tokens)),
            "token_accuracy": ratio(self.right.value, tokens),
            "tokens": tokens,
            "kl": self.kl.over(tokens),
            **{key: min(self.each_kl.quantile(share), most) for key, share in _PERCENTILES.items()},
            "kl_max": most,
            "top1_match": ratio(self.agreed.value, tokens),
            "identical": ratio(self.identical.value, self.rows.value),
            "equivalent": ratio(self.equivalent.value, self.rows.value),
        }

    def sanity_failure(self, figures: Figures) -> str | None:
        if not (tokens := self.tokens.value):
            return "has no token to predict, as no document has two"
        if math.isnan(figures["perplexity"]):
            return "gives logits that are NaN"
        if tokens >= _TOKENS_FOR_A_SANITY_CHECK and self.echoed.value > max(_ECHOED_SHARE * tokens, self.right.value):
            return "repeats the token that it is given, as a masked model does, and does not predict the next"
        if tokens >= _TOKENS_FOR_A_SANITY_CHECK and figures["perplexity"] >= self.vocabulary:
            return f"is no better than a guess among its {self.vocabulary:,} tokens; check the tokenizer"
        return None


def _recognize_early(setup: JobSetup) -> str | None:
    """Recognizes this task only for text, since a job on token ids may be meant to store the logits."""
    first = setup.models[0]
    has_steps = any(model.spec.stream or model.spec.hop or model.spec.reduce for model in setup.models)
    if setup.options.label or has_steps or not first.has_tokenizer or not (predicts_tokens(first) or has_cache(first)):
        return None
    if setup.options.given(["choices", "max_new_tokens", "stop"]):
        return None
    if (tokenizer := tokenizer_of(first.spec, first.metadata)) is None or tokenizer.closes_texts:
        return None
    return "the model scores its whole vocabulary, and the tokenizer adds no closing token"


def _invokers(setup: JobSetup) -> list[WindowInvoker]:
    options = setup.options
    models = setup.models
    for key in [
        *options.given(("saved", "capture", "raw", "pair_output")),
        *(key for key in ("stream", "hop", "reduce") if getattr(models[0].spec, key)),
    ]:
        raise JobRefused(f"{flag_of(key)} has no meaning for language-model, which scores the text itself")
    languages = [language_model(model, options.label_output, model.spec.max_tokens) for model in models]
    for model, language in zip(models, languages):
        if language.logits.shape[-1] != languages[0].logits.shape[-1]:
            sizes = f"{languages[0].logits.shape[-1]:,} and {language.logits.shape[-1]:,} tokens"
            raise JobRefused(f"{models[0].name} and {model.name} have vocabularies of {sizes}; run each by itself")
        if language.length and (model.spec.max_tokens or 0) > language.length:
            raise JobRefused(f"--max-tokens is {model.spec.max_tokens:,}, but {model.name} takes {language.length:,}")
        if options.layers and language.scoring.caches:
            raise JobRefused(f"--layers cannot follow {model.name} through its cache; export it without one")
    window = min(model.spec.max_tokens or language.length or FREE_LENGTH for model, language in zip(models, languages))
    if (stride := options.stride or max(window // 2, 1)) > window:
        raise JobRefused(f"--stride is {stride:,}, which would skip tokens between windows of {window:,}")
    repeats_start = window > 1 and _needs_start_token(models[0])
    if repeats_start:
        stride = min(stride, window - 1)  # that token takes the place of the oldest one of the context
        setup.choices.add("each window", "begins with the start token", "--start-token, or the tokenizer adds one")
    setup.choices.add(
        "documents",
        f"scored in windows of {window:,} tokens, {stride:,} apart",
        "--max-tokens and --stride; by default the model's length, and half of it",
        announce=True,
    )
    keeps_logits = bool(options.metric) or options.outputs not in ([], ["none"])
    return [
        WindowInvoker(
            language.scoring.model,
            language,
            window,
            stride,
            repeats_start,
            keeps_logits,
            _mask_name(language, setup.dataset),
        )
        for language in languages
    ]


def _needs_start_token(model: Model) -> bool:
    """A model that was always trained with it in view predicts badly without it."""
    if model.spec.start_token is None:
        tokenizer = tokenizer_of(model.spec, model.metadata) if model.has_tokenizer else None
        return tokenizer is not None and tokenizer.opens_texts
    return model.spec.start_token


def _mask_name(language: LanguageModel, dataset: DataSet) -> str | None:
    """Where the data has ids and their attention mask."""
    spec = language.scoring.model.spec
    sequences = language.scoring.sequences
    masks = [name for name in (*spec.input, *dataset.schema.names) if role_called(name) == "mask"]
    if not masks or spec.tokenizer or spec.preprocess:
        return None
    return sequences["mask"].name if "mask" in sequences and plain_name(sequences["mask"]) in masks else masks[0]


def _plan(setup: TaskSetup) -> Parts:
    invokers = [
        participant.invoker for participant in setup.participants if isinstance(participant.invoker, WindowInvoker)
    ]
    if setup.options.label:
        setup.choices.notes.append("a language model is scored on its own next tokens; --label is only for a --metric")
    reader = next(iter(setup.binding.tokenized.values()), None)
    first = invokers[0]
    return Parts(
        TokenLosses(first.language.logits.name, invokers),
        TokenScorer("", reader.tokenizer if reader else None, has_candidates=len(invokers) > 1),
        MetricSet(_METRICS, partial(TokenTotals, first.vocabulary), TokenStatistics),
        {
            "window": first.window,
            "stride": first.stride,
            "vocabulary": first.vocabulary,
            "start_token": first.repeats_start,
        },
    )


def _refuse_labels_for_tokens(setup: TaskSetup) -> None:
    model = setup.baseline.model
    if setup.label and predicts_tokens(model) and pa.types.is_nested(setup.first_labels.schema[0].type):
        raise Ambiguous(
            f"{model.name} scores its whole vocabulary at each token; give --task language-model for its perplexity, "
            "or --task segmentation to score each token's class against the labels"
        )


register(
    Task(
        "language-model",
        _plan,
        MetricSet(_METRICS, statistics=TokenStatistics),
        keys=["label_output", "stride"],
        recognize=_refuse_labels_for_tokens,
        suits=lambda setup: predicts_tokens(setup.baseline.model) or has_cache(setup.baseline.model),
        invokers=_invokers,
        recognize_early=_recognize_early,
        compares_predictions=True,
        presentation=Presentation(
            "tokens", ("Passages that it predicts worst", "loss"), quoted=["kl", "kl_p99", "top1_match"]
        ),
    )
)
