"""Keys on what is written and measured."""

from pydantic import Field

from pipeline.job.fields import Options, Texts


class EvaluationOptions(Options):
    label: str | None = Field(None, description="The column of true labels, for accuracy.")
    raw: bool = Field(False, description="Keep quantized outputs as codes.")
    capture: Texts = Field([], description="An inner tensor to add as a result column. Repeatable.")
