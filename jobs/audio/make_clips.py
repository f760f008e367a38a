"""Write the example jobs' clips, spoken by espeak-ng or computed: `python jobs/audio/make_clips.py`."""

import subprocess
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import soundfile

CLIPS = Path(__file__).parent / "clips"
RATE = 22_050
VOICES = ("en-us", "en-gb", "en-us+f3", "en-gb-scotland", "en-us+m3", "en-gb+f2")
SPEEDS = (120, 150, 180)
OTHER_WORDS = ("okay then, turn on the light", "a cable and a table", "no, maybe not now", "okay navy blue")


def spoken(words: str, voice: str, speed: int) -> np.ndarray:
    """With a second of silence on either side, which a streaming model needs to settle and to answer."""
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        subprocess.run(["espeak-ng", "-v", voice, "-s", str(speed), "-w", file.name, words], check=True)
        return np.pad(soundfile.read(file.name)[0], RATE)


def write(name: str, signal: np.ndarray) -> None:
    (CLIPS / name).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(CLIPS / name, signal, RATE)


def main() -> None:
    rng, times = np.random.default_rng(0), np.arange(3 * RATE) / RATE
    for at, (voice, speed) in enumerate(product(VOICES, SPEEDS)):
        write(f"words/okay_nabu/{at}.wav", spoken("okay nabu", voice, speed))
        for number, words in enumerate(OTHER_WORDS):
            write(f"words/other/{at}_{number}.wav", spoken(words, voice, speed))
        # These folders have the names of YAMNet's classes.
        write(f"sounds/Speech/{at}.wav", spoken(OTHER_WORDS[0], voice, speed))
        write(f"sounds/Sine wave/{at}.wav", 0.3 * np.sin(2 * np.pi * rng.uniform(200, 2000) * times))
        write(f"sounds/White noise/{at}.wav", rng.normal(0, rng.uniform(0.02, 0.2), len(times)))


if __name__ == "__main__":
    main()
