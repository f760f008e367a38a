import zipfile

import numpy as np
import pytest

from interpreter import Interpreter, Limits, ModelError, load
from interpreter.formats import bundle_of
from interpreter.formats.chat_metadata import ChatMetadata
from tests.support import bundles
from tests.support.builder import Builder
from tests.support.bundles import litertlm, packed_tokenizer, proto, task, tflite


def adding(number, size=1):
    b = Builder()
    return tflite(b.finish(b.op("ADD", b.input((1, size), name="x"), np.full(size, number, "f4"))))


def added(content, **keys):
    [result] = Interpreter(load(content, **keys), "numpy").run({"x": np.zeros((1, 1, 1), "f4")}).values()
    return result.item()


LLM_METADATA = proto(
    (1, proto((2, "<s>"))), (2, proto((1, proto((1, b"\xac\x02"))))), (2, proto((2, "END"))), (7, "{{ x }}")
)
TASK_METADATA = proto((4, 2), (5, "<eos>"), (5, "<end>"), (8, proto((2, "Q: "), (3, " A:"))))
LITERTLM = litertlm(
    (bundles.METADATA, LLM_METADATA, None),
    (bundles.TOKENIZER_JSON, packed_tokenizer(b"{}"), None),
    (bundles.MODEL, adding(1), "tf_lite_prefill_decode"),
)
MEMBERS = {"TF_LITE_PREFILL_DECODE": adding(1), "TOKENIZER_MODEL": b"pieces", "METADATA": TASK_METADATA}


def test_a_litertlm_has_a_model_a_tokenizer_and_chat_settings():
    bundle = bundle_of(LITERTLM)
    assert added(LITERTLM) == 1
    assert bytes(bundle.tokenizer().content) == b"{}"
    assert bundle.chat() == ChatMetadata("<s>", (300, "END"), "{{ x }}")


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("padding", [0, 2])
def test_a_task_has_them_too(compression, padding):
    bundle = bundle_of(content := task(MEMBERS, compression)[2 - padding :])
    assert added(content) == 1
    assert (bundle.tokenizer().kind, bytes(bundle.tokenizer().content)) == ("sentencepiece", b"pieces")
    assert bundle.chat() == ChatMetadata(2, ("<eos>", "<end>"), affixes=(("user", "Q: ", " A:"),))


def test_one_of_several_models_is_chosen_by_name():
    hands = task({"detector.tflite": adding(1), "landmarks.tflite": adding(2)})
    gestures = task({"hands.task": hands, "classifier.tflite": adding(3)})
    two = litertlm((bundles.MODEL, adding(1), "tf_lite_embedder"), (bundles.MODEL, adding(2), "tf_lite_prefill_decode"))
    assert added(hands, bundle_model="landmarks") == added(gestures, bundle_model="hands.task/landmarks.tflite") == 2
    assert added(two, bundle_model="embedder") == 1
    with pytest.raises(ModelError, match=r"among detector\.tflite, landmarks\.tflite by --bundle-model"):
        load(hands)
    with pytest.raises(ModelError, match="this file is none"):
        load(adding(1), bundle_model="embedder")


@pytest.mark.parametrize("pack", [lambda model: litertlm((3, model, None)), lambda model: task({"m.tflite": model})])
def test_a_large_bundle_is_mapped_and_not_copied(pack, tmp_path):
    (path := tmp_path / "bundle").write_bytes(pack(adding(1.5, 3 << 20)))
    [weights] = [value.data for value in load(path).graphs[0].values() if value.is_constant]
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(np.float32([1.5, 1.5]).tobytes()))
        file.write(np.float32(7).tobytes())
    assert weights[:2].tolist() == [7, 1.5]


def test_a_zip_that_unpacks_to_too_much_is_refused():
    with pytest.raises(ModelError, match="raise max_unpacked_bytes"):
        load(task({"m.tflite": adding(0, 9999)}, zipfile.ZIP_DEFLATED), limits=Limits(max_unpacked_bytes=9999))


@pytest.mark.parametrize("content", [LITERTLM, task(MEMBERS), task(MEMBERS, zipfile.ZIP_DEFLATED)], ids=range(3))
def test_a_damaged_bundle_opens_or_gives_a_model_error(content, rng):
    def opens(damaged):
        try:
            load(damaged)
            if bundle := bundle_of(damaged):
                bundle.tokenizer(), bundle.chat()
        except ModelError:
            return False
        return True

    assert not any(opens(content[:size]) for size in range(0, len(content) - 64, 7))
    outcomes = []
    for _ in range(600):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[rng.choice(np.flatnonzero(damaged), 2)] = rng.choice([0, 1, 9, 128, 255], 2)
        outcomes.append(opens(damaged.tobytes()))
    assert 0.02 < np.mean(outcomes) < 0.9
