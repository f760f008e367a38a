"""One sound, however it is stored, reaches a model as one signal."""

import io
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import pipeline
from interpreter import save
from pipeline import JobFailed, JobRefused
from pipeline.data.arrow import audio
from tests.support.builder import Builder
from tests.support.evaluating import Bench, echo
from tests.support.metadata import tensor, with_metadata

RATE, SAMPLES = 8000, 4000


def sound(rate, seconds=SAMPLES / RATE):
    times = np.arange(round(rate * seconds)) / rate
    return np.sin(np.pi * times / seconds) ** 2 * (
        0.4 * np.sin(2 * np.pi * 440 * times) + 0.2 * np.sin(2 * np.pi * 1234 * times)
    )


def encoded(signal, rate=RATE, format="WAV", subtype="FLOAT"):
    soundfile.write(sink := io.BytesIO(), signal, rate, subtype, format=format)
    return sink.getvalue()


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def heard(bench, cells, size=SAMPLES, dtype="float32", **keys):
    bench.run({"m": echo((size,), dtype)}, {"sound": cells}, **{"sample_rate": RATE} | keys)
    return [np.array(row) for row in bench.table()["output"]]


@pytest.mark.parametrize(
    ("format", "subtype", "rate", "channels", "tolerance"),
    [
        ("WAV", "FLOAT", RATE, 1, 1e-7),
        ("WAV", "DOUBLE", 11_025, 2, 1e-4),
        ("WAV", "PCM_U8", RATE, 1, 1 / 127),
        ("WAV", "PCM_16", 44_100, 2, 1e-4),
        ("WAVEX", "PCM_24", 96_000, 6, 1e-4),
        ("RF64", "PCM_32", 4000, 1, 1e-4),
        ("WAV", "ULAW", RATE, 1, 0.02),
        ("AIFF", "PCM_16", 22_050, 1, 1e-4),
        ("FLAC", "PCM_24", 48_000, 2, 1e-4),
        ("OGG", "VORBIS", 16_000, 1, 0.03),
        ("OGG", "OPUS", 48_000, 1, 0.03),
        ("MP3", "MPEG_LAYER_III", 44_100, 2, 0.03),
    ],
)
def test_any_depth_rate_and_channels(bench, format, subtype, rate, channels, tolerance):
    gains = np.linspace(0.5, 1.5, channels) if channels > 1 else [1]
    [found] = heard(bench, [encoded(np.outer(sound(rate), gains), rate, format, subtype)])
    assert found.ravel() == pytest.approx(sound(RATE), abs=tolerance)


@pytest.mark.parametrize("format", ["MP3", "OGG", "FLAC"])
def test_decoding_in_blocks_leaves_no_seams(format, monkeypatch):
    monkeypatch.setattr(audio, "_BLOCK_FRAMES", 1000)
    content = encoded(sound(32_000), 32_000, format, None)
    assert audio.decode(content, 32_000, 1 << 30) == pytest.approx(soundfile.read(io.BytesIO(content))[0], abs=1e-6)


def test_folders_paths_and_structs(bench):
    signals = {"no/a.WAV": sound(RATE), "yes/b.flac": -sound(RATE)}
    for name, signal in signals.items():
        (bench.folder / "d" / name).parent.mkdir(parents=True)
        (bench.folder / "d" / name).write_bytes(encoded(signal, RATE, name[name.index(".") + 1 :].upper(), "PCM_24"))
    (bench.folder / "d/yes/c.m4a").write_bytes(b"other")
    paths = [f"d\\{name}" for name in signals]
    structs = [
        {"bytes": None, "path": paths[0]},
        {"bytes": (bench.folder / "d/yes/b.flac").read_bytes(), "path": "gone"},
    ]
    for cells, keys in ((paths, {}), (structs, {}), (paths, {"data": bench.folder / "d", "keep": "label"})):
        assert np.squeeze(heard(bench, cells, **keys)) == pytest.approx(np.array([*signals.values()]), abs=1e-6)
    assert (bench.table()["label"], bench.table()["path"]) == (["no", "yes"], list(signals))
    assert "c.m4a" in bench.summary()["warnings"][0]


@pytest.mark.parametrize("form", ["bytes", "paths", "folder"])
def test_the_rate_is_never_guessed(bench, form):
    (bench.folder / "d").mkdir()
    (bench.folder / "d/a.wav").write_bytes(content := encoded(sound(RATE)))
    keys = {"data": bench.folder / "d"} if form == "folder" else {}
    with pytest.raises(JobRefused, match="give --sample-rate"):
        heard(bench, [content if form == "bytes" else "d/a.wav"], sample_rate=None, **keys)


def test_the_rate_of_the_metadata_unless_the_job_gives_one(bench):
    model = with_metadata(echo((-1,)), inputs=[tensor("wave", content="audio", sample_rate=4000)])
    for given, samples in ((None, 2000), (16_000, 8000)):
        bench.run({"m": model}, {"sound": [encoded(sound(RATE))]}, sample_rate=given)
        assert len(bench.table()["output"][0]) == samples


def test_plain_integers_get_pcm(bench):
    pcm = np.array([-32768, -1, 0, 1, 32767], np.int16)
    assert heard(bench, [encoded(pcm, subtype="PCM_16")], 5, "int16")[0].ravel().tolist() == pcm.tolist()


@pytest.mark.parametrize(
    ("samples", "hop", "windows"),
    [
        (2, 2, [[1, 2, 0, 0]]),
        (6, 2, [[1, 2, 3, 4], [3, 4, 5, 6]]),
        (5, 4, [[1, 2, 3, 4], [5, 0, 0, 0]]),
        (6, 6, [[1, 2, 3, 4]]),
    ],
)
def test_windows_cover_the_clip_and_are_pooled(bench, samples, hop, windows):
    clip, windows = [encoded(np.arange(1, samples + 1) / 8)], np.array(windows) / 8
    assert heard(bench, clip, 4, hop=hop)[0].tolist() == windows.tolist()
    for how, wanted in (("last", windows[-1]), ("mean", windows.mean(axis=0)), ("max", windows.max(axis=0))):
        assert heard(bench, clip, 4, hop=hop, reduce=how)[0].tolist() == wanted.tolist()


def test_a_function_gets_samples_only_if_the_job_gives_a_rate(bench):
    (bench.folder / "d").mkdir()
    (bench.folder / "d/a.wav").write_bytes(content := encoded(sound(RATE)))
    keys = {"data": bench.folder / "d", "preprocess": lambda given: [len(given)]}
    assert heard(bench, [0], 1, **keys | {"sample_rate": 4000})[0] == 2000
    assert heard(bench, [0], 1, **keys | {"sample_rate": None, "input": {"x": "input"}})[0] == len(content)
    with pytest.raises(JobRefused, match="with --sample-rate it gets the samples"):
        heard(bench, [content], 1, sample_rate=None, preprocess=lambda signal: signal.max())


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"RIFF\0\0\0\0WAVEjunk", "cannot decode the audio"),
        (encoded(np.zeros(0)), "it has no samples"),
        (encoded(np.array([0, np.nan])), "NaN or infinite"),
        (encoded(sound(RATE), format="FLAC", subtype="PCM_16")[:-900], "cannot decode the audio"),
        (encoded(np.zeros(50_000), rate=1), "raise --max-tensor-bytes"),
        (None, "is null"),
        (encoded(sound(RATE), subtype="PCM_16")[:-900], "it is cut short"),
        (encoded(sound(RATE) * 30_000), "divide 16-bit values by 32,768"),
    ],
    ids=["damaged", "empty", "not finite", "cut short", "huge", "null", "shorter than its header", "not scaled"],
)
def test_a_bad_clip_costs_its_row(bench, content, reason):
    with pytest.raises(JobFailed, match=f"row 1 .*{reason}"):
        heard(bench, [encoded(sound(RATE)), content], max_tensor_bytes=1 << 22)


def test_floats_beyond_full_scale_are_not_clipped(bench):
    loud = 1.5 * sound(RATE) / np.abs(sound(RATE)).max()
    assert np.squeeze(heard(bench, [encoded(loud)])) == pytest.approx(loud, abs=1e-6)


def test_damaged_files_decode_or_say_so(rng):
    for format in ("WAV", "FLAC", "OGG", "AIFF"):
        whole, outcomes = np.frombuffer(encoded(sound(RATE), format=format, subtype=None), np.uint8), set()
        for _ in range(60):
            damaged = whole[: rng.integers(40, 2 * len(whole))].copy()
            damaged[rng.integers(60, size=rng.integers(3)) % len(damaged)] = rng.integers(256)
            try:
                outcomes.add(bool(np.abs(audio.decode(damaged.tobytes(), RATE, 1 << 22)).max() <= 1))
            except ValueError:
                outcomes.add("refused")
        assert outcomes == {True, "refused"}


def test_overlapping_windows_of_a_long_clip_are_never_all_held(tmp_path):
    b = Builder()
    save(b.finish(b.op("MEAN", b.input((1, 4000)), [1], out=b.tensor((1,)))), tmp_path / "m.circle")
    pq.write_table(pa.table({"sound": [encoded(np.full(2_000_000, 0.25), subtype="PCM_16")]}), tmp_path / "d.parquet")
    tracemalloc.start()
    job = {"model": tmp_path / "m.circle", "data": tmp_path / "d.parquet", "out": tmp_path / "out", "workers": 0}
    pipeline.run(job | {"sample_rate": RATE, "hop": 40, "backend": "numpy"})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert pq.read_table(tmp_path / "out/results")["output"][0].as_py() == [0.25] * 49_901
    assert peak < 49_901 * 4000 * 4 / 4
