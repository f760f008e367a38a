"""Published models on labelled data, through the whole pipeline."""

import io

import numpy as np
import pyarrow.parquet as pq
import pytest
from ai_edge_litert.interpreter import OpResolverType
from PIL import Image

import pipeline
from tests.support.gpu import needs_gpu
from tests.support.oracle import litert_rows
from tests.support.shared import SHARED, needs_shared

pytestmark = needs_shared
CIFAR, KEYWORDS = (SHARED / "datasets" / f"{name}.parquet" for name in ("cifar10_test_2000", "kws_mfcc_int8_1000"))
GPU = pytest.param("cuda", 1000, marks=needs_gpu)


def evaluate(model, data, out, **keys):
    job = {"model": SHARED / "models" / f"{model}.tflite", "data": data, "label": "label", "workers": 0, "out": out}
    return pipeline.run(job | keys)


@pytest.fixture(scope="module")
def litert_codes():
    images = pq.read_table(CIFAR)["image"].to_pylist()
    pixels = np.stack([np.asarray(Image.open(io.BytesIO(image["bytes"]))) for image in images])
    codes = (pixels[:, None].astype(np.int16) - 128).astype(np.int8)
    return np.concatenate(litert_rows(SHARED / "models" / "resnet8_int8.tflite", [codes], OpResolverType.AUTO)[0])


@pytest.mark.parametrize(("backend", "batch_size"), [("numpy", 256), ("native", 37), GPU])
def test_resnet8_int8_gives_the_codes_of_litert_on_every_row(backend, batch_size, litert_codes, tmp_path):
    summary = evaluate("resnet8_int8", CIFAR, tmp_path, backend=backend, batch_size=batch_size, raw=True)
    assert summary["models"][0]["metrics"]["top1"] == np.mean(
        litert_codes.argmax(axis=1) == pq.read_table(CIFAR)["label"]
    )
    assert pq.read_table(tmp_path / "results").sort_by("row")["output"].to_pylist() == litert_codes.tolist()


@pytest.mark.parametrize(
    ("model", "data", "top1"), [("kws_int8", KEYWORDS, 0.901), ("resnet8_f32", CIFAR, 1727 / 2000)]
)
def test_the_published_accuracy(model, data, top1, tmp_path):
    assert evaluate(model, data, tmp_path, target="litert-reference")["models"][0]["metrics"]["top1"] == top1
