"""A toy CTC model whose clips spell their text: each frame of ten samples has its letter's number as its level."""

import io
import json

import jiwer
import numpy as np
import pytest
import soundfile

from pipeline import JobRefused
from pipeline.driver.diff import diff
from tests.support.builder import Builder

LETTERS = ["<pad>", "<s>", "|", *"ABCDEFGHIJKLMNOPQRSTUVWXYZ'"]
RATE, FRAME = 8000, 10
WORDS = ["HELLO", "BOOK", "A", "DON'T", "SEE", "THE", "QUEEN", "OFF", "BALL"]
RNG = np.random.default_rng(0)
SAID = [" ".join(RNG.choice(WORDS, RNG.integers(1, 9))) for _ in range(40)]
LABELS = [text.replace("BOOK", "BROOK  NOW").replace("THE ", "") for text in SAID]


def listener(frames=60, mishears=None):
    b, levels = Builder(), np.arange(len(LETTERS), dtype="f4") / 32
    if mishears:
        levels[[LETTERS.index(letter) for letter in mishears]] = levels[
            [LETTERS.index(letter) for letter in mishears[::-1]]
        ]
    samples = b.input((1, frames * FRAME if frames > 0 else -1), name="samples")
    framed = b.op("RESHAPE", samples, [1, -1, FRAME], out=b.tensor((1, frames, FRAME)))
    gaps = b.op(
        "SUB",
        b.op("MEAN", framed, [2], keep_dims=True, out=b.tensor((1, frames, 1))),
        levels,
        out=b.tensor((1, frames, len(LETTERS))),
    )
    return b.finish(b.op("NEG", b.op("ABS", gaps)))


def clip(text):
    frames = [number for letter in text.replace(" ", "|") for number in (LETTERS.index(letter),) * 2 + (0,)]
    soundfile.write(file := io.BytesIO(), np.repeat([1, *frames], FRAME) / 32, RATE, format="WAV")
    return {"bytes": file.getvalue(), "path": None}


@pytest.fixture
def run(bench):
    (vocabulary := bench.folder / "vocab.json").write_text(
        json.dumps({letter: at for at, letter in enumerate(LETTERS)})
    )

    def run(models, labels=LABELS, **keys):
        keys = {"task": "transcription", "tokenizer": vocabulary, "sample_rate": RATE, "label": "y"} | keys
        return bench.run(models, {"audio": list(map(clip, SAID)), "y": labels}, **keys)

    return run


@pytest.mark.parametrize("frames", [30, 600, -1], ids=["in windows", "padded", "of free length"])
def test_the_text_is_what_was_said_and_the_rates_are_jiwers(run, bench, frames):
    figures = run({"a": listener(frames)})["models"][0]["metrics"]
    assert bench.table()["text"] == SAID
    assert (figures["wer"], figures["cer"]) == pytest.approx((jiwer.wer(LABELS, SAID), jiwer.cer(LABELS, SAID)))
    assert figures["wer_low"] < figures["wer"] < figures["wer_high"]


def test_a_model_that_mishears_is_worse_in_a_comparison_and_in_a_diff(run, bench):
    models = {"a": listener(), "b": listener(mishears="EL"), "c": listener(600)}
    worse, same = run(models, require="wer_rise<=0.01")["comparisons"]
    rise = jiwer.wer(LABELS, bench.table()["text_b"]) - jiwer.wer(LABELS, SAID)
    assert (worse["verdict"], same["verdict"]) == ("worse", "identical")
    assert 0 < worse["metrics"]["wer_rise_low"] < worse["metrics"]["wer_rise"] == pytest.approx(rise)
    assert [check["met"] for check in bench.summary()["requirements"]] == [False, True]
    for name in "ab":
        run({name: models[name]}, out=bench.folder / name)
    [compared] = diff([str(bench.folder / name) for name in "ab"], str(bench.folder / "diff"), [], [], None).comparisons
    assert (compared.verdict, compared.metrics["wer_rise"]) == ("worse", pytest.approx(rise))


def test_without_labels_the_baselines_text_stands_in(run, bench):
    other, same = run({"a": listener(), "b": listener(mishears="EL"), "c": listener()}, label=None)["comparisons"]
    assert other["metrics"]["wer_agreement"] == pytest.approx(jiwer.wer(SAID, bench.table()["text_b"]))
    assert (other["verdict"], same["verdict"]) == ("different", "identical")


def test_labels_in_another_case_are_in_doubt_until_the_job_says_what_counts(run):
    labels = [f"{text.capitalize()}." for text in LABELS]
    assert "add --normalize-text" in run({"a": listener()}, labels)["doubts"]["a"]
    summary = run({"a": listener()}, labels, normalize_text=True)
    assert not summary["doubts"] and summary["models"][0]["metrics"]["wer"] == pytest.approx(jiwer.wer(LABELS, SAID))


def test_the_letters_may_be_a_labels_file_and_the_rate_may_lie_beside_the_vocabulary(run, bench):
    (bench.folder / "letters.txt").write_text("\n".join(LETTERS))
    run({"a": listener()}, tokenizer=None, labels_file=bench.folder / "letters.txt")
    assert bench.table()["text"] == SAID
    with pytest.raises(JobRefused, match="--sample-rate"):
        run({"a": listener()}, sample_rate=None)
    (bench.folder / "preprocessor_config.json").write_text(json.dumps({"sampling_rate": RATE}))
    run({"a": listener()}, sample_rate=None, tokenizer=bench.folder)
    assert bench.table()["text"] == SAID


def test_a_vocabulary_of_another_size_is_refused(run, bench):
    (bench.folder / "vocab.json").write_text('{"<pad>": 0, "A": 1}')
    with pytest.raises(JobRefused, match="scores 30 letters, and its vocabulary has 2"):
        run({"a": listener()})
