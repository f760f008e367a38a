"""The base class of the invokers that call a language model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from pipeline.predictors.invoker import Call, Invoker
from pipeline.runners.language import LanguageModel
from pipeline.runners.model import Model


@dataclass(frozen=True)
class LanguageInvoker(Invoker):
    language: LanguageModel

    @property
    def entries(self) -> Sequence[Model]:
        return self.language.models

    def as_exported(self) -> Self:
        return replace(self, language=self.language.as_exported())

    @property
    def has_long_rows(self) -> bool:
        return True

    def warm_up(self, call: Call) -> None:
        """Does nothing: a row takes so long that a cold start does not show in its time."""
