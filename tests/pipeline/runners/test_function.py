import subprocess
import sys
import threading

import numpy as np
import pytest

import pipeline
from interpreter import TensorSpec
from pipeline import JobRefused
from pipeline.job.model_options import ModelSpec
from pipeline.runners.model import SuggestedInputs
from pipeline.runners.reading import read_model
from tests.support.builder import Builder
from tests.support.language import TinyModel, as_text, word_tokenizer
from tests.support.running import ROOT

WEIGHTS = np.random.default_rng(0).normal(size=(5, 3, 4, 6)).astype(np.float32)
PICTURES = np.random.default_rng(1).normal(size=(30, 4, 6, 3)).astype(np.float32)


def channels_first(x):
    return np.einsum("nchw,kchw->nk", x, WEIGHTS)


def channels_last(x):
    return {"logits": np.einsum("nhwc,kchw->nk", x, WEIGHTS), "cache": object()}


def conversion(channels=(0, 1, 2)):
    b = Builder()
    weights = WEIGHTS[:, channels].transpose(0, 2, 3, 1).reshape(5, -1)
    return b.finish(b.op("FULLY_CONNECTED", b.input((1, 4, 6, 3), name="x"), weights, None, out=b.tensor((1, 5))))


def alone(bench, function, columns, **keys):
    job = bench.job({}, columns, **keys) | {"models": [function]}
    del job["backend"]
    return pipeline.run(job)


@pytest.mark.parametrize("function", [channels_first, channels_last])
@pytest.mark.parametrize(("channels", "verdict"), [((0, 1, 2), "equivalent"), ((2, 1, 0), "broken")])
def test_it_is_the_baseline_of_its_conversion_in_either_layout(bench, function, channels, verdict):
    job = bench.job({"converted": conversion(channels)}, {"x": PICTURES})
    job["models"].insert(0, function)
    [comparison] = pipeline.compare(job)["comparisons"]
    assert (comparison["baseline"], comparison["verdict"]) == (function.__name__, verdict)


def test_it_has_its_own_preprocessing(bench):
    job = bench.job({"converted": conversion()}, {"x": PICTURES})
    job["models"].insert(0, {"path": lambda x: channels_first(4 * x[:, ::-1]), "std": 4, "channel_order": "bgr"})
    assert pipeline.compare(job)["comparisons"][0]["verdict"] == "equivalent"


def test_alone_it_takes_its_shape_from_the_data(bench):
    labels = channels_last(PICTURES)["logits"].argmax(axis=1)
    summary = alone(bench, channels_first, {"x": PICTURES, "y": labels}, label="y")
    assert summary["models"][0]["metrics"]["top1"] == 1


def test_pictures_from_files_reach_it(tmp_path):
    keys = {"data": ROOT / "jobs/digits/digits_test.parquet", "limit": 5, "workers": 0, "out": tmp_path}
    shapes = []
    pipeline.run(keys | {"model": lambda x: shapes.append(x.shape) or x.mean(axis=(1, 2)), "resize": "6x4"})
    assert shapes[-1] == (1, 6, 4, 1)


def test_sizes_may_differ_from_row_to_row(bench):
    alone(bench, lambda x: (x[:, ::-1], x.sum(axis=1)), {"x": [[1.0, 2.0], [3.0], [4.0, 5.0, 6.0]]})
    results = bench.table()
    assert (results["output_output_0"], results["output_output_1"]) == ([[2, 1], [3], [6, 5, 4]], [3, 3, 15])


def test_tokens_go_to_the_parameters_that_are_named_for_them(bench):
    model = TinyModel()

    def original(attention_mask, input_ids):
        assert attention_mask.max() == 1
        return np.float32([[model.logits(input_ids[0, : at + 1]) for at in range(16)]])

    texts = [as_text(model.document(16, np.random.default_rng(seed))) for seed in range(4)]
    tokenizer = word_tokenizer(str(bench.folder / "words.json"))
    job = bench.job({"converted": model.plain(mask=True)}, {"text": texts}, tokenizer=tokenizer, task="raw")
    job["models"].insert(0, original)
    assert pipeline.compare(job)["comparisons"][0]["verdict"] == "equivalent"


def test_it_can_neither_change_the_data_nor_its_earlier_answers(bench):
    buffer = np.zeros((1, 2), np.float32)

    def careless(x):
        x += 1
        buffer[:] = x
        return buffer

    alone(bench, careless, {"x": np.float32([[1, 2], [3, 4]])})
    assert bench.table()["output"] == [[2, 3], [4, 5]]


def test_an_exception_costs_one_row(bench):
    def picky(x):
        if x.max() > 5:
            raise KeyError("too much")
        return x

    alone(bench, picky, {"x": np.float32([[1, 2], [3, 9]])}, max_errors=1)
    assert "KeyError: 'too much'" in bench.table("errors")["reason"][0]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x @ np.ones((7, 2)), r"fails on float32 \[1, 4, 6, 3\] with ValueError.*float32 \[1, 3, 4, 6\]"),
        (lambda x: None, "it returns NoneType; return an array"),
    ],
)
def test_one_that_cannot_be_called_is_refused(bench, function, message):
    with pytest.raises(JobRefused, match=message):
        alone(bench, function, {"x": PICTURES})


def test_a_resume_notices_another_function(bench):
    def scaling(factor):
        return lambda x: factor * x

    assert alone(bench, scaling(2), {"x": PICTURES})["execution"]["resumed_rows"] == 0
    assert alone(bench, scaling(2), {"x": PICTURES}, overwrite=False)["execution"]["resumed_rows"] == 30
    with pytest.raises(JobRefused, match="cannot resume"):
        alone(bench, scaling(3), {"x": PICTURES}, overwrite=False)


def test_one_that_cannot_be_pickled_runs_in_this_process(bench):
    lock = threading.Lock()
    assert alone(bench, lambda x: lock and x, {"x": PICTURES})["rows"]["ok"] == 30


def test_it_takes_the_users_modules_along_to_a_worker(tmp_path, monkeypatch):
    (tmp_path / "layers_of_mine.py").write_text("def twice(x):\n    return 2 * x\n")
    (tmp_path / "net_of_mine.py").write_text("import layers_of_mine\ndef net(x):\n    return layers_of_mine.twice(x)\n")
    monkeypatch.syspath_prepend(tmp_path)
    from net_of_mine import net

    port = TensorSpec("x", (1, 2), (1, 2), np.dtype("f4"), None)
    model = read_model(ModelSpec(path=net), lambda: SuggestedInputs([port], "the test"))
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(21))"
    assert subprocess.check_output([sys.executable, "-P", "-c", program], input=model.file.content) == b"42\n"
