"""Generation and multiple choice, against the same model in numpy."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sentencepiece
from scipy.special import log_softmax

import pipeline
from pipeline import JobFailed, JobRefused
from pipeline.driver.diff import diff
from pipeline.predictors.language import prompted
from tests.support import bundles
from tests.support.bundles import litertlm, packed_tokenizer, proto, task, tflite
from tests.support.language import VOCABULARY, WORDS, TinyModel, as_text, word_tokenizer
from tests.support.running import call

GOOD, NOISY = TinyModel(), TinyModel(noise=0.15)
RNG = np.random.default_rng(0)
PROMPTS = [RNG.integers(1, VOCABULARY, size).tolist() for size in (1, 9, 2, 16, 3, 3, 14, 5, 7, 1, 4, 6)]
TEXTS = {"prompt": list(map(as_text, PROMPTS))}
FORMS = {
    "plain": lambda model: model.plain(),
    "of free length": lambda model: model.plain(-1, mask=True),
    "in place": lambda model: model.cached(mask=True),
    "with passed caches": lambda model: model.cached(prefill=(3,), in_place=False),
}


def greedy(model, prompt, most, stop=None):
    ids = list(prompt)
    while len(ids) < len(prompt) + most and len(ids) <= 16 and (token := int(model.logits(ids).argmax())) != stop:
        ids.append(token)
    return ids[len(prompt) :]


@pytest.fixture
def run(bench):
    def run(models, columns=TEXTS, **keys):
        return bench.run(models, columns, **{"tokenizer": word_tokenizer(bench.folder / "t.json")} | keys)

    return run


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_export_gives_the_greedy_tokens(form, run, bench, monkeypatch):
    monkeypatch.setattr(prompted, "_CACHE_BYTES", 8000)  # so that rows wait for room
    run({"a": form(GOOD)}, task="generation", max_new_tokens=6, max_tokens=16)
    results, expected = bench.table(), [greedy(GOOD, prompt, 6) for prompt in PROMPTS]
    assert results["generated_ids"] == expected
    assert results["text"] == [" " + as_text(ids) for ids in expected]
    assert results["stop_reason"] == ["length" if len(ids) == 6 else "context" for ids in expected]
    assert ("CACHED_MATMUL" in bench.table("timings.parquet")["op"]) == (form is FORMS["in place"])


def test_a_beginning_that_all_prompts_share_is_computed_once(run, bench, monkeypatch):
    monkeypatch.setattr(prompted, "_CACHE_BYTES", 8000)  # so that later prompts take over the first one's slot
    prompts = [[7, 8, 9, 7, 5, *prompt[:4]] for prompt in PROMPTS] + [[7, 8, 9, 7, 5]]
    run({"a": GOOD.cached(mask=True)}, {"input_ids": prompts}, task="generation", max_new_tokens=3, tokenizer=None)
    assert bench.table()["generated_ids"] == [greedy(GOOD, prompt, 3) for prompt in prompts]
    assert max(bench.table("timings.parquet")["rows"]) < sum(map(len, prompts))


def test_ids_need_no_tokenizer_and_a_text_stops_generation(run, bench):
    run({"a": GOOD.cached()}, {"input_ids": PROMPTS}, task="generation", max_new_tokens=4, tokenizer=None)
    assert bench.table()["generated_ids"] == [greedy(GOOD, prompt, 4) for prompt in PROMPTS]
    whole = [" " + as_text(greedy(GOOD, prompt, 9)) for prompt in PROMPTS]
    stop = whole[1].split()[2]
    run({"a": GOOD.cached()}, max_new_tokens=9, stop=stop)
    assert bench.table()["text"] == [text.partition(stop)[0] for text in whole] != whole


def test_exact_match_and_where_a_candidate_parts(run, bench):
    good, noisy = ([greedy(model, prompt, 5) for prompt in PROMPTS] for model in (GOOD, NOISY))
    labels = [[as_text(ids), "<script>"] if row % 3 else ["other"] for row, ids in enumerate(good)]
    summary = run({"a": GOOD.cached(), "b": NOISY.plain()}, TEXTS | {"y": labels}, label="y", max_new_tokens=5)
    parts_at = [next((at for at, (a, b) in enumerate(zip(*pair)) if a != b), None) for pair in zip(good, noisy)]
    parted = [at for at in parts_at if at is not None]
    figures = summary["comparisons"][0]["metrics"]
    assert 0 < len(parted) < len(PROMPTS) and bench.table()["parts_at_b"] == parts_at
    assert summary["models"][0]["metrics"]["exact_match"] == pytest.approx(2 / 3)
    assert figures["lost"] == sum(at is not None and row % 3 > 0 for row, at in enumerate(parts_at))
    assert figures["identical"] == pytest.approx(1 - len(parted) / len(PROMPTS))
    assert figures["tokens_before_parting"] == pytest.approx(np.mean(parted))
    page = (bench.out / "report.html").read_text()
    assert "&lt;script&gt;" in page and "<script>" not in page


def test_without_labels_equal_texts_are_identical_and_others_stand_side_by_side(run, bench):
    summary = run({"a": GOOD.cached(), "b": GOOD.plain(), "c": NOISY.cached()}, max_new_tokens=5)
    assert [comparison["verdict"] for comparison in summary["comparisons"]] == ["identical", "different"]
    results, page = bench.table(), (bench.out / "report.html").read_text()
    row = next(
        row for row, at in enumerate(results["parts_at_c"]) if at is not None and "<" not in results["text_c"][row]
    )
    assert all(f"<td>{results[name][row]}</td>" in page for name in ("text", "text_c"))


def test_two_runs_can_be_compared_and_a_resume_needs_the_same_settings(run, bench):
    columns = TEXTS | {"y": [as_text(greedy(GOOD, prompt, 3)) for prompt in PROMPTS]}
    for name, model in (("a", GOOD), ("b", NOISY)):
        last = run({name: model.cached()}, columns, label="y", max_new_tokens=3, out=bench.folder / name)
    compared = diff([str(bench.folder / "a"), str(bench.folder / "b")], str(bench.folder / "diff"), [], [], None)
    assert compared.comparisons[0].metrics["exact_match_drop"] == pytest.approx(
        1 - last["models"][0]["metrics"]["exact_match"]
    )
    with pytest.raises(JobRefused, match="max_new_tokens"):
        run({"b": NOISY.cached()}, columns, label="y", max_new_tokens=4, out=bench.folder / "b", overwrite=False)


@pytest.mark.parametrize(
    ("prompt", "said"), [("", "its prompt is empty"), (None, "null"), (as_text([1] * 17), "17 tokens, and a takes 16")]
)
def test_a_prompt_that_cannot_be_answered_is_a_bad_row(run, prompt, said):
    with pytest.raises(JobFailed, match=f"row 1.*{said}"):
        run({"a": GOOD.cached()}, {"prompt": ["w1", prompt]}, task="generation")


TEMPLATE = "{{ bos_token }}{% for m in messages %} w{{ 7 if m.role == 'user' else 8 }} {{ m.content }}{% endfor %} w9"


def write_bundle(bench, stop, template=TEMPLATE):
    metadata = proto((1, proto((2, "w5"))), (2, proto((2, WORDS[stop]))), (7, template))
    tokenizer = packed_tokenizer(word_tokenizer(bench.folder / "t.json").read_bytes())
    sections = (bundles.METADATA, metadata, None), (bundles.TOKENIZER_JSON, tokenizer, None)
    (path := bench.folder / "m.litertlm").write_bytes(litertlm(*sections, (bundles.MODEL, tflite(GOOD.cached()), None)))
    return {"model": path, "out": bench.out, "workers": 0, "backend": "numpy", "overwrite": True}


def test_a_bundle_brings_its_tokenizer_template_and_stop_token(bench, capsys):
    prompts = [prompt for prompt in PROMPTS if len(prompt) < 8]
    stop = greedy(GOOD, [5, 7, *prompts[0], 9], 4)[-1]
    job = write_bundle(bench, stop) | {"data": {"prompt": list(map(as_text, prompts))}, "max_new_tokens": 6}
    for keys, around in (
        ({}, ([5, 7], [9])),
        ({"chat": False}, ([], [])),
        ({"chat": False, "start_token": True}, ([5], [])),
    ):
        pipeline.run(job | keys)
        assert bench.table()["generated_ids"] == [
            greedy(GOOD, [*around[0], *ids, *around[1]], 6, stop) for ids in prompts
        ]
    talk = [{"role": "system", "content": "w1"}, {"role": "user", "content": "w2"}]
    pipeline.run(job | {"data": pa.table({"messages": [talk]})})
    assert bench.table()["generated_ids"] == [greedy(GOOD, [5, 8, 1, 7, 2, 9], 6, stop)]
    assert f"stop tokens: '{WORDS[stop]}'" in call(capsys, "inspect", job["model"])[1]


def test_a_bundle_has_a_perplexity_on_plain_text_and_runs_on_litert(bench):
    (bench.folder / "book.txt").write_text(as_text(GOOD.document(30, RNG)))
    job = write_bundle(bench, 0) | {"data": bench.folder / "book.txt", "against": "litert"}
    summary = pipeline.compare(job)
    assert summary["task"]["name"] == "language-model" and summary["comparisons"][0]["verdict"] in (
        "identical",
        "equivalent",
    )


def test_a_template_cannot_reach_python(bench):
    job = write_bundle(bench, 0, "{{ messages.__class__.__mro__[1].__subclasses__() }}")
    with pytest.raises(JobRefused, match="the chat template fails"):
        pipeline.run(job | {"data": TEXTS, "task": "generation"})


def test_a_task_file_brings_its_pieces_and_its_affixes(bench):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the quick brown fox jumps over the lazy dog"] * 3),
        model_writer=(pieces := io.BytesIO()),
        vocab_size=VOCABULARY,
        model_type="bpe",
        minloglevel=2,
    )
    tokenizer = sentencepiece.SentencePieceProcessor(model_proto=pieces.getvalue())
    metadata = proto((6, "<s>"), (5, "</s>"), (8, proto((2, "the "), (3, " o"))))
    members = {
        "TF_LITE_PREFILL_DECODE": tflite(GOOD.cached()),
        "TOKENIZER_MODEL": pieces.getvalue(),
        "METADATA": metadata,
    }
    (bench.folder / "m.task").write_bytes(task(members))
    found = pipeline.Predictor(bench.folder / "m.task", max_new_tokens=4, backend="numpy")({"prompt": ["fox"]})
    assert found["generated_ids"].to_pylist() == [greedy(GOOD, [1, *tokenizer.encode("the fox o")], 4, stop=2)]


def test_a_tokenizers_folder_gives_a_stop_token_and_on_request_a_template(run, bench):
    stop = greedy(GOOD, [5, 7, 3, 9], 3)[-1]
    settings = {"bos_token": "w5", "eos_token": {"content": WORDS[stop]}, "chat_template": TEMPLATE}
    (bench.folder / "tokenizer_config.json").write_text(json.dumps(settings))
    for chat, prompt in ((None, [3]), (True, [5, 7, 3, 9])):
        run({"a": GOOD.cached()}, {"prompt": ["w3"]}, max_new_tokens=6, chat=chat)
        assert bench.table()["generated_ids"] == [greedy(GOOD, prompt, 6, stop)]


CONTEXTS = [prompt for prompt in PROMPTS if len(prompt) < 10]
CHOICES = [
    [RNG.integers(1, VOCABULARY - 1, size).tolist() for size in (1, 4, 2)[: 2 + row % 2]]
    for row in range(len(CONTEXTS))
]
QUESTIONS = {"question": list(map(as_text, CONTEXTS)), "choices": [list(map(as_text, row)) for row in CHOICES]}


def likelihoods(model):
    def of(context, choice):
        return sum(log_softmax(model.logits(context + choice[:at]))[token] for at, token in enumerate(choice))

    return [[of(context, choice) for choice in row] for context, row in zip(CONTEXTS, CHOICES)]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_export_gives_each_choices_likelihood(form, run, bench):
    labels, expected = np.arange(len(CONTEXTS)) % 2, likelihoods(GOOD)
    summary = run({"a": form(GOOD)}, QUESTIONS | {"y": labels}, task="multiple-choice", label="y")
    assert bench.table()["log_likelihoods"] == [pytest.approx(row, abs=1e-4) for row in expected]
    by_length = [np.argmax(np.divide(row, list(map(len, texts)))) for row, texts in zip(expected, QUESTIONS["choices"])]
    assert summary["models"][0]["metrics"]["accuracy"] == np.mean(list(map(np.argmax, expected)) == labels)
    assert summary["models"][0]["metrics"]["accuracy_norm"] == np.mean(by_length == labels)


def test_a_context_is_computed_once(run, bench):
    run({"a": GOOD.cached()}, QUESTIONS, choices="choices")
    [tokens] = [
        t["rows"] for t in pq.read_table(bench.out / "timings.parquet").to_pylist() if t["op"] == "CACHED_MATMUL"
    ]
    assert tokens == sum(map(len, CONTEXTS)) + sum(len(choice) - 1 for row in CHOICES for choice in row)


def test_examples_that_precede_every_question_are_computed_once(run, bench):
    contexts = [[7, 8, 9, 7, *rest] for rest in ([5, 1], [5, 2, 3], [6], [6], [])]
    run({"a": GOOD.cached()}, {"input_ids": contexts, "choices": [[[1], [2]]] * 5}, choices="choices", tokenizer=None)
    expected = [pytest.approx(log_softmax(GOOD.logits(context))[1:3], abs=1e-4) for context in contexts]
    assert bench.table()["log_likelihoods"] == expected
    timings = bench.table("timings.parquet")
    assert timings["rows"][timings["op"].index("CACHED_MATMUL")] == 6 + 2 + 1 + 1 + 1


def test_choices_and_labels_in_their_usual_forms(run, bench):
    pairs = [row[:2] for row in QUESTIONS["choices"]]
    best = [int(np.argmax(row[:2])) for row in likelihoods(GOOD)]
    forms = [
        ({"choices": pairs, "y": ["AB"[at] for at in best]}, {}),
        ({"choices": pairs, "y": [pair[at] for pair, at in zip(pairs, best)]}, {}),
        ({"choices": [{"text": pair, "label": ["1", "2"]} for pair in pairs], "y": [str(at + 1) for at in best]}, {}),
        (dict(zip("cd", map(list, zip(*pairs)))) | {"y": np.add(best, 1)}, {"choices": ["c", "d"], "label_offset": -1}),
    ]
    for columns, keys in forms:
        keys = {"task": "multiple-choice", "label": "y"} | keys
        summary = run({"a": GOOD.cached(), "b": NOISY.cached()}, {"question": QUESTIONS["question"]} | columns, **keys)
        assert summary["models"][0]["metrics"]["accuracy"] == 1
    assert summary["comparisons"][0]["metrics"]["same_choice"] == summary["models"][1]["metrics"]["accuracy"]
    with pytest.raises(JobFailed, match="--label-offset -1"):
        run({"a": GOOD.cached()}, QUESTIONS | {"y": [3] * len(pairs)}, choices="choices", label="y")
