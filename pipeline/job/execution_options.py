"""The job keys that say where and how a job runs."""

from typing import Annotated

from pydantic import Field

from pipeline.job.fields import AcceptsPath, KeyMark, Options, Texts


class ExecutionOptions(Options):
    out: Annotated[str, AcceptsPath, KeyMark.PATH, KeyMark.OPERATIONAL] = Field(
        min_length=1, description="The output folder. A job that finds its own results there resumes."
    )
    overwrite: Annotated[bool, KeyMark.OPERATIONAL] = Field(
        False, description="Start afresh, deleting what circleval wrote to the output folder."
    )
    append: Annotated[bool, KeyMark.OPERATIONAL] = Field(
        False, description="The data may have gained files. Run only those, and number their rows after the others."
    )
    workers: Annotated[int | None, KeyMark.OPERATIONAL] = Field(
        None,
        ge=0,
        description="How many actors; by default one for each core, or each GPU. 0 runs in this process, without Ray.",
    )
    address: Annotated[str | None, KeyMark.OPERATIONAL] = Field(
        None,
        min_length=1,
        description="The Ray cluster: HOST:PORT or auto; for submit, its dashboard URL. By default a local Ray.",
    )
    gpus_per_worker: Annotated[float | None, KeyMark.OPERATIONAL] = Field(
        None, ge=0, le=1, description="Each actor's share of a GPU; by default 1 with the cuda backend, else 0."
    )
    batch_size: Annotated[int | None, KeyMark.OPERATIONAL] = Field(
        None, ge=1, description="Rows that a worker holds at a time; by default from the model's sizes."
    )
    shard_rows: Annotated[int | None, KeyMark.OPERATIONAL] = Field(
        None, ge=1, description="Rows in one unit of work and one result file. A resume keeps the first run's."
    )
    max_errors: Annotated[int, KeyMark.OPERATIONAL] = Field(
        0, ge=0, description="How many bad rows to put up with; by default none."
    )
    retries: Annotated[int, KeyMark.OPERATIONAL] = Field(
        3, ge=0, description="How often a shard is tried again after a lost actor or a storage error; by default 3."
    )
    shard_timeout: Annotated[float, KeyMark.OPERATIONAL] = Field(
        3600.0, gt=0, description="Seconds after which an actor's shard counts as hung; by default 3600."
    )
    start_timeout: Annotated[float, KeyMark.OPERATIONAL] = Field(
        600.0, gt=0, description="Seconds to wait while no actor can start; by default 600."
    )
    plugin: Annotated[Texts, KeyMark.CODE] = Field(
        [], description="A module or .py file to import on every worker, to register kernels or tasks. Repeatable."
    )
