"""The typed content of a profile. Figures that do not apply, or could not be measured, are null."""

from pydantic import Field

from pipeline.results.summary import Check, Section


class OperatorProfile(Section):
    subgraph: int
    node: int
    """Its index in that subgraph of the file."""
    op: str
    name: str
    macs: int
    parameters: int
    weight_bytes: int
    live_bytes: int
    fast_path: bool | None
    why_slow: str | None
    seconds: float | None
    """When it runs alone."""
    seconds_low: float | None
    seconds_high: float | None


class ModelProfile(Section):
    name: str
    sha256: str
    target: str
    fast_path: str | None
    oldest_runtime: str | None
    departures: list[str]
    bytes: int
    parameters: int
    macs: int
    peak_bytes: int
    """The most memory that tensors need at one time."""
    peak_operators: list[int]
    arena_head_bytes: int | None
    arena_bytes: int | None
    resolver: list[str] | None
    """The calls that register its operators with TFLite Micro."""
    timed_on: str | None
    """The runtime whose times these are, with its version."""
    why_untimed: str | None
    seconds: float | None
    seconds_low: float | None
    seconds_high: float | None
    latency_ratio: float | None
    latency_ratio_low: float | None
    latency_ratio_high: float | None
    operators_over_whole: float | None
    """The sum of the operators' times, over the model's."""
    operators: list[OperatorProfile]


class Profile(Section):
    circleval_profile: int = 1
    """The version of this format."""
    models: list[ModelProfile]
    requirements: list[Check] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)

    @property
    def meets_requirements(self) -> bool:
        return all(check.met for check in self.requirements)
