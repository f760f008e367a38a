"""Finds the columns for each input. It tries the user's `--input`, the names, another model's choice, and what fits."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import zip_longest

from interpreter import TensorSpec
from pipeline.data.arrow.schemas import describe, is_text
from pipeline.data.binding.feed import Feed, plain_name
from pipeline.data.binding.model_inputs import ModelInputs
from pipeline.data.binding.readers import Audio, Images
from pipeline.data.binding.tokens import TokenFeed, token_feeds
from pipeline.data.binding.trial import Outcome, Trials, is_feature, is_feature_in_steps
from pipeline.data.dataset import DataSet
from pipeline.data.forms import Form, show_shape
from pipeline.errors import JobRefused
from pipeline.job.data_options import DataOptions

_NOT_FEATURES = re.compile(r"id|index|row|label|target|class|__index_level_\d+__|unnamed.*", re.IGNORECASE)
_TIMES = re.compile(r"t|time(stamp)?|step|frame(_?(index|number|id))?", re.IGNORECASE)
_SHOWN_COLUMNS = 12
_SHOWN_REASONS = 3

Columns = tuple[str, ...]


def match_inputs(job: DataOptions, models: Sequence[ModelInputs], dataset: DataSet, trials: Trials) -> list[list[Feed]]:
    """Decides what feeds each input of each model. Raises `JobRefused`."""
    _check_names(models)
    matchings = [_Matching(job, model, dataset, trials) for model in models]
    for matching, tokenized in zip(matchings, token_feeds(job, models, dataset)):
        matching.take_chosen()
        matching.feeds = tokenized | matching.feeds
        matching.take_text()
    for matching in matchings:
        for other in matchings:
            if other.model.spec.input == matching.model.spec.input:  # the job's mapping, and not one model's
                matching.follow(other, chosen_only=True)
        matching.take_namesakes()
        for other in matchings:
            matching.follow(other, chosen_only=False)
        matching.take_in_order()
        matching.take_fitting()
    return [[matching.feeds[spec.name] for spec in matching.model.inputs] for matching in matchings]


def input_called(inputs: Sequence[TensorSpec], word: str) -> TensorSpec | None:
    """Finds an input by its name, by its name before the converter's additions, or by its position."""
    for names in (
        [spec.name for spec in inputs],
        [plain_name(spec) for spec in inputs],
        [str(index) for index in range(len(inputs))],
    ):
        if names.count(word) == 1:
            return inputs[names.index(word)]
    return None


def _check_names(models: Sequence[ModelInputs]) -> None:
    for model in models:
        # The job's own mapping serves all models, which may call their inputs differently.
        concerned = [other for other in models if other.spec.input == model.spec.input]
        for word in model.spec.input:
            if not any(input_called(other.inputs, word) for other in concerned):
                names = ", ".join(dict.fromkeys(repr(spec.name) for other in concerned for spec in other.inputs))
                raise JobRefused(f"--input names {word!r}, but the inputs are {names}")


class _Matching:
    """The feeds of one model, as far as they are known."""

    def __init__(self, job: DataOptions, model: ModelInputs, dataset: DataSet, trials: Trials) -> None:
        self.job = job
        self.model = model
        self.dataset = dataset
        self.trials = trials
        self.feeds = dict[str, Feed]()
        self.chosen = set[str]()

    @property
    def _open(self) -> list[TensorSpec]:
        return [spec for spec in self.model.inputs if spec.name not in self.feeds]

    def take_chosen(self) -> None:
        for word, given in self.model.spec.input.items():
            if spec := input_called(self.model.inputs, word):
                self._take(spec, self._columns_called(given), "--input")
                self.chosen.add(spec.name)

    def take_text(self) -> None:
        """Feeds the `--text` columns. Without a tokenizer, they go to inputs of strings, or to the user's function."""
        if not self.job.text or any(isinstance(feed, TokenFeed) for feed in self.feeds.values()):
            return
        takers = [spec for spec in self._open if spec.dtype.hasobject or self.model.spec.preprocess]
        if not takers and self._open:
            raise JobRefused(
                f"--text: {self.model.name} takes numbers, and its file has no vocabulary; give --tokenizer"
            )
        if len(self.job.text) > 1:
            raise JobRefused("a pair of texts needs --tokenizer; without one, say by --input where each column goes")
        for spec in takers:
            self._take(spec, tuple(self.job.text), "--text")

    def follow(self, other: "_Matching", chosen_only: bool) -> None:
        """Give inputs the columns that their counterparts in another model have."""
        for spec in self._open:
            counterpart = _counterpart(spec, self.model, other.model)
            feed = other.feeds.get(counterpart.name) if counterpart else None
            if feed is None or isinstance(feed, TokenFeed) or (chosen_only and feed.spec.name not in other.chosen):
                continue
            is_its_own = feed.spec.name in other.chosen and not chosen_only
            # A model may have a mapping of its own just because its inputs' names are swapped.
            if is_its_own and [Form.of(port) for port in self.model.inputs].count(Form.of(spec)) > 1:
                continue
            outcome = self.trials.attempt_like(self.model, spec, feed.reader)
            # The job's choice holds for all models. Any other need not suit this one.
            if chosen_only or outcome.is_proven:
                self._accept(spec, outcome, f"the same input of {other.model.name} gets it")
                if is_its_own:
                    self.feeds[spec.name] = replace(self.feeds[spec.name], borrowed_from=other.model.name)

    def take_namesakes(self) -> None:
        for spec in self._open:
            name = next((n for n in (spec.name, plain_name(spec)) if n in self.dataset.schema.names), None)
            if name and not self._is_one_of_its_features(name, spec):
                self._take(spec, (name,), "the column has the input's name")

    def _is_one_of_its_features(self, column: str, spec: TensorSpec) -> bool:
        """Whether the column holds just one of the input's values.

        An example is the column `x`, beside `y` and `z`, for an input `x` of three values.
        """
        features = self._features()
        return column in features and len(features) == Form.of(spec).size != 1 and not self.model.spec.preprocess

    def take_in_order(self) -> None:
        """ONE's formats hold the inputs in their order: in a column each, or joined in one."""
        if len(self._open) == len(self.model.inputs) > 1:
            attempts = (self.trials.attempt_joined(self.model, name) for name in self.dataset.schema.names)
            if len(joined := list(filter(None, attempts))) == 1:
                self.feeds = {feed.spec.name: replace(feed, reason="its bytes hold all inputs") for feed in joined[0]}
        stored = [name for name in self.dataset.schema.names if name.isdigit()]
        for spec in self._open if self.dataset.is_positional else []:
            if len(stored) != len(self.model.inputs):
                raise self._refusal(spec, f"a sample has {len(stored)} inputs, and the model {len(self.model.inputs)}")
            self._take(spec, (stored[self.model.inputs.index(spec)],), "this format stores the inputs in their order")

    def take_fitting(self) -> None:
        outcomes = {spec.name: self._attempts(spec) for spec in self._open}
        while self._open:
            choices = {spec.name: self._best(outcomes[spec.name]) for spec in self._open}
            sole = [feeds[0] for feeds in choices.values() if len(feeds) == 1]
            shared = [outcome.feed for tried in outcomes.values() for outcome in tried if outcome.serves_all]
            settled = [
                feed
                for feed in sole
                if sum(other.reader.names == feed.reader.names for other in sole) == 1 or any(feed is s for s in shared)
            ]
            if not settled:
                spec = next((spec for spec in self._open if not choices[spec.name]), self._open[0])
                raise self._undecided(spec, choices[spec.name], outcomes[spec.name])
            self.feeds |= {feed.spec.name: replace(feed, reason="no other column fits it") for feed in settled}

    def _columns_called(self, given: str) -> Columns:
        names = self.dataset.schema.names
        columns = list[str]()
        for pattern in [given] if given in names else map(str.strip, given.split(",")):
            found = [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]
            if not found:
                raise JobRefused(f"--input names the column {pattern!r}, which the data lacks", *self._overview())
            columns += [name for name in found if name == pattern or name != self.job.label]
        return tuple(columns or found)

    def _take(self, spec: TensorSpec, columns: Columns, reason: str) -> None:
        self._accept(spec, self.trials.attempt(self.model, spec, columns), reason)

    def _accept(self, spec: TensorSpec, outcome: Outcome, reason: str) -> None:
        if outcome.feed is None:
            raise self._refusal(spec, outcome.reason)
        self.feeds[spec.name] = replace(outcome.feed, reason=reason)

    def _unused(self) -> list[str]:
        used = {
            self.job.label,
            *self.dataset.annotations,
            *(name for feed in self.feeds.values() for name in feed.reader.names),
        }
        used.update(column for _, column in self.job.saved_columns(self.dataset.schema.names))
        return [name for name in self.dataset.schema.names if name not in used]

    def _features(self) -> list[str]:
        names = (
            name for name in self._unused() if name not in self.job.side_columns and not _NOT_FEATURES.fullmatch(name)
        )
        return [name for name in names if is_feature(self.dataset.schema.field(name))]

    def _attempts(self, spec: TensorSpec) -> list[Outcome]:
        fields = [self.dataset.schema.field(name) for name in self._unused()]
        candidates: list[Columns] = [(field.name,) for field in fields if not is_feature(field)]
        features = self._features()
        if (size := Form.of(spec).size) == 1:
            candidates += [(name,) for name in features]
        elif features and size:  # a free size would take any number of columns, the wrong ones too
            candidates.append(tuple(features))
        if spec.name in self.model.stepped and self.job.clip_id:
            names = (
                field.name for field in fields if is_feature_in_steps(field) and not _NOT_FEATURES.fullmatch(field.name)
            )
            # Each of those columns would pass for a signal of its own.
            stepped = tuple(name for name in names if not _TIMES.fullmatch(name))
            candidates = [
                candidate
                for candidate in candidates
                if not is_feature_in_steps(self.dataset.schema.field(candidate[0]))
            ] + ([stepped] if stepped else [])
        return [self.trials.attempt(self.model, spec, columns) for columns in candidates]

    def _best(self, outcomes: Sequence[Outcome]) -> list[Feed]:
        unused = set(self._unused())
        usable = [outcome for outcome in outcomes if outcome.feed and unused.issuperset(outcome.feed.reader.names)]
        proven = [outcome for outcome in usable if outcome.is_proven]
        feeds = [outcome.feed for outcome in proven or usable if outcome.feed]
        feeds = [feed for feed in feeds if isinstance(feed.reader, Audio)] or feeds  # a function may take any column
        # Beside the images themselves, a column with their paths is no second choice.
        embedded = [feed for feed in feeds if not self._is_paths(feed)]
        return embedded if any(isinstance(feed.reader, Images | Audio) for feed in embedded) else feeds

    def _is_paths(self, feed: Feed) -> bool:
        return isinstance(feed.reader, Images | Audio) and is_text(self.dataset.schema.field(feed.reader.names[0]).type)

    def _undecided(self, spec: TensorSpec, feeds: Sequence[Feed], outcomes: Sequence[Outcome]) -> JobRefused:
        remedy = f"say which with --input {plain_name(spec) or self.model.inputs.index(spec)}=COLUMN"
        if len(feeds) > 1:
            fitting = " and ".join(str(feed.reader) for feed in feeds[:_SHOWN_REASONS])
            return self._refusal(spec, f"{fitting} fit it; {remedy}")
        if feeds:
            return self._refusal(spec, f"{feeds[0].reader} fits it, and another input too; {remedy}")
        if self.dataset.missing_files:
            return self._refusal(spec, self.dataset.missing_files)
        reasons = [outcome.reason for outcome in outcomes if outcome.was_tried and outcome.reason]
        if self.model.tokens and spec.dtype.kind == "i" and any(map(is_text, self.dataset.schema.types)):
            remedy += ", or give --tokenizer for text"
        alike = [
            output.name for output in self.model.outputs if (output.shape, output.dtype) == (spec.shape, spec.dtype)
        ]
        if alike and len(self.model.inputs) > 1:
            remedy += (
                f", or if it is state, --stream --carry {alike[0] if len(alike) == 1 else 'OUTPUT'}={plain_name(spec)}"
            )
            reasons = [*reasons[:1], remedy] if reasons else []
        return self._refusal(spec, "; ".join(reasons[:_SHOWN_REASONS]) or f"no column fits it; {remedy}")

    def _refusal(self, spec: TensorSpec, reason: str) -> JobRefused:
        return JobRefused(f"cannot feed the input {spec.name!r} of {self.model.name}: {reason}", *self._overview())

    def _overview(self) -> list[str]:
        fields = list(self.dataset.schema)
        columns = ["columns", *(f"{field.name}: {describe(field)}" for field in fields[:_SHOWN_COLUMNS])]
        if len(fields) > _SHOWN_COLUMNS:
            columns.append(f"and {len(fields) - _SHOWN_COLUMNS:,} more, up to {fields[-1].name}")
        inputs = ["inputs", *(f"{s.name}: {s.dtype}{show_shape(s.shape_signature)}" for s in self.model.inputs)]
        width = max(map(len, columns))
        lines = (f"  {left:{width}}    {right}" for left, right in zip_longest(columns, inputs, fillvalue=""))
        return list(map(str.rstrip, lines))


def _counterpart(spec: TensorSpec, model: ModelInputs, other: ModelInputs) -> TensorSpec | None:
    """The other model's input of the same name.

    Failing that, the one at the same position, if the shapes agree and no two are alike.
    """
    if named := [candidate for candidate in other.inputs if plain_name(candidate) == plain_name(spec)]:
        return named[0]
    ours, theirs = ([Form.of(port) for port in inputs] for inputs in (model.inputs, other.inputs))
    position = model.inputs.index(spec)
    is_clear = len(ours) == len(theirs) == 1 or (ours == theirs and ours.count(ours[position]) == 1)
    return other.inputs[position] if is_clear else None
