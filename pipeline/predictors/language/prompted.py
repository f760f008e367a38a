"""The base class for generation and multiple choice, which call a language model on a column of prompts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pipeline.data.binding.model_inputs import ModelInputs
from pipeline.predictors.language.invoker import LanguageInvoker
from pipeline.predictors.language.prompts import Prompter

MOST_SEQUENCES = 96
"""The most prompts that are answered side by side. More would not make the products faster."""
_CACHE_BYTES = 1 << 30
_COPIES_OF_A_PASSED_CACHE = 3


@dataclass(frozen=True)
class PromptInvoker(LanguageInvoker):
    prompter: Prompter
    column: str
    window: int
    """The most tokens that the model has in view."""

    @property
    def request(self) -> ModelInputs:
        """Nothing, as it reads the prompts by itself."""
        return replace(super().request, spec=self.model.spec.without(["tokenizer"]), inputs=[], tokens=None)

    @property
    def columns(self) -> Sequence[str]:
        return [self.column]

    @property
    def settings(self) -> Mapping[str, str]:
        return self.prompter.settings

    @property
    def working_bytes(self) -> int:
        return self.model.activation_bytes + self.sequences_at_once(self.window) * self._bytes_for(self.window)

    def sequences_at_once(self, tokens: int) -> int:
        """How many of that length fit the memory."""
        most = self.language.in_place.slots if self.language.in_place else MOST_SEQUENCES
        return max(1, min(most, _CACHE_BYTES // self._bytes_for(tokens)))

    def _bytes_for(self, tokens: int) -> int:
        """The bytes of one sequence's caches and logits."""
        language = self.language
        caches = tokens * language.in_place.bytes_per_place if language.in_place else language.cache_bytes
        logits = 4 * (language.scoring.size or tokens) * language.logits.shape[-1]
        return caches * (1 if language.in_place else _COPIES_OF_A_PASSED_CACHE) + logits
