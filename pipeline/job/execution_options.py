"""Keys on where and how a job runs."""

from typing import Annotated

from pydantic import Field

from pipeline.job.fields import AcceptsPath, Options, Texts, Trait


class ExecutionOptions(Options):
    out: Annotated[str, AcceptsPath, Trait.PATH, Trait.OPERATIONAL] = Field(description="The output folder.")
    workers: Annotated[int | None, Trait.OPERATIONAL] = Field(
        None, ge=0, description="How many actors; by default one for each core. 0 runs in this process, without Ray."
    )
    batch_size: Annotated[int | None, Trait.OPERATIONAL] = Field(
        None, ge=1, description="Rows that a worker holds at a time; by default from the model's sizes."
    )
    shard_rows: Annotated[int | None, Trait.OPERATIONAL] = Field(
        None, ge=1, description="Rows in one unit of work and one result file. A resume keeps the first run's."
    )
    max_errors: Annotated[int, Trait.OPERATIONAL] = Field(0, ge=0, description="How many bad rows to put up with.")
    plugin: Texts = Field([], description="A module to import on every worker, to register kernels. Repeatable.")
