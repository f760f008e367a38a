"""Keys on how a model is interpreted. Each can be set for the job, or for one of its models."""

from typing import Annotated, Literal

from pydantic import Field

from pipeline.job.fields import Options, Trait


class InterpreterOptions(Options):
    backend: Annotated[Literal["auto", "numpy", "native", "cuda"], Trait.OPERATIONAL] = Field(
        "auto", description="Where kernels run; auto is native if this CPU is supported."
    )
    passes: str = Field("exact", description="Graph passes: none, exact, all, or names with commas between.")
    signature: str | None = Field(None, description="The model's entry point; by default subgraph 0.")
    weight_mode: Literal["dynamic-range", "weight-only"] | None = Field(
        None, description="What integer weights under float activations mean; by default the format decides."
    )
    fake_quantize: bool = Field(False, description="Compute in float and round each result to its codes, as ONE does.")
    max_tensor_bytes: Annotated[int | None, Trait.OPERATIONAL] = Field(
        None, ge=1, description="The largest tensor that a model may have, for one row."
    )
    max_nesting: Annotated[int | None, Trait.OPERATIONAL] = Field(
        None, ge=1, description="How deep a model's subgraphs may call one another."
    )
    max_loop_iterations: int | None = Field(None, ge=1, description="The trips of a WHILE after which a row fails.")
    max_unpacked_bytes: Annotated[int | None, Trait.OPERATIONAL] = Field(
        None, ge=1, description="The largest model that a zipped nnpackage may hold."
    )
