"""Keys on what data is read, and how it reaches a model."""

from typing import Annotated, Any

from pydantic import Field

from pipeline.job.fields import AcceptsPath, Options, Texts, Trait


class DataOptions(Options):
    data: Annotated[Any, AcceptsPath, Trait.PATH] = Field(description="The data set: a file, a folder or a glob.")
    keep: Texts = Field([], description="A column to copy into the results. Repeatable.")


class InputOptions(Options):
    """Each can be set for the job, or for one of its models."""

    input: dict[str, str] = Field({}, description="NAME=COLUMN: feed a column to a model's input. Repeatable.")
