"""`Job`, which holds all of a job's keys."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PrivateAttr, model_validator

from pipeline.errors import JobRefused
from pipeline.job.data_options import DataOptions
from pipeline.job.evaluation_options import EvaluationOptions
from pipeline.job.execution_options import ExecutionOptions
from pipeline.job.fields import KeyMark, texts_in
from pipeline.job.given import GivenFunction
from pipeline.job.model_options import INTERPRETER_KEYS, OWN_RUNTIME, ModelOptions, ModelSpec
from pipeline.job.naming import model_names
from pipeline.job.plugins import Plugins, gather_plugins


class Job(DataOptions, EvaluationOptions, ExecutionOptions, ModelOptions):
    """A job. Its keys are the flags' names with underscores, and `model` is short for `models` with one entry."""

    models: list[ModelSpec] = Field(min_length=1)
    _folder: Path | None = PrivateAttr(None)

    @model_validator(mode="before")
    @classmethod
    def _from_one_model(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("images") and "data" not in given:
            given = given | {"data": given["images"]}
        if isinstance(given, dict) and "model" in given and "models" not in given:
            return {key: value for key, value in given.items() if key != "model"} | {"models": [given["model"]]}
        return given

    def plugins(self) -> Plugins:
        """Every module that the job names: from beside the job file, else from the current folder."""
        values = (
            getattr(options, key)
            for options in (self, *self.models)
            for key in sorted(options.keys_with(KeyMark.CODE) - {"plugin"})
        )
        functions = [
            text for value in values for text in texts_in(value) if ":" in text and not isinstance(text, GivenFunction)
        ]
        return gather_plugins([*self.plugin, *functions], list(dict.fromkeys([self._folder or Path.cwd(), Path.cwd()])))

    def may_run_in_process(self) -> bool:
        """Whether the job is safe without Ray.

        A time limit and a user's own code need actors, which can be killed or can crash alone.
        """
        values = (getattr(options, key) for options in (self, *self.models) for key in options.keys_with(KeyMark.CODE))
        runs_own_code = self.plugin or any(":" in text for value in values for text in texts_in(value))
        return not runs_own_code and "shard_timeout" not in self.model_fields_set

    def with_texts(self, mark: KeyMark, change: Callable[[str], str]) -> Self:
        models = [model.with_texts(mark, change) for model in self.models]
        return super().with_texts(mark, change).model_copy(update={"models": models})

    def anchored(self, folder: Path) -> Self:
        """The job with absolute paths, given that it was written in `folder`."""
        models = [model.named(folder).with_located_paths(folder) for model in self.models]
        job = self.with_located_paths(folder).model_copy(update={"models": models})
        job._folder = self._folder or folder
        return job

    def with_twin(self) -> Self:
        """`against`, spelled out as a second model."""
        if not self.against:
            return self
        if len(self.models) > 1:
            raise JobRefused("--against takes one model; give several --runtime, or each its `runtime` in a job file")
        if self.resolved_models()[0].runtime == self.against:
            raise JobRefused(f"the model already runs on {self.against}; give --against another runtime")
        twin = self.models[0].model_copy(update={"name": self.against, "runtime": self.against})
        twin = twin if self.against == OWN_RUNTIME else twin.without([*INTERPRETER_KEYS, "target"])
        return self.model_copy(update={"models": [*self.models, twin], "against": None})

    def as_comparison(self) -> Self:
        if len(self.models) < 2 and not self.saved:
            raise JobRefused(
                "a comparison needs a baseline and at least one candidate, or --against RUNTIME; "
                "use `run` for one model"
            )
        return self

    def resolved_models(self) -> list[ModelSpec]:
        """Each model with the job's settings filled in, and under a name that no other has."""
        specs = []
        for model, name in zip(self.models, model_names(self.models)):
            inherited = {key: getattr(self, key) for key in ModelOptions.model_fields.keys() - model.model_fields_set}
            specs.append(model.model_copy(update=inherited | {"name": name}))
        return specs
