"""TFLite Micro's speech features, which microWakeWord's models are trained on: 40 numbers for each 10 ms."""

import numpy as np
from pymicro_features import MicroFrontend

SAMPLES = 160


def features(signal: np.ndarray) -> np.ndarray:
    signal *= 32768  # in place, as a clip may last an hour
    frontend, pcm = MicroFrontend(), signal.round(out=signal).clip(-32768, 32767, out=signal).astype("<i2")
    pieces = pcm[: len(pcm) // SAMPLES * SAMPLES].reshape(-1, SAMPLES)
    frames = (frontend.process_samples(piece.tobytes()).features for piece in pieces)
    return np.fromiter(filter(None, frames), (np.float32, 40))
