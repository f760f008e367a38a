"""Audio files as one channel of floats, in which 1 is full scale."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from interpreter.ir.types import Array
from pipeline.errors import from_extra

AUDIO_SUFFIXES = ("wav", "wave", "flac", "ogg", "oga", "opus", "mp3", "aif", "aiff")
_START = re.compile(rb"(RIFF|RIFX|RF64)....WAVE|FORM....AIF[FC]|fLaC|OggS\0|ID3[\2-\4]\0", re.DOTALL)
_BARE_MP3 = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
_BLOCK_FRAMES = 1 << 18
_LOUDEST = 8
_UNKNOWN_FRAMES = 1 << 62
_UNKNOWN_BYTES = 0x7FFF0000
"""A program that writes to a pipe cannot know the length, and states about the largest there is."""
_SHORTER_THAN_STATED = re.compile(r"(?:data|SSND) : (\d+) \(should be (\d+)\)")
"""Matches the line in libsndfile's log which says that a file is shorter than its header states."""
_SLACK_BYTES = 64


def is_audio_name(name: str) -> bool:
    return name.lower().rpartition(".")[2] in AUDIO_SUFFIXES and "." in name


def is_audio(content: bytes, *, is_expected: bool = False) -> bool:
    """An MP3 without tags starts as raw numbers may too, so it counts only where audio `is_expected`."""
    return bool(_START.match(content) or (is_expected and _BARE_MP3.match(content)))


def sample_count(content: bytes) -> int:
    """The number of samples, read from the header alone. It is 0 for a file that is not audio."""
    if is_audio(content, is_expected=True):
        with suppress(ValueError), _opened(content) as file:
            return int(file.frames)
    return 0


def decode(content: bytes, rate: int, max_bytes: int) -> Array:
    """The mean of its channels, at that rate. Only that is ever held whole. Raises ValueError."""
    with _opened(content) as file:
        too_long = f"its samples take over {max_bytes:,} bytes; cut it, or raise --max-tensor-bytes"
        if file.frames < _UNKNOWN_FRAMES and 4 * file.frames * rate > max_bytes * file.samplerate:
            raise ValueError(
                f"it lasts {file.frames / file.samplerate:,.0f} s at its {file.samplerate:,} Hz, and {too_long}"
            )
        if file.format in ("WAV", "WAVEX", "AIFF") and (missing := _SHORTER_THAN_STATED.search(file.extra_info)):
            stated, present = map(int, missing.groups())
            if 0 < present + _SLACK_BYTES < stated < _UNKNOWN_BYTES:
                raise ValueError(f"it is cut short: it has {present:,} of the {stated:,} bytes that its header states")
        # A file of floats may pass full scale. For all others, that is what the decoder or the resampler added.
        limit = np.inf if file.subtype in ("FLOAT", "DOUBLE") else 1
        resampler = (
            from_extra("soxr", "audio").ResampleStream(file.samplerate, rate, 1) if file.samplerate != rate else None
        )
        # A stream's header may not know its length, and a tiny rate would make each block huge.
        signal = bytearray()
        step = max(1, _BLOCK_FRAMES * min(file.samplerate, rate) // rate // file.channels)
        is_last = False
        while not is_last:
            block = file.read(step, "float32", always_2d=True).mean(axis=1)
            if not np.isfinite(block).all():
                raise ValueError("it has samples that are NaN or infinite")
            if (peak := np.abs(block).max(initial=0)) > _LOUDEST:
                raise ValueError(
                    f"its samples reach {peak:,.0f}, where 1 is full scale; divide 16-bit values by 32,768"
                )
            is_last = len(block) < step
            signal += np.clip(resampler.resample_chunk(block, is_last) if resampler else block, -limit, limit).data
            if len(signal) > max_bytes:
                raise ValueError(too_long)
    if not signal:
        raise ValueError("it has no samples")
    return np.frombuffer(signal, np.float32)


@contextmanager
def _opened(content: bytes) -> Iterator[Any]:
    """Through a real file. Memory is read by callbacks, which would take a Ctrl-C for the end of the clip."""
    soundfile = from_extra("soundfile", "audio")
    with tempfile.TemporaryFile() as copy:
        copy.write(content)
        copy.seek(0)
        try:
            with soundfile.SoundFile(os.dup(copy.fileno())) as file:  # which closes it, even where it fails
                file.seekable = lambda: False  # else it seeks after each block, and MP3 loses its bit reservoir
                yield file
        except soundfile.LibsndfileError as error:
            raise ValueError(error.error_string.rstrip(".")) from None
