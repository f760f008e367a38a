"""Whisper: 30 seconds of log-mel features go in, and a decoder writes the text token by token."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from interpreter.ir.types import Array
from pipeline.data.transforms.tokenizers import Tokenizer
from pipeline.predictors.speech.transcripts import SpeechInvoker, likeliest, run_rows
from pipeline.runners.model import Model
from pipeline.runners.runner import Runner

SAMPLE_RATE = 16_000
FRAMES = 3000
START = "<|startoftranscript|>"
_END = "<|endoftext|>"
_HOP = 160
_FOURIER_SIZE = 400
_MULTILINGUAL_END = 50257
"""The English-only models have one token fewer before it."""


@cache
def _mel_filters(count: int) -> Array:
    """Slaney's: triangles of equal area, on a scale that is linear up to 1 kHz (15 mels) and logarithmic above."""
    log_step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2 / 1000) / log_step, count + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * log_step))[:, None]
    hertz = np.fft.rfftfreq(_FOURIER_SIZE, 1 / SAMPLE_RATE)
    rising = (hertz - edges[:-2]) / (edges[1:-1] - edges[:-2])
    falling = (edges[2:] - hertz) / (edges[2:] - edges[1:-1])
    return np.asarray(np.maximum(0, np.minimum(rising, falling)) * 2 / (edges[2:] - edges[:-2]))


def log_mel(samples: Array, bands: int) -> Array:
    """`(bands, FRAMES)`, of up to 30 seconds."""
    padded = np.pad(np.pad(samples, (0, FRAMES * _HOP - len(samples))), _FOURIER_SIZE // 2, "reflect")
    frames = sliding_window_view(padded, _FOURIER_SIZE)[::_HOP][:FRAMES] * np.hanning(_FOURIER_SIZE + 1)[:-1]
    levels = np.log10(np.maximum(_mel_filters(bands) @ (np.abs(np.fft.rfft(frames)) ** 2).T, 1e-10))
    return np.asarray((np.maximum(levels, levels.max() - 8) + 4) / 4, np.float32)


@dataclass(frozen=True)
class WhisperInvoker(SpeechInvoker):
    """Runs Whisper. Its `model` is the signature that takes the log-mel features."""

    decoder: Model | None
    """The signature that takes the encoder's output, tokens, and perhaps a mask. None if `model` gives the ids."""
    tokenizer: Tokenizer
    suppressed: Sequence[int]
    suppressed_at_start: Sequence[int]

    @property
    def description(self) -> str:
        return "on the log-mel features of each clip, as Whisper takes them"

    @property
    def entries(self) -> Sequence[Model]:
        return [self.model, *filter(None, [self.decoder])]

    @property
    def settings(self) -> Mapping[str, str]:
        return {"tokenizer": self.tokenizer.identity, "suppressed tokens": str(len(self.suppressed))}

    def listen(self, runners: Sequence[Runner], clip: Array) -> list[int]:
        if clip.size > FRAMES * _HOP:
            raise ValueError(f"it lasts {clip.size / SAMPLE_RATE:,.1f} s, and Whisper takes 30; cut it")
        [features] = self.model.inputs
        given = log_mel(clip.ravel(), features.shape[-2]).reshape(1, *features.shape)
        encoded = run_rows(runners[0], [(features, given)], self.model.output_specs[0])
        return self._decoded(runners[1], encoded) if self.decoder else list(encoded.ravel().tolist())

    def spell(self, ids: Sequence[int]) -> str:
        """All special tokens come after the words."""
        end = self._id(_END)
        return self.tokenizer.decode([token for token in ids if 0 <= token < end]).strip()

    def _id(self, token: str) -> int:
        return self.tokenizer.id_of(token) or 0

    def _decoded(self, runner: Runner, encoded: Array) -> list[int]:
        """A multilingual model chooses the language itself."""
        end = self._id(_END)
        tokens = [self._id(START)]
        if end == _MULTILINGUAL_END:
            languages = slice(tokens[0] + 1, self._id("<|translate|>"))
            tokens += [languages.start + int(likeliest(self._next_scores(runner, encoded, tokens)[languages]))]
            tokens += [self._id("<|transcribe|>")]
        tokens.append(self._id("<|notimestamps|>"))
        prefix = len(tokens)
        while tokens[-1] != end:
            scores = self._next_scores(runner, encoded, tokens)
            scores[[*self.suppressed, *(self.suppressed_at_start if len(tokens) == prefix else ())]] = -np.inf
            tokens.append(int(likeliest(scores[: end + 1])))
        return tokens[prefix:-1]

    def _next_scores(self, runner: Runner, encoded: Array, tokens: list[int]) -> Array:
        assert self.decoder
        [ids] = [spec for spec in self.decoder.inputs if len(spec.shape) == 2]
        length = ids.shape[-1]
        if len(tokens) > length:
            raise ValueError(f"its text does not end within the {length} tokens that {self.name} takes")
        by_rank = {
            2: np.pad(tokens, (0, length - len(tokens))),
            3: encoded,
            4: np.triu(np.full((length, length), -np.inf, np.float32), 1),
        }
        given = [(spec, by_rank[len(spec.shape)].reshape(1, *spec.shape)) for spec in self.decoder.inputs]
        return np.array(run_rows(runner, given, self.decoder.output_specs[0]).reshape(length, -1)[len(tokens) - 1])
