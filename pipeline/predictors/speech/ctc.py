"""Models that score each letter for each frame (connectionist temporal classification), decoded greedily."""

import hashlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from interpreter import TensorSpec
from interpreter.ir.types import Array
from pipeline.data.binding.model_inputs import ModelInputs
from pipeline.predictors.speech.transcripts import SpeechInvoker, likeliest, run_codes, run_rows
from pipeline.runners.runner import Runner

_FREE_WINDOW_SECONDS = 30
"""A model of free length gets no more at once, since attention's memory grows with the square."""
_USUAL_RATE = 16_000
_MARGIN = 1 / 6
"""The share of a window at each end that is only context, where another window covers it."""
_MARK = re.compile(r"<[^<>]+>|\[[A-Z]+\]")


@dataclass(frozen=True)
class CtcInvoker(SpeechInvoker):
    scores: TensorSpec
    letters: Sequence[str]
    blank: int
    takes_samples: bool
    """Otherwise the data, or the user's function, gives the model's input as it is."""
    standardizes: bool
    """Whether each window is brought to a mean of 0 and a variance of 1."""

    @property
    def description(self) -> str:
        return "on each clip, in windows that overlap if it is long" if self.takes_samples else "once for each row"

    @property
    def request(self) -> ModelInputs:
        return super().request if self.takes_samples else self.request_as_exported

    @property
    def settings(self) -> Mapping[str, str]:
        decisive = repr((self.letters, self.standardizes, self.model.sample_rate))
        return {"vocabulary and audio settings": hashlib.sha256(decisive.encode()).hexdigest()[:16]}

    def listen(self, runners: Sequence[Runner], clip: Array) -> list[int]:
        if self.takes_samples:
            frames = np.concatenate(list(self._frames(runners[0], clip.ravel())))
        else:
            frames = self._letters_in(run_codes(runners[0], {self.model.inputs[0].name: clip[None]}, self.scores))
        return [letter for letter, _ in groupby(frames.tolist()) if letter != self.blank]

    def spell(self, ids: Sequence[int]) -> str:
        text = "".join(letter for letter in map(self.letters.__getitem__, ids) if not _MARK.fullmatch(letter))
        return " ".join(re.sub("[|\u2581]", " ", text).split())

    def _letters_in(self, scores: Array) -> Array:
        return likeliest(scores.reshape(-1, scores.shape[-1]))

    def _frames(self, runner: Runner, samples: Array) -> Iterator[Array]:
        """The likeliest letter of each frame, window by window."""
        audio, *masks = self.model.inputs
        length = math.prod(audio.shape)
        if -1 in audio.shape_signature[1:]:
            length = min(len(samples), _FREE_WINDOW_SECONDS * (self.model.sample_rate or _USUAL_RATE))
        margin = round(length * _MARGIN)
        for start in range(0, len(samples), length - 2 * margin):
            window = samples[start : start + length]
            is_last = start + length >= len(samples)
            if self.standardizes:
                window = (window - window.mean()) / np.sqrt(window.var() + 1e-7)
            given = [(audio, window), *((mask, np.ones(len(window))) for mask in masks)]
            padded = [(spec, _shaped(np.pad(values, (0, length - len(window))), spec)) for spec, values in given]
            frames = self._letters_in(run_rows(runner, padded, self.scores))
            first = round(len(frames) * margin / length) if start else 0
            kept = len(window) if is_last else length - margin
            yield frames[
                first : math.ceil(len(frames) * kept / length) if is_last else round(len(frames) * kept / length)
            ]
            if is_last:
                return


def _shaped(samples: Array, spec: TensorSpec) -> Array:
    """The samples in the input's shape, as one row."""
    axis = max(range(len(spec.shape)), key=lambda at: (at > 0 and spec.shape_signature[at] < 0, spec.shape[at]))
    return samples.reshape(1, *(-1 if at == axis else 1 for at in range(len(spec.shape))))
