"""Which thread decodes a batch."""

import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from interpreter import save
from pipeline.data.arrow import images
from pipeline.execution import sizing
from tests.support.builder import Builder
from tests.support.evaluating import echo
from tests.support.feeding import echo_model, encode, tensor


@pytest.mark.parametrize(("cores", "function", "ahead"), [(2, None, True), (1, None, False), (2, "numpy:copy", False)])
def test_images_are_decoded_ahead_on_a_spare_core(tmp_path, monkeypatch, rng, cores, function, ahead):
    pixels, threads, decode = rng.integers(0, 256, (90, 2, 2, 3), np.uint8), [], images.decode
    cells = [b"damaged" if row in (70, 89) else encode(image) for row, image in enumerate(pixels)]
    pq.write_table(pa.table({"image": cells}), tmp_path / "data.parquet")
    monkeypatch.setattr(sizing, "usable_cores", lambda: cores)

    def watched(content, *details, **options):
        if content == cells[80]:
            threads.append(threading.current_thread())
        return decode(content, *details, **options)

    monkeypatch.setattr(images, "decode", watched)
    job = {"model": echo_model(tmp_path / "m.circle", x=tensor((1, 2, 2, 3))), "data": tmp_path / "data.parquet"}
    job |= {"out": tmp_path / "out", "workers": 0, "batch_size": 4, "shard_rows": 44, "max_errors": 2}
    pipeline.run(job | ({"preprocess": function} if function else {}))
    results, errors = (pq.read_table(tmp_path / "out" / folder) for folder in ("results", "errors"))
    assert results["output"].to_pylist() == np.delete(pixels, [70, 89], 0).tolist()
    assert errors["row"].to_pylist() == [70, 89]
    assert [thread is not threading.main_thread() for thread in threads] == [ahead]


def test_a_bad_row_leaves_its_neighbours_in_a_slice_of_nested_lists_as_they_are(tmp_path):
    values = np.arange(20 * 6, dtype=np.float32).reshape(20, 2, 3)
    nested = pa.FixedSizeListArray.from_arrays(pa.FixedSizeListArray.from_arrays(values.ravel(), 3), 2)
    data = pa.table({"x": nested, "y": pa.array(np.zeros((20, 6)).tolist(), mask=np.arange(20) == 12)})
    job = {"model": echo([2, 3]), "data": data, "label": "y", "task": "regression", "max_errors": 1, "shard_rows": 10}
    pipeline.run(job | {"out": tmp_path, "workers": 0, "backend": "numpy"})
    assert pq.read_table(tmp_path / "results")["output"].to_pylist() == np.delete(values, 12, 0).tolist()


@pytest.mark.parametrize("in_place", [True, False])
def test_no_result_comes_from_a_mapped_model_that_was_written_to(tmp_path, in_place):
    b, path = Builder(), tmp_path / "large.circle"
    weights = np.ones((4, 600_000), np.float32)
    save(b.finish(b.op("GATHER", weights, b.input((1,), "int32", name="x"), out=b.tensor((1, 600_000)))), path)
    changed = path.read_bytes().replace(np.float32(1).tobytes(), np.float32(2).tobytes())

    def change_the_model(output, _):
        if not in_place:
            path.unlink()
        with path.open("r+b" if in_place else "wb") as file:
            file.write(changed)
        return output.max()

    job = {"model": path, "data": pa.table({"x": [0, 1]}), "metric": change_the_model, "shard_rows": 1, "workers": 0}
    job |= {"out": tmp_path / "out", "outputs": "none", "backend": "numpy"}
    if in_place:
        with pytest.raises(pipeline.JobFailed, match="was written to while the job ran"):
            pipeline.run(job)
        assert not list(tmp_path.glob("out/results/*"))
    else:
        assert pipeline.run(job)["models"][0]["metrics"]["change_the_model"] == 1
