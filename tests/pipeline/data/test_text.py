"""Text in every form reaches a model as the ids that the tokenizers' own libraries give."""

import io
import json
import os
import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import sentencepiece
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

import pipeline
from interpreter import save
from pipeline import JobFailed, JobRefused
from pipeline.data.sources import lines
from tests.support.builder import Builder
from tests.support.evaluating import Bench
from tests.support.metadata import tensor, with_metadata

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "the", "film", "was", "good", "bad", "##ly", "cafe", ","]
VOCABULARY = "\n".join(WORDS).encode()
TEXTS = ["The film was good", "badly, Café", "was " * 9]
IDS = [[2, 4, 5, 6, 7, 3, 0, 0], [2, 8, 9, 11, 10, 3, 0, 0], [2, *[6] * 6, 3]]


def echoing(*names, tokens=8, dtype="int32"):
    """Returns each input as `out0`, `out1`, ..."""
    b = Builder()
    inputs = [b.input((1, tokens), dtype, name=name) for name in names]
    return b.finish(
        *(b.op("CAST", x, out=b.tensor((1, tokens), "int64", name=f"out{at}")) for at, x in enumerate(inputs))
    )


@pytest.fixture
def bench(tmp_path):
    (tmp_path / "vocab.txt").write_bytes(VOCABULARY)
    return Bench(tmp_path)


def fed(bench, model, columns, **keys):
    bench.run({"m": model}, columns, **{"tokenizer": bench.folder / "vocab.txt"} | keys)
    found = [
        [row[0] if isinstance(row[0], list) else row for row in rows]
        for name, rows in bench.table().items()
        if name.startswith("output")
    ]
    return found[0] if len(found) == 1 else found


@pytest.mark.parametrize(
    "names",
    [
        ("input_ids", "attention_mask", "token_type_ids"),
        ("serving_default_input_word_ids:0", "serving_default_input_mask:0", "serving_default_input_type_ids:0"),
        ("ids", "mask", "segment_ids"),
    ],
)
def test_a_pair_feeds_ids_mask_and_segments(bench, names):
    columns = {"a": ["good", "the film was good film"], "b": ["bad film", "bad bad"]}
    segments, mask, ids = fed(bench, echoing(*reversed(names)), columns, text=["a", "b"])
    assert ids == [[2, 7, 3, 8, 5, 3, 0, 0], [2, 4, 5, 6, 3, 8, 8, 3]]
    assert (mask, segments) == ([[1] * 6 + [0] * 2, [1] * 8], [[0, 0, 0, 1, 1, 1, 0, 0], [0] * 5 + [1] * 3])


def test_inputs_without_names_are_told_by_the_tables_that_they_look_up(bench):
    b = Builder()
    mask, segments, ids = (b.input((1, 8), "int32", name=f"args_{at}") for at in range(3))
    tables = {ids: np.arange(40, dtype="f4")[:, None], segments: np.array([[0], [100]], "f4")}
    words, sides = (b.op("GATHER", table, x, out=b.tensor((1, 8, 1))) for x, table in tables.items())
    flat = b.op("RESHAPE", b.op("ADD", words, sides), [1, 8], out=b.tensor((1, 8)))
    model = b.finish(b.op("SUB", flat, b.op("CAST", mask, out=b.tensor((1, 8)))))
    assert fed(bench, model, {"a": ["good"], "b": ["bad"]}, text=["a", "b"]) == [[1, 6, 2, 107, 102, 0, 0, 0]]
    assert "m has 40 tokens and the tokenizer" in bench.summary()["warnings"][0]


def test_what_is_truncated_is_counted(bench):
    assert fed(bench, echoing("input_ids"), {"id": list("abc"), "text": TEXTS}, shard_rows=2) == IDS
    [described] = bench.summary()["models"][0]["inputs"]
    assert (described["truncated_rows"], described["truncated_tokens"]) == (1, 3)
    assert bench.summary()["warnings"] == ["1 of 3 texts were truncated to 8 tokens for m, which left out 3 tokens"]


@pytest.mark.parametrize("ending", [b"\r\n", b"\r", b" \n"])
def test_a_vocabulary_as_editors_save_it(bench, ending):
    (path := bench.folder / "VOCAB.TXT").write_bytes(b"\xef\xbb\xbf" + VOCABULARY.replace(b"\n", ending) + ending)
    assert fed(bench, echoing("input_ids"), {"text": TEXTS}, tokenizer=path) == IDS


def test_a_model_of_free_length_gets_no_padding(bench):
    found = fed(bench, echoing("input_ids", tokens=-1), {"text": TEXTS}, max_tokens=7)
    assert found == [IDS[0][:6], IDS[1][:6], [2, *[6] * 5, 3]]


def byte_tokenizer(path):
    """Each byte is a token, so that the ids show every character that arrives."""
    made = tokenizers.Tokenizer(tokenizers.models.BPE({f"<0x{n:02X}>": n for n in range(256)}, [], byte_fallback=True))
    made.save(str(path))
    return path


def texts_read(folder, data, **keys):
    byte_tokenizer(folder / "bytes.json")
    save(echoing("input_ids", tokens=64), folder / "m.circle")
    job = {"model": folder / "m.circle", "data": data, "out": folder / "out", "tokenizer": folder / "bytes.json"}
    pipeline.run(job | {"workers": 0, "overwrite": True, "backend": "numpy", "shard_rows": 2} | keys)
    return [bytes(row).rstrip(b"\0").decode() for row in pq.read_table(folder / "out/results")["output"].to_pylist()]


def test_a_tokenizer_files_own_padding_is_followed(bench):
    path = byte_tokenizer(bench.folder / "t.json")
    padding = {"strategy": {"Fixed": 20}, "direction": "Left", "pad_id": 9, "pad_type_id": 0, "pad_token": "[PAD]"}
    truncation = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"padding": padding, "truncation": truncation}))
    assert fed(bench, echoing("ids", "mask", tokens=5), {"text": ["abc"]}, tokenizer=path) == [
        [[9, 9, 97, 98, 99]],
        [[0, 0, 1, 1, 1]],
    ]


def trained_pieces(**options):
    sink = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS),
        model_writer=sink,
        vocab_size=30,
        hard_vocab_limit=False,
        minloglevel=2,
        **options,
    )
    return sink.getvalue(), sentencepiece.SentencePieceProcessor(model_proto=sink.getvalue())


@pytest.mark.parametrize(
    ("options", "before", "after"),
    [({"model_type": "bpe"}, [1], []), ({"bos_id": -1}, [], [2]), ({"control_symbols": "[CLS],[SEP]"}, [3], [4])],
)
def test_a_sentencepiece_model_from_a_folder_or_from_metadata(bench, options, before, after):
    content, processor = trained_pieces(**options)
    (bench.folder / "spiece.model").write_bytes(content)
    wanted = [[*before, *processor.encode(text)[: 4 - len(before + after)], *after] for text in TEXTS]
    assert fed(bench, echoing("ids", tokens=4), {"text": TEXTS}, tokenizer=bench.folder) == wanted
    stating = with_metadata(echoing("ids", tokens=4), tokenizer=("sentencepiece", content))
    assert fed(bench, stating, {"text": TEXTS}, tokenizer=None) == wanted


def test_a_vocabulary_in_the_metadata_serves_a_twin_that_lost_it(bench):
    stating = with_metadata(echoing("ids"), tokenizer=("wordpiece", VOCABULARY))
    [comparison] = bench.run({"a": echoing("ids"), "b": stating}, {"text": TEXTS[::2]})["comparisons"]
    assert (comparison["verdict"], bench.table()["output"]) == ("identical", IDS[::2])
    assert fed(bench, stating, {"text": ["good"], "numbers": [[5] * 8]}, tokenizer=None) == [[5] * 8]


def test_words_between_delimiters_as_the_metadata_states(bench):
    stated = "regex", b"<PAD> 9\n<START> 1\n<UNKNOWN> 2\nit's 3\ngood 4\ncaf 5\n", r"[^\w\']+"
    model = with_metadata(echoing("input_text", dtype="float32"), inputs=[tensor("text")], tokenizer=stated)
    assert fed(bench, model, {"text": ["it's good, Good café!"]}, tokenizer=None) == [[1, 3, 4, 2, 5, 9, 9, 9]]


def test_a_hub_name_is_looked_up_unless_it_is_a_path(bench, monkeypatch):
    from huggingface_hub import constants

    (snapshot := bench.folder / "hub/models--someone--model/snapshots" / ("0" * 40)).mkdir(parents=True)
    (snapshot.parents[1] / "refs").mkdir()
    (snapshot.parents[1] / "refs/main").write_text("0" * 40)
    shutil.copy(bench.folder / "vocab.txt", snapshot)
    (snapshot / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(bench.folder / "hub"))
    assert fed(bench, echoing("ids"), {"text": TEXTS[:1]}, tokenizer="someone/model") == [[2, 1, *IDS[0][2:]]]
    with pytest.raises(JobRefused, match=r"someone/other: Hugging Face cannot be reached"):
        fed(bench, echoing("ids"), {"text": TEXTS}, tokenizer="someone/other")
    with pytest.raises(JobRefused, match=f"{os.getcwd()}/some/tokenizer.json"):
        fed(bench, echoing("ids"), {"text": TEXTS}, tokenizer="some/tokenizer.json")


def test_a_resume_goes_by_the_tokenizers_content(bench):
    fed(bench, echoing("ids"), {"text": TEXTS})
    moved = shutil.copy(bench.folder / "vocab.txt", bench.folder / "moved.txt")
    assert fed(bench, echoing("ids"), {"text": TEXTS}, tokenizer=moved, overwrite=False) == IDS
    (bench.folder / "vocab.txt").write_bytes(VOCABULARY + b"\nmore")
    with pytest.raises(JobRefused, match="tokenizer"):
        fed(bench, echoing("ids"), {"text": TEXTS}, overwrite=False)


def test_a_functions_dictionary_feeds_all_inputs_from_one_call(bench):
    calls = iter(range(10**6))

    def encode(text):
        return {"input_ids": [call := next(calls), len(text)], "attention_mask": [call, 1], "unused": None}

    ids, mask = fed(bench, echoing("ids", "mask", tokens=2), {"text": TEXTS}, tokenizer=None, preprocess=encode)
    assert [row[1] for row in ids] == list(map(len, TEXTS)) and [row[0] for row in ids] == [row[0] for row in mask]
    with pytest.raises(JobRefused, match="its dictionary has 'x', and no 'ids'"):
        fed(bench, echoing("ids"), {"text": TEXTS}, tokenizer=None, preprocess=lambda text: {"x": [1]})


@pytest.mark.parametrize(
    ("columns", "keys", "message"),
    [
        ({"a": TEXTS, "b": TEXTS}, {}, "say which column to tokenize with --text"),
        ({"a": [1, 2]}, {}, "no column of text"),
        ({"a": [1, 2]}, {"text": "a"}, "'a' is int64, not text"),
        ({"a": TEXTS}, {"tokenizer": None}, "give --tokenizer"),
        ({"a": TEXTS}, {"tokenizer": None, "text": "a"}, "give --tokenizer"),
        ({"a": TEXTS}, {"max_tokens": 9}, "m takes 8 tokens"),
        ({"a": TEXTS}, {"max_tokens": 2}, "no room for the text"),
    ],
)
def test_refusals(bench, columns, keys, message):
    with pytest.raises(JobRefused, match=message):
        fed(bench, echoing("input_ids"), columns, **keys)


@pytest.mark.parametrize(
    ("name", "content"),
    [("t.json", b"{}"), ("t.json", b"<html>"), ("t.model", b"junk"), ("t.model", b""), ("t.txt", b"a")],
)
def test_a_damaged_tokenizer_is_named(bench, name, content):
    (bench.folder / name).write_bytes(content)
    with pytest.raises(JobRefused, match=f"cannot use the tokenizer .*{name}"):
        fed(bench, echoing("ids"), {"text": TEXTS}, tokenizer=bench.folder / name)


PROSE = [" leading, and trailing ", 'he said "no"', "1.50", "café \u2028 \U0001f600", "null"]
WRITERS = {
    "d.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "d.json": lambda frame, path: frame.to_json(path, orient="records", lines=True, force_ascii=False),
    "d.csv": lambda frame, path: frame.to_csv(path, index=False),
    "d.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "d.txt": lambda frame, path: path.write_text("\n\n".join(frame.text)),
    "d.raw": lambda frame, path: path.write_text("\n \n".join(frame.text) + "\n"),
}


@pytest.mark.parametrize("as_windows", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_text_arrives_as_it_was_written(tmp_path, name, as_windows, monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK_CHARACTERS", 20)
    WRITERS[name](pd.DataFrame({"label": range(5), "text": PROSE}), path := tmp_path / name)
    if as_windows:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert texts_read(tmp_path, path) == PROSE
    path.write_bytes(path.read_text("utf-8-sig").encode("utf-16"))
    with pytest.raises(JobRefused, match="not UTF-8"):
        texts_read(tmp_path, path)


def test_a_cell_may_be_long_empty_or_of_several_lines(tmp_path):
    texts = ["one\ntwo", "", "x" * 200_000]
    pd.DataFrame({"n": range(3), "text": texts}).to_csv(tmp_path / "d.csv", index=False)
    assert texts_read(tmp_path, tmp_path / "d.csv") == [text[:64] for text in texts]


def test_rows_of_plain_text(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK_CHARACTERS", 2)
    for name, text in {"neg/a.txt": "a\r\nb\r\n\r\nc", "pos/b.txt": "d\n", "README.txt": "no"}.items():
        (tmp_path / "d" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "d" / name).write_bytes(text.encode())
    assert texts_read(tmp_path, tmp_path / "d", keep="label") == ["a\nb\n\nc", "d\n"]
    assert pq.read_table(tmp_path / "out/results")["label"].to_pylist() == ["neg", "pos"]
    assert texts_read(tmp_path, tmp_path / "d", text_rows="paragraph") == ["a\nb", "c", "d"]
    assert texts_read(tmp_path, tmp_path / "d", text_rows="line") == list("abcd")
    assert texts_read(tmp_path, tmp_path / "d/neg/a.txt", text_rows="file") == ["a\nb\n\nc"]


@pytest.mark.parametrize("line", ['{"text": "cut', "[1]", '{"other": 1}', '{"text": "\\ud83d"}', "[" * 5000])
def test_a_bad_line_of_json_is_a_bad_row_with_its_number(tmp_path, line):
    (path := tmp_path / "d.jsonl").write_text(f'{{"text": "a"}}\n\n{line}\n{{"text": "b"}}')
    with pytest.raises(JobFailed, match=r"d\.jsonl, line 3"):
        texts_read(tmp_path, path)
    assert texts_read(tmp_path, path, max_errors=1) == ["a", "b"]


def test_json_that_is_no_table_is_refused(tmp_path):
    (path := tmp_path / "d.json").write_text(json.dumps([{"text": "a"}], indent=1))
    with pytest.raises(JobRefused, match="write JSON Lines"):
        texts_read(tmp_path, path)
    path.write_text('{"text": "a", "label": 1}\n{"text": "b", "label": "one"}')
    with pytest.raises(JobRefused, match="'label' does not have one type"):
        texts_read(tmp_path, path)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=40, deadline=None)
@given(st.lists(st.binary(max_size=6) | VALUES.map(lambda x: json.dumps({"text": "a", "x": x}).encode()), max_size=4))
def test_any_lines_give_rows_or_a_clear_error(tmp_path_factory, rows):
    (path := (folder := tmp_path_factory.mktemp("lines")) / "d.jsonl").write_bytes(b"\n".join(rows))
    try:
        found = texts_read(folder, path, text="text")
    except (JobRefused, JobFailed) as error:
        assert "d.jsonl" in str(error) or "--text" in str(error)
    else:
        assert found == ["a"] * sum(row.startswith(b'{"text"') for row in rows)
