"""Data from Python in all its forms, and `Predictor`."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import pipeline
from interpreter import save
from pipeline import JobFailed, JobRefused, Predictor
from tests.support.builder import Builder
from tests.support.quantizing import normal

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(0, 256, (5, 12, 10, 3), np.uint8)
PICTURES = [Image.fromarray(pixels) for pixels in PIXELS]
KEYS = {"resize": "model", "std": 255, "top_k": 2, "backend": "numpy"}
COLUMNS = ["row", "output", "prediction", "top"]


@pytest.fixture
def model(tmp_path):
    b = Builder()
    scores = b.op("FULLY_CONNECTED", b.input((1, 8, 8, 3)), normal(4, 192), out=b.tensor((1, 4)))
    save(b.finish(b.op("SOFTMAX", scores, beta=1.0)), tmp_path / "net.tflite")
    return tmp_path / "net.tflite"


@pytest.fixture
def paths(tmp_path):
    (tmp_path / "photos").mkdir()
    for at, picture in enumerate(PICTURES):
        picture.save(tmp_path / f"photos/{at}.png")
    return sorted((tmp_path / "photos").iterdir())


@pytest.fixture
def results(model, tmp_path):
    def run(data, **keys):
        job = {"model": model, "data": data, "out": tmp_path / "out", "overwrite": True, "workers": 0}
        pipeline.run(job | KEYS | keys)
        return pq.read_table(tmp_path / "out/results")

    return run


FORMS = {
    "an array": lambda paths: PIXELS,
    "a list of arrays": lambda paths: list(PIXELS),
    "pictures": lambda paths: PICTURES,
    "opened files": lambda paths: list(map(Image.open, paths)),
    "paths": lambda paths: paths,
    "paths as text": lambda paths: list(map(str, paths)),
    "a dictionary": lambda paths: {"photo": PIXELS, "id": list("abcde")},
    "records": lambda paths: [{"photo": picture, "id": at} for at, picture in enumerate(PICTURES)],
    "a frame of pictures": lambda paths: pd.DataFrame({"photo": PICTURES, "id": list("abcde")}),
    "a frame of arrays": lambda paths: pd.DataFrame({"photo": list(PIXELS), "id": range(5)}),
    "a frame of paths": lambda paths: pd.DataFrame({"file": list(map(str, paths))}),
    "a table": lambda paths: pa.table({"photo": [path.read_bytes() for path in paths]}),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_gives_the_predictions_of_the_files_in_a_job_and_in_a_predictor(form, model, paths, results):
    expected = results(paths[0].parent).select(COLUMNS)
    assert results(form(paths)).select(COLUMNS).to_pylist() == expected.to_pylist()
    assert Predictor(model, **KEYS)(form(paths)).select(COLUMNS).to_pylist() == expected.to_pylist()


def test_paths_and_kept_columns_come_along(model, paths, results):
    assert results(paths)["path"].to_pylist() == list(map(str, paths))
    assert Predictor(model, keep="id", **KEYS)({"photo": PIXELS, "id": list("abcde")})["id"].to_pylist() == list(
        "abcde"
    )


def test_one_predictor_takes_rows_of_any_size_and_form_and_loads_its_model_once(model, paths, monkeypatch):
    predictor = pickle.loads(pickle.dumps(Predictor(model, **KEYS)))
    expected = predictor(PICTURES)["output"].to_pylist()
    monkeypatch.setattr("pipeline.runners.model.Model.open", None)
    ragged = [PIXELS[3], np.zeros((20, 30, 3), np.uint8)]
    for rows, wanted in ((paths[2], 2), (PICTURES[1], 1), (ragged, 3), (PIXELS[4:], 4)):
        assert predictor(rows)["output"][0].as_py() == pytest.approx(expected[wanted], abs=1e-6)
    assert predictor([]).schema.names == predictor(PIXELS[4:]).schema.names


def test_a_bad_row_fails_a_call_unless_some_are_allowed(model, paths):
    rows = [paths[0], paths[0].with_name("gone.png"), paths[1]]
    with pytest.raises(JobFailed, match=r"row 1: .*gone\.png"):
        Predictor(model, **KEYS)(rows)
    assert Predictor(model, max_errors=1, **KEYS)(rows)["row"].to_pylist() == [0, 2]


@pytest.mark.parametrize(
    ("data", "said"),
    [({"a": PIXELS, "b": [1]}, "expected length"), ({"a": 3}, "a single int"), ([], "empty"), (3, "not int")],
)
def test_what_is_no_data_is_refused(results, data, said):
    with pytest.raises(JobRefused, match=said):
        results(data)


def test_a_predictor_refuses_at_once_what_it_cannot_use(model):
    with pytest.raises(JobRefused, match="no key out"):
        Predictor(model, out="x")
    with pytest.raises(JobRefused, match="cannot use the model"):
        Predictor(model.with_name("gone.tflite"))
