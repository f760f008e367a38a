"""The content of `summary.json`. The terminal, the report, JUnit and the quantizer all read this model."""

import math
import sys
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    SerializerFunctionWrapHandler,
    model_serializer,
)

from pipeline.metrics.accumulators import Histogram
from pipeline.metrics.metric import Metric
from pipeline.results.layout import FORMAT
from pipeline.storage.strict_json import publishable


def _from_strict_json(value: object) -> object:
    """The file has null for NaN, and the largest float for infinity."""
    if value is None:
        return math.nan
    return math.copysign(math.inf, value) if isinstance(value, float) and abs(value) == sys.float_info.max else value


Figure: TypeAlias = Annotated[int | float, BeforeValidator(_from_strict_json)]
Verdict: TypeAlias = Literal[
    "worse", "better", "no significant difference", "identical", "equivalent", "different", "inconclusive", "broken"
]
Status: TypeAlias = Literal["running", "stopped", "failed", "complete"]


class Section(BaseModel):
    """A field whose default is None is left out of the file while it is None."""

    model_config = ConfigDict(defer_build=True, populate_by_name=True, protected_namespaces=())

    @model_serializer(mode="wrap")
    def _without_absent_fields(self, serialize: SerializerFunctionWrapHandler) -> Any:
        optional = {name for name, field in type(self).model_fields.items() if field.default is None}
        return {name: value for name, value in serialize(self).items() if value is not None or name not in optional}

    def to_json(self) -> dict[str, Any]:
        """Strict JSON without credentials, as the file holds it and as `pipeline.run` returns it."""
        return dict(publishable(self.model_dump(by_alias=True)))

    def published(self) -> Self:
        """A copy with the values that would be read back from the file."""
        return self.model_validate(self.to_json())


class RowCounts(Section):
    total: int
    ok: int
    failed: int
    available: int | None = None
    """With `--until-decided`, all the rows that there are. `total` is then those that were drawn."""


class InputSummary(Section):
    """How one input is fed. A kind of input may add keys of its own, such as `clipped` or `truncated_rows`."""

    model_config = ConfigDict(extra="allow")

    input: str
    column: str | list[str]
    read_as: str
    values: str
    preprocessing: dict[str, JsonValue]
    transforms: list[dict[str, JsonValue]] = []


class HeadSummary(Section):
    kind: Literal["scores", "threshold", "index"]
    classes: int | None
    threshold: float


class OutputSummary(Section):
    """The facts about an output that `diff` needs, since it has no model to ask."""

    name: str
    column: str | None
    shape: list[int]
    head: HeadSummary | None = None
    names_a_class: bool = True
    has_amounts: bool = True
    is_quantized: bool = False


class PredictedClass(Section):
    index: int = Field(serialization_alias="class", validation_alias="class")
    name: str | None
    count: int


class PredictedCounts(Section):
    """How often a model predicted each class, in a job without labels."""

    unit: str
    """What is counted: rows, objects or pixels."""
    rows: int
    total: int
    classes: list[PredictedClass]
    """The most frequent first. A long list is cut."""


class ModelSummary(Section):
    name: str
    sha256: str | None
    """None for saved outputs, which have `columns` instead."""
    metrics: dict[str, Figure] = {}
    predicted: PredictedCounts | None = None
    columns: dict[str, str] | None = None
    inputs: list[InputSummary] = []
    outputs: list[OutputSummary] = []
    simulated: list[str] = []
    target: str | None = None
    departures: list[str] = []
    broken: str | None = None
    """Why it meets no gate, as words that follow its name."""
    runtime: str | None = None
    runtime_version: str | None = None
    arithmetic: str | None = None
    bytes: int | None = None
    seconds_per_row: Figure | None = None


class Bin(Section):
    low: Figure = Field(serialization_alias="from", validation_alias="from")
    high: Figure = Field(serialization_alias="to", validation_alias="to")
    rows: int


class HistogramSummary(Section):
    zero: int = 0
    not_finite: int = 0
    bins: list[Bin] = []

    @classmethod
    def of(cls, histogram: Histogram) -> Self:
        bins = [Bin(low=low, high=high, rows=rows) for low, high, rows in histogram.bins()]
        return cls(zero=histogram.zeros, not_finite=histogram.not_finite, bins=bins)


class LostClass(Section):
    index: int = Field(serialization_alias="class", validation_alias="class")
    name: str | None
    support: int
    baseline: float
    candidate: float


class Comparison(Section):
    """The comparison of one output of one candidate with the baseline's."""

    baseline: str
    candidate: str
    output: str
    verdict: Verdict = "different"
    metrics: dict[str, Figure] = {}
    names_a_class: bool = False
    by_token: bool | None = None
    row_mae: HistogramSummary = Field(default_factory=HistogramSummary)
    classes_lost: list[LostClass] | None = None
    meaningless: dict[str, Figure] = Field(default={}, exclude=True)
    """Figures that mean nothing for this output. Only a gate that names no other figure gets to see them."""


class Check(Section):
    """A gate, applied to one figure."""

    require: str
    model: str
    output: str | None
    metric: str
    value: Figure
    met: bool
    undecided: bool | None = None
    """The value is within the bound, but the rows are too few to rely on it. The gate is then not met."""
    rows_needed: int | None = None
    why: str | None = None
    """Given where `met` does not follow from the value and the bound."""

    @property
    def outcome(self) -> str:
        return "met" if self.met else "undecided" if self.undecided else "not met"


class TaskSummary(Section):
    """A task may add its settings as further keys, such as `classes`, `threshold` or `window`."""

    model_config = ConfigDict(extra="allow")

    name: str
    label: str | None
    output: str
    counts: str = "rows"
    worst_rows: tuple[str, str] = ("Worst rows", "error")
    class_rates: list[str] = []
    quoted: list[str] = []
    row_errors: dict[str, HistogramSummary] | None = None

    def setting(self, key: str) -> float | None:
        return (self.model_extra or {}).get(key)


class TensorPlace(Section):
    node: int | None
    op: str | None
    name: str


class WorstLayer(TensorPlace):
    own_sqnr_db: Figure
    sqnr_db: Figure
    clipped: Figure


class LayerStudy(Section):
    candidate: str
    paired: int
    worst: list[WorstLayer]
    unpaired: dict[Literal["baseline", "candidate"], list[TensorPlace]]


class StepSpan(Section):
    first_step: int = Field(serialization_alias="from", validation_alias="from")
    steps: int
    sqnr_db: Figure


class StepStudy(Section):
    candidate: str
    output: str
    growth: list[StepSpan]


class Execution(Section):
    workers: int
    retries: int
    resumed_rows: int


class QuantizedLayer(Section):
    name: str
    operators: list[str]
    weights: int
    precision: str
    noise: dict[str, Figure]


class PrecisionException(Section):
    op: str
    name: str
    precision: str
    reason: str


class SearchCandidate(Section):
    bytes: int
    metrics: dict[str, Figure]
    met: bool
    chosen: bool


class QuantizationRows(Section):
    calibration: int = 0
    search: int = 0
    proof: int = 0


class Quantization(Section):
    output: str
    scheme: str | None
    recipe: str | None
    bytes: int
    float_bytes: int
    target: str | None = None
    oldest_runtime: str | None = None
    timed_on: str | None = None
    why_untimed: str | None = None
    seconds: float | None = None
    float_seconds: float | None = None
    latency_ratio: float | None = None
    latency_ratio_low: float | None = None
    latency_ratio_high: float | None = None
    slower: str | None = None
    """A sentence, if the file takes longer on its target than the float model."""
    kept: str | None = None
    """The file that stays as it was, since this model missed a goal."""
    proof: str | None = None
    """The proof's folder. Without a proof, nothing is known of the model's quality."""
    rows: QuantizationRows
    layers: list[QuantizedLayer]
    exceptions: list[PrecisionException]
    candidates: list[SearchCandidate]
    unmet: list[str]


class UnprovenQuantization(Section):
    """The result of `quantize` when it has no rows for a comparison."""

    warnings: list[str]
    quantization: Quantization
    requirements: list[Check] = []


class Summary(Section):
    format: int = FORMAT
    status: Status
    diff: list[str] | None = None
    """The two folders, in the summary of a `diff`."""
    error: str | None = None
    rows: RowCounts
    models: list[ModelSummary]
    kept: list[str] = []
    comparisons: list[Comparison] = []
    task: TaskSummary | None = None
    requirements: list[Check] = []
    doubts: dict[str, str] = {}
    """The reason why nothing can be concluded from a model, by the model's name."""
    definitions: list[Metric] = []
    layers: list[LayerStudy] | None = None
    steps: list[StepStudy] | None = None
    quantization: Quantization | None = None
    notes: list[str] = []
    warnings: list[str] = []
    execution: Execution | None = None
    seconds: dict[str, float] = {}
    worker_seconds: dict[str, float] = {}
    versions: dict[str, str] = {}
    job: dict[str, JsonValue] = {}
    """Every key of the job, as the release that ran it had them."""

    def model_named(self, name: str) -> ModelSummary:
        return next(model for model in self.models if model.name == name)

    def comparisons_of(self, candidate: str) -> list[Comparison]:
        """The one of the task's output comes first."""
        found = [comparison for comparison in self.comparisons if comparison.candidate == candidate]
        return sorted(found, key=lambda comparison: not self.is_judged(comparison))

    def is_judged(self, comparison: Comparison) -> bool:
        """Whether the task's verdict stands under it."""
        return self.task is not None and comparison.output == self.task.output

    @property
    def meets_requirements(self) -> bool:
        return all(check.met for check in self.requirements)
