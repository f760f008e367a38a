import json
import sys

import pytest

from interpreter import load, save
from interpreter.ir import Signature
from pipeline.cli import main
from tests.support.ir_text import parse
from tests.support.metadata import image, tensor, with_metadata

LAYER = "x: float32[-1, 4]; a = FULLY_CONNECTED(x, float32[3, 4], float32[3]); b = MUL(a, 2.0); y = RELU(b); return y"
CANNOT_RUN = "x: int8[1, 4](0.5, 3); y = CUSTOM(x, code='Mine'); return y"


@pytest.fixture
def circleval(monkeypatch, capsys, tmp_path):
    """Runs a command in a folder where `in.circle` holds the model of that text."""

    def call(text, *arguments):
        module = parse(text)
        module.signatures = [Signature("serve", module.graphs[0], {"pixels": 0}, {"scores": 0})]
        monkeypatch.chdir(tmp_path)
        save(module, "in.circle")
        monkeypatch.setattr(sys, "argv", ["circleval", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return call


def test_inspect_for_people(circleval):
    status, out, _ = circleval(LAYER, "inspect", "in.circle")
    lines = [" ".join(line.split()) for line in out.splitlines()]
    expected = {"1 subgraph, 3 nodes, 16 parameters", "signature serve, subgraph 0", "input pixels float32[?,4]"}
    assert status == 0
    assert set(lines) >= expected | {"12 multiply-adds a row with inputs of [1, 4]", "FULLY_CONNECTED 1"}
    assert circleval(LAYER, "inspect", "in.circle", "--ir")[1] == f"{load('in.circle')}\n"


def test_inspect_for_programs_of_a_model_that_cannot_run(circleval):
    status, out, _ = circleval(CANNOT_RUN, "inspect", "in.circle", "--json")
    (entry,) = json.loads(out)["entries"]
    assert (status, entry["unsupported"]) == (0, ["custom Mine"])
    assert entry["inputs"][0]["quantization"] == {"scale": 0.5, "zero_point": 3, "axis": None}


def test_inspect_shows_metadata_and_the_shapes_that_the_file_leaves_out(circleval, tmp_path):
    module = parse(LAYER)
    output = module.graphs[0].outputs[0]
    output.type = output.type.with_shape(())
    scores = tensor("probability", labels="abc", calibration="1,1,0\n\n1,1,0")
    module = with_metadata(module, name="Pets", inputs=[image(mean=[127.5], std=[2])], outputs=[scores])
    save(module, tmp_path / "pets.tflite")
    lines = {" ".join(line.split()) for line in circleval(LAYER, "inspect", "pets.tflite")[1].splitlines()}
    assert lines >= {"output y float32[?,3]", "metadata: Pets", "input x image rgb image; mean 127.5; std 2"}
    metadata = json.loads(circleval(LAYER, "inspect", "pets.tflite", "--json")[1])["metadata"]
    assert (metadata["inputs"][0]["mean"], metadata["outputs"][0]["labels"]) == ([127.5], ["a", "b", "c"])

    module.attachments = {}
    save(module, tmp_path / "pets.tflite")
    status, _, error = circleval(LAYER, "inspect", "pets.tflite")
    assert (status, "is not attached" in error) == (0, True)


def test_inspect_and_optimize_warn_of_a_departure(circleval):
    text = "x: int8[2, 8](0.1); y = BATCH_MATMUL(x, int8[8, 2]([0.1, 0.2], 0, 1)); return y"
    warning = "warning: operator 0 BATCH_MATMUL 'y': LiteRT takes scales for each channel as 0"
    lines = circleval(text, "inspect", "in.circle")[1]
    assert warning.replace("warning:", "on litert (the default) it runs wrongly:") in lines
    assert "on one it is refused: operator 0 BATCH_MATMUL 'y': ONE has no kernel for BATCH_MATMUL on int8" in lines
    assert warning in circleval(text, "optimize", "in.circle", "-o", "out.tflite")[2]
    assert len(json.loads(circleval(text, "inspect", "in.circle", "--json")[1])["entries"][0]["departures"]) == 1


def test_optimize_converts_reports_and_leaves_only_its_file(circleval, tmp_path):
    status, out, _ = circleval(LAYER, "optimize", "in.circle", "-o", "out.tflite", "--passes", "all", "--json")
    report = json.loads(out)
    assert (status, report["nodes"], report["check"]["rows"]) == (0, {"before": 3, "after": 1}, 4)
    assert report["fired"] == {"fuse_scale": 1, "fuse_activations": 1}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.circle", "out.tflite"]
    assert len(load("out.tflite").graphs[0]) == 1
    assert "nodes: 3 before, 2 after" in circleval(LAYER, "optimize", "in.circle", "-o", "in.circle")[1]


def test_optimize_finds_inputs_that_suit_an_index(circleval):
    text = "x: int32[5]; y: float32 = GATHER(float32[2], x); return y"
    assert "outputs are equal" in circleval(text, "optimize", "in.circle", "-o", "out.circle")[1]


@pytest.mark.parametrize(
    ("text", "wrong", "message"),
    [
        (LAYER, LAYER.replace("2.0", "2.01"), "'scores' differs by"),
        ("x: int32[9]; y = ADD(x, 1); return y", "x: int32[9]; y = ADD(x, 2); return y", "9 of the 9 values"),
    ],
)
def test_a_result_that_departs_is_not_written(circleval, monkeypatch, tmp_path, text, wrong, message):
    def faulty(module, *arguments, **options):
        result = parse(wrong)
        result.signatures = [Signature("serve", result.graphs[0], {"pixels": 0}, {"scores": 0})]
        return result

    monkeypatch.setattr("interpreter.optimize", faulty)
    status, _, error = circleval(text, "optimize", "in.circle", "-o", "out.circle")
    assert (status, [path.name for path in tmp_path.iterdir()]) == (1, ["in.circle"])
    assert message in error


def test_a_model_that_cannot_run_is_written_only_unchecked(circleval):
    status, _, error = circleval(CANNOT_RUN, "optimize", "in.circle", "-o", "out.tflite")
    assert status == 2
    assert "--no-check" in error
    assert circleval(CANNOT_RUN, "optimize", "in.circle", "-o", "out.tflite", "--no-check")[0] == 0


def test_a_plugin_in_the_current_folder_is_imported(circleval, tmp_path):
    (tmp_path / "noisy_plugin.py").write_text("print('imported')")
    status, out, _ = circleval(LAYER, "inspect", "in.circle", "--plugin", "noisy_plugin")
    assert (status, out.splitlines()[0]) == (0, "imported")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("inspect absent.circle", "absent.circle: No such file"),
        ("optimize in.circle -o out.onnx", "must end in .circle or .tflite"),
        ("optimize in.circle -o in.circle/out.circle", "in.circle/out.circle: File exists"),
        ("optimize in.circle -o out.circle --passes fold", "the nearest is 'fold_shapes'"),
    ],
)
def test_refusals(circleval, arguments, message):
    status, _, error = circleval(LAYER, *arguments.split())
    assert status == 2
    assert message in error
