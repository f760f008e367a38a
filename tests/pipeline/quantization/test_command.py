"""`circleval quantize`: the search, its recipe, the proof, and what the flags cannot mean."""

import hashlib
import json
import tomllib

import numpy as np
import pytest

from interpreter import save
from pipeline.quantization.layers import Layer
from pipeline.quantization.precisions import FLOAT, W4A8, W8A8
from pipeline.quantization.search.path import Choice, steps_up
from pipeline.quantization.search.search import Search
from tests.support.builder import Builder
from tests.support.quantizing import normal, quantized, write_rows
from tests.support.running import call


@pytest.fixture
def quantize(tmp_path, capsys, monkeypatch):
    """On two equal layers side by side, of which `loud` matters twenty times as much as `quiet`."""
    b = Builder()
    x = b.input((1, 64))
    quiet = b.op("FULLY_CONNECTED", x, normal(64, 64) / 20, out=b.tensor((1, 64), name="quiet"))
    loud = b.op("FULLY_CONNECTED", x, normal(64, 64).T.copy(), out=b.tensor((1, 64), name="loud"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pipeline.quantization.run.TIMING_SECONDS", 0)
    save(b.finish(b.op("ADD", quiet, loud)), "float.tflite")
    write_rows("rows.parquet", [normal(80, 1, 64) * 8])

    def command(*flags, data=True, output="q.tflite"):
        rows = ["--data", "rows.parquet", "--workers", 0, "--backend", "numpy"] * data
        return call(capsys, "quantize", "float.tflite", "-o", output, *rows, *flags)

    return command


def recipe(folder):
    return tomllib.loads((folder / "q.tflite.recipe.toml").read_text())


def test_spare_bytes_go_to_the_layer_that_needs_them_and_the_recipe_rebuilds_the_model(quantize, tmp_path):
    status, out, _ = quantize("--scheme", "mixed", "--max-bytes", 9500, "--json")
    made, written = json.loads(out)["quantization"], (tmp_path / "q.tflite").read_bytes()
    assert status == 0 and len(written) <= 9500
    assert made["rows"] == {"calibration": 60, "search": 70, "proof": 10}
    layers = recipe(tmp_path)["layers"]
    assert recipe(tmp_path)["version"] == 1 and (layers["quiet"], layers["loud"][:2]) == ("w4a8", "w8")
    page = (tmp_path / "q.tflite.proof/report.html").read_text()
    assert "Size against quality" in page and "<b>w4a8</b>" in page
    assert quantize("--recipe", "q.tflite.recipe.toml")[0] == 0
    assert (tmp_path / "q.tflite").read_bytes() == written


def test_the_smallest_model_that_meets_a_requirement(quantize, tmp_path):
    status, out, _ = quantize("--scheme", "mixed", "--require", "sqnr_db>=28")
    assert status == 0 and "Met: sqnr_db>=28" in out
    assert recipe(tmp_path)["layers"]["quiet"] == "w4a8" != recipe(tmp_path)["layers"]["loud"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--scheme", "mixed", "--max-bytes", 1000], "no model fits --max-bytes 1,000: the closest has"),
        (["--scheme", "mixed", "--max-bytes", 9500, "--require", "sqnr_db>=70"], "meets sqnr_db>=70 on the search's"),
        (["--scheme", "w8a8", "--max-bytes", 1000], "--scheme mixed may find a smaller one"),
        (["--scheme", "w4a8", "--require", "sqnr_db>=70"], "requirement not met: sqnr_db>=70"),
    ],
)
def test_a_goal_out_of_reach_gives_status_3(quantize, flags, said):
    status, _, err = quantize(*flags)
    assert status == 3 and said in err


def test_an_edited_recipe_overrides_the_scheme(quantize, tmp_path):
    (tmp_path / "mine.toml").write_text('[layers]\nloud = "fp16"')
    made = json.loads(quantize("--scheme", "w4", "--recipe", "mine.toml", "--json", data=False)[1])["quantization"]
    assert {layer["name"]: layer["precision"] for layer in made["layers"]} == {"quiet": "w4", "loud": "fp16"}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("version = 2", "the recipe is of version 2"),
        ("layers = 3", "is wrong at layers"),
        ("[layers", "cannot read the recipe"),
        ('[layers]\nlout = "w8"', "the nearest is 'loud'"),
        ('[layers]\nloud = "w3"', "choose from w4a8"),
        ('[layers]\nloud = "w8"', "the recipe lacks the layer 'quiet'"),
    ],
)
def test_a_bad_recipe_is_refused(quantize, tmp_path, text, said):
    (tmp_path / "mine.toml").write_text(text)
    status, _, err = quantize("--recipe", "mine.toml", data=False)
    assert status == 2 and said in err


@pytest.mark.parametrize(
    ("flags", "keys", "said"),
    [
        ([], {}, "give --scheme"),
        (["--scheme", "w3"], {}, "--scheme should be 'w8a8'"),
        (["--scheme", "mixed"], {}, "needs a goal"),
        (["--scheme", "w8a8"], {"data": False}, "w8a8 needs rows to calibrate"),
        (["--scheme", "w8", "--require", "sqnr_db>1"], {"data": False}, "--require needs rows"),
        (["--scheme", "w8", "--require", "top1_drop<0.1"], {}, "needs labels"),
        (["--scheme", "w8", "--require", "sqnr_db>1", "--calibration-rows", 80], {}, "rows that do not calibrate"),
        (["--scheme", "w8", "--integer-io"], {}, "needs integer activations"),
        (["--scheme", "w8a8", "--target", "one"], {}, "give -o a .circle file"),
        (["--scheme", "w4a8", "--target", "one"], {"output": "q.circle"}, "ONE has no scheme w4a8"),
        (["--scheme", "w8"], {"output": "q.onnx"}, "must name a .tflite or .circle"),
        (["--scheme", "w8"], {"output": "float.tflite"}, "names the float model itself"),
    ],
)
def test_a_request_that_cannot_be_met_writes_nothing(quantize, tmp_path, flags, keys, said):
    status, _, err = quantize(*flags, **keys)
    assert status == 2 and said in err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["float.tflite", "rows.parquet"]


def test_a_proof_replaces_a_proof_but_no_other_results(quantize, capsys):
    assert [quantize("--scheme", scheme, "--out", "proof")[0] for scheme in ("w8", "w4")] == [0, 0]
    call(capsys, "run", "float.tflite", "--data", "rows.parquet", "--out", "run", "--workers", 0, "--backend", "numpy")
    status, _, err = quantize("--scheme", "w8", "--out", "run")
    assert status == 2 and "holds the results of another job" in err


def proved(folder):
    """The digest of the model that a proof speaks of, and whether that met its gates."""
    summary = json.loads((folder / "summary.json").read_text())
    assert summary["job"]["models"][1]["path"] == summary["quantization"]["output"]
    return summary["models"][1]["sha256"], all(check["met"] for check in summary["requirements"])


def digest(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


def test_a_missed_gate_keeps_the_good_file_and_its_proof(quantize, tmp_path, capsys):
    file, proof = tmp_path / "q.tflite", tmp_path / "q.tflite.proof"
    assert quantize("--scheme", "w8", "--require", "sqnr_db>=35")[0] == 0
    good = digest(file)
    status, out, _ = quantize("--scheme", "w4", "--require", "sqnr_db>=35")
    assert status == 3 and "q.tflite stays as it was" in out
    assert (digest(file), proved(proof)) == (good, (good, True))
    assert proved(proof / "attempt") == (digest(proof / "attempt/q.tflite"), False)

    assert quantize("--scheme", "fp16", "--require", "sqnr_db>=35")[0] == 0
    assert proved(proof) == (digest(file), True) and digest(file) != good
    assert not (proof / "attempt").exists()
    assert call(capsys, "report", proof)[0] == 0


def test_a_proof_goes_with_the_file_that_it_speaks_of(quantize, tmp_path):
    assert quantize("--scheme", "w8")[0] == 0
    status, out, _ = quantize("--scheme", "w4", data=False)
    assert status == 0 and "Unproven" in out
    assert not (tmp_path / "q.tflite.proof").exists()


def test_gates_on_size_need_no_data_and_steer_the_search(quantize, tmp_path):
    assert quantize("--scheme", "w4", "--require", "bytes<=9500", data=False)[0] == 0
    small = digest(tmp_path / "q.tflite")
    status, _, err = quantize("--scheme", "fp16", "--require", "bytes<=9500", data=False)
    assert status == 3 and "not met: bytes<=9500: it is 1" in err and digest(tmp_path / "q.tflite") == small
    status, out, _ = quantize("--scheme", "mixed", "--require", "bytes<=9500")
    assert status == 0 and "Met: bytes<=9500" in out
    assert recipe(tmp_path)["layers"]["loud"].startswith("w8")


def test_a_deep_models_search_takes_no_more_trials_than_a_shallow_ones(tmp_path, monkeypatch):
    b = Builder()
    x = b.input((1, 8))
    for depth in range(50):
        x = b.op("FULLY_CONNECTED", x, np.linalg.qr(np.random.default_rng(depth).normal(size=(8, 8)))[0].astype("f4"))
    trials = []
    monkeypatch.setattr(Search, "_noises", lambda _, cases: trials.extend(cases) or iter([1e-3] * len(cases)))
    _, summary = quantized(b.finish(x), [normal(40, 1, 8)], tmp_path, "mixed", max_bytes=10**6)
    assert len(trials) == 48
    assert all(layer["noise"]["w4a8"] > 0 for layer in summary["quantization"]["layers"])


def test_the_path_skips_a_precision_that_is_a_poor_bargain():
    a, b = Layer("a", []), Layer("b", [])
    choices = {
        a: [Choice(W4A8, 10, 8), Choice(W8A8, 20, 1), Choice(FLOAT, 80, 0)],
        b: [Choice(W4A8, 10, 9), Choice(W8A8, 20, 8.9), Choice(FLOAT, 80, 0)],
    }
    assert [(step.layer, step.choice.precision) for step in steps_up(choices)] == [(a, W8A8), (b, FLOAT), (a, FLOAT)]


def test_integer_ends_mean_integers_throughout(quantize, tmp_path):
    status, out, _ = quantize("--scheme", "mixed", "--max-bytes", 10**6, "--integer-io", "--json")
    assert status == 0 and json.loads(out)["comparisons"][0]["metrics"]["sqnr_db"] > 35
    assert "float" not in recipe(tmp_path)["layers"].values() and recipe(tmp_path)["integer_io"]
