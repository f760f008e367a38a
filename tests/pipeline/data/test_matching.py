import h5py
import numpy as np
import pyarrow as pa
import pytest

from pipeline import JobRefused
from pipeline.results.columns import ResultColumns
from tests.support.feeding import encode, feed, lists, tensor

A, B = np.arange(6.0).reshape(2, 3), -np.arange(6.0).reshape(2, 3)
VECTOR = tensor((1, 3))


def columns(fed):
    return [{entry["input"]: entry["column"] for entry in entries} for entries in fed.described]


def test_columns_bind_by_name_before_shape(model):
    inputs = {"serving_default_b:0": VECTOR, "a": VECTOR}
    fed = feed(model(**inputs), pa.table({"a": lists(A), "b": lists(B)}))
    assert np.array_equal(fed.models[0]["serving_default_b:0"], B)
    assert np.array_equal(fed.models[0]["a"], A)


def test_each_input_takes_the_only_column_that_fits(model):
    table = pa.table({"id": ["p", "q"], "short": lists(A), "long": lists(np.zeros((2, 4))), "n": [7, 8]})
    fed = feed(model(x=tensor((1, 4)), y=VECTOR, z=tensor((), "int32")), table)
    assert columns(fed) == [{"x": "long", "y": "short", "z": "n"}]
    assert fed.models[0]["z"] == [7, 8]


def test_two_columns_that_fit_are_refused_beside_the_inputs(model):
    path, table = model(x=VECTOR), pa.table({"a": lists(A), "b": lists(B)})
    with pytest.raises(JobRefused, match="column 'a' and column 'b' fit it; say which with --input x=COLUMN") as error:
        feed(path, table)
    assert "a: float64[?]    x: float32[1, 3]" in str(error.value)
    assert np.array_equal(feed(path, table, input={"x": "b"}).x, B)
    assert np.array_equal(feed(path, table, input={"0": "b"}).x, B)
    assert np.array_equal(feed(path, table, label="a").x, B)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"input": {"z": "a"}}, "--input names 'z', but the inputs are 'x', 'y'"),
        ({"input": {"x": "c"}}, "the column 'c', which the data lacks"),
        ({"input": {"x": "id"}}, "column 'id' is string, which cannot feed it"),
        ({"keep": "c"}, "--keep: the data has no column 'c'; it has 'a', 'id'"),
        ({"label": "ID"}, r"--label: the data has no column 'ID' \(the nearest is 'id'\)"),
        ({}, "column 'a' fits it, and another input too"),
    ],
)
def test_mistakes_are_refused(model, keys, message):
    with pytest.raises(JobRefused, match=message):
        feed(model(x=VECTOR, y=VECTOR), pa.table({"a": lists(A), "id": ["p", "q"]}), **keys)


def test_scalar_columns_form_one_input(model):
    table = pa.table({"id": [1, 2], "f0": A[:, 0], "f1": A[:, 1], "f2": A[:, 2], "y": [0, 1]})
    path = model(x=VECTOR)
    assert np.array_equal(feed(path, table, label="y").x, A)
    assert np.array_equal(feed(path, table, input={"x": "f*"}).x, A)
    assert np.array_equal(feed(path, table, input={"x": "f2, f1,f0"}).x, A[:, ::-1])
    with pytest.raises(JobRefused, match="'f0' to 'y' has 4 values"):
        feed(path, table)


def test_an_id_does_not_make_up_for_a_missing_feature(model):
    with pytest.raises(JobRefused, match="has 2 values"):
        feed(model(x=VECTOR), pa.table({"id": [1, 2], "f0": A[:, 0], "f1": A[:, 1]}))


@pytest.mark.parametrize(
    ("shape", "message"), [((3, 4, 5), "add --layout chw"), ((5, 4, 3), "would scramble"), ((20, 3), "would scramble")]
)
def test_the_right_size_in_another_order_is_refused(model, shape, message):
    with pytest.raises(JobRefused, match=message):
        feed(model(x=tensor((1, 4, 5, 3))), pa.table({"v": np.zeros((2, *shape)).tolist()}))


def test_images_are_preferred_to_their_paths(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.png").write_bytes(image := encode(np.zeros((2, 2), np.uint8)))
    fed = feed(model(x=tensor((1, 2, 2, 1))), pa.table({"id": ["a.png"], "image": [image]}))
    assert columns(fed) == [{"x": "image"}]


def test_a_choice_for_one_model_holds_for_its_counterparts(model):
    table = pa.table({"a": lists(A), "b": lists(B), "c": lists(np.zeros((2, 4))), "d": lists(np.zeros((2, 4)))})
    first, renamed = model(x=VECTOR, y=tensor((1, 4))), model(p=VECTOR, q=tensor((1, 4)))
    reordered = model(y=tensor((1, 4)), x=VECTOR)
    fed = feed([first, renamed, reordered], table, input={"x": "b", "y": "d"})
    assert columns(fed) == [{"x": "b", "y": "d"}, {"p": "b", "q": "d"}, {"y": "d", "x": "b"}]


def test_one_models_own_mapping_stays_its_own(model):
    twin = {"path": model(b=VECTOR, a=VECTOR), "input": {"b": "a", "a": "b"}}
    table, baseline = pa.table({"a": lists(A), "b": lists(B)}), model(a=VECTOR, b=VECTOR)
    assert columns(feed([baseline, twin], table)) == [{"a": "a", "b": "b"}, {"b": "a", "a": "b"}]
    assert columns(feed([twin, baseline], table)) == [{"b": "a", "a": "b"}, {"a": "a", "b": "b"}]
    with pytest.raises(JobRefused, match=r"input 'a' of m1: .* say which"):
        feed([baseline, twin | {"input": {"b": "p", "a": "q"}}], table.rename_columns(["p", "q"]))


def test_a_mapping_is_borrowed_only_for_want_of_a_namesake_and_with_a_note(model):
    models = [model(x=VECTOR), {"path": model(x=VECTOR), "input": {"x": "b"}}]
    assert columns(feed(models, pa.table({"x": lists(A), "b": lists(B)}))) == [{"x": "x"}, {"x": "b"}]
    [note] = feed(models, pa.table({"a": lists(A), "b": lists(B)})).binding.notes()
    assert note.startswith("the input 'x' of m0 gets column 'b', as that of m1 does")


def test_inputs_of_one_shape_do_not_pair_by_position(model):
    models = [model(a=VECTOR, b=VECTOR), model(p=VECTOR, q=VECTOR)]
    with pytest.raises(JobRefused, match="input 'p' of m1"):
        feed(models, pa.table({"a": lists(A), "b": lists(B)}))


def test_each_model_takes_its_namesake(model):
    fed = feed([model(a=VECTOR), model(b=VECTOR)], pa.table({"a": lists(A), "b": lists(B)}))
    assert columns(fed) == [{"a": "a"}, {"b": "b"}]


@pytest.mark.parametrize("form", ["hdf5", "joined", "list"])
def test_the_inputs_of_ones_formats_are_in_the_first_models_order(model, form, tmp_path):
    first, second = A.astype(np.float32), B.astype(np.int32)
    with h5py.File(tmp_path / "d.h5", "w") as file:
        (tmp_path / "joined").mkdir()
        for row in range(2):
            file[f"value/{row}/0"], file[f"value/{row}/1"] = first[row], second[row]
            (tmp_path / "joined" / str(row)).write_bytes(first[row].tobytes() + second[row].tobytes())
            first[row].tofile(tmp_path / f"x{row}")
            second[row].tofile(tmp_path / f"y{row}")
    (tmp_path / "d.txt").write_text("x0 y0\nx1 y1\n")
    integers = tensor((1, 3), "int32")
    data = tmp_path / {"hdf5": "d.h5", "joined": "joined", "list": "d.txt"}[form]
    for inputs in feed([model(x=VECTOR, y=integers), model(y=integers, x=VECTOR)], data).models:
        assert np.array_equal(inputs["x"], A)
        assert np.array_equal(inputs["y"], B)


def test_text_feeds_an_input_of_strings(model):
    assert feed(model(x=tensor((1,), "string")), pa.table({"t": ["é", "b"], "n": [1, 2]})).x.tolist() == ["é", "b"]


def test_kept_columns_never_take_our_names():
    table = pa.table({"v": lists(A), "Row": [1, 2], "data_row": [3, 4], "id": [5, 6]})
    kept = ResultColumns().table([0, 1], table.to_batches()[0], ["Row", "data_row", "id"])
    assert kept.to_pylist()[0] == {"row": 0, "data_data_Row": 1, "data_row": 3, "id": 5}


def test_a_feature_may_have_the_name_of_its_input(model):
    assert feed(model(x=VECTOR), pa.table({"x": [1], "y": [2], "z": [3]})).x.tolist() == [[1, 2, 3]]


def test_a_misfit_gets_its_own_remedy_and_no_other(model, tmp_path):
    with pytest.raises(JobRefused, match=r"has 2 values, .*; name its columns with --input x=A,B,C"):
        feed(model(x=VECTOR), pa.table({"a": [1], "b": [2]}))
    quantized, floats = model(x=tensor((1, 3), "int8", scale=0.5)), pa.table({"v": [np.float32([1, 2, 3]).tobytes()]})
    with pytest.raises(JobRefused, match="if it is float32, add --input-values real"):
        feed(quantized, floats)
    assert feed(quantized, floats, input_values="real").x.tolist() == [[2, 4, 6]]
    (tmp_path / "a.png").write_bytes(encode(np.zeros((3, 3), np.uint8)))
    with pytest.raises(JobRefused, match="add --resize model\n"):
        feed(model(x=tensor((1, 2, 2))), tmp_path)
