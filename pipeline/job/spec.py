"""A whole job."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PrivateAttr, model_validator

from pipeline.errors import JobRefused
from pipeline.job.data_options import DataOptions
from pipeline.job.evaluation_options import EvaluationOptions
from pipeline.job.execution_options import ExecutionOptions
from pipeline.job.fields import Trait, texts_in
from pipeline.job.given import GivenFunction
from pipeline.job.model_options import ModelOptions, ModelSpec
from pipeline.job.naming import model_names
from pipeline.job.plugins import Plugins, gather_plugins
from pipeline.job.runtimes import INTERPRETER_KEYS


class Job(DataOptions, EvaluationOptions, ExecutionOptions, ModelOptions):
    """Its keys are the flags' names with underscores. `model` is short for `models` with one entry."""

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
            getattr(each, key)
            for each in (self, *self.models)
            for key in sorted(each.keys_with(Trait.CODE) - {"plugin"})
        )
        functions = [
            own for value in values for own in texts_in(value) if ":" in own and not isinstance(own, GivenFunction)
        ]
        return gather_plugins([*self.plugin, *functions], list(dict.fromkeys([self._folder or Path.cwd(), Path.cwd()])))

    def runs_own_code(self) -> bool:
        values = (getattr(each, key) for each in (self, *self.models) for key in each.keys_with(Trait.CODE))
        return bool(self.plugin) or any(":" in own for value in values for own in texts_in(value))

    def with_texts(self, trait: Trait, change: Callable[[str], str]) -> Self:
        models = [model.with_texts(trait, change) for model in self.models]
        return super().with_texts(trait, change).model_copy(update={"models": models})

    def anchored(self, folder: Path) -> Self:
        """With absolute paths, for a job that was written in `folder`."""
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
        twin = twin.without_interpreter_keys() if twin.is_hosted else twin
        return self.model_copy(update={"models": [*self.models, twin], "against": None})

    def check_runtimes(self) -> None:
        """Refuses keys of our interpreter that would reach no model on it."""
        hosted = [(own, spec) for own, spec in zip(self.models, self.resolved_models()) if spec.is_hosted]
        for own, spec in hosted:
            idle = own.given(INTERPRETER_KEYS) | self.given(["layers"])
            if len(hosted) == len(self.models):
                idle |= self.given([*INTERPRETER_KEYS, "capture"])
            for key in idle:
                raise JobRefused(
                    f"--{key.replace('_', '-')} needs circleval's own interpreter, and {spec.name} runs on "
                    f"{spec.runtime}; leave it out"
                )

    def as_comparison(self) -> Self:
        if len(self.models) < 2 and not self.saved:
            raise JobRefused(
                "a comparison needs a baseline and at least one candidate, or --against RUNTIME; "
                "use `run` for one model"
            )
        return self

    def resolved_models(self, *, by_folder: bool = True) -> list[ModelSpec]:
        """Each model with the job's settings filled in, and under a name that no other has."""
        names, by_position = (model_names(self.models, by_folder=choice) for choice in (by_folder, False))
        # A job that was written when such models went by their position keeps those names.
        if any(
            old != new and old in " ".join([*self.require, self.codes_of or ""]) for old, new in zip(by_position, names)
        ):
            names = by_position
        specs = [
            model.model_copy(
                update={key: getattr(self, key) for key in ModelOptions.model_fields.keys() - model.model_fields_set}
                | {"name": name}
            )
            for model, name in zip(self.models, names)
        ]
        return [spec.without_interpreter_keys() if spec.is_hosted else spec for spec in specs]
