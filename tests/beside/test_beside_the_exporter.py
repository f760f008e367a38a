"""circleval in one environment with litert-torch, transformers and lm-evaluation-harness: `make test-beside`."""

import json

import litert_torch
import lm_eval
import numpy as np
import pytest
import tokenizers
import torch
import transformers
from litert_lm_builder import litertlm_builder
from litert_lm_builder.runtime.proto import llm_metadata_pb2
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

import pipeline
from pipeline.harness import CirclevalLM
from pipeline.predictors.speech.whisper import log_mel

TOKENS = 48
RNG = np.random.default_rng(0)
WORDS = ["red", "fox", "sees", "a", "blue", "bird", "and", "runs", "home", "fast", "what", "is"]
TEMPLATE = (
    "{% for message in messages %}what {{ message['content'] }}{% endfor %}{% if add_generation_prompt %} is{% endif %}"
)


def sentence(words):
    return " ".join(RNG.choice(WORDS, words))


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids):
        causal = torch.full((TOKENS, TOKENS), -1e9).triu(1)[None, None]
        return self.model(input_ids, attention_mask=causal, use_cache=False).logits


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A small Llama with random weights, its tokenizer, and its bundle as the format's own builder writes it."""
    folder = tmp_path_factory.mktemp("llama")
    pieces = tokenizers.ByteLevelBPETokenizer()
    pieces.train_from_iterator([sentence(200)], 290, special_tokens=["<|endoftext|>"], show_progress=False)
    pieces.save(str(folder / "tokenizer.json"))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"), eos_token="<|endoftext|>", chat_template=TEMPLATE
    )
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer), **sizes, initializer_range=0.4, eos_token_id=0, bos_token_id=0
    )
    model = transformers.LlamaForCausalLM(config).eval()
    example = {"input_ids": torch.zeros(1, TOKENS, dtype=torch.int32)}
    litert_torch.convert(Logits(model).eval(), sample_kwargs=example).export(str(folder / "model.tflite"))

    metadata = llm_metadata_pb2.LlmMetadata(jinja_prompt_template=TEMPLATE)
    metadata.stop_tokens.add().token_ids.ids.append(0)
    (folder / "metadata.pb").write_bytes(metadata.SerializeToString())
    builder = litertlm_builder.LitertLmFileBuilder()
    builder.add_llm_metadata(str(folder / "metadata.pb"))
    builder.add_hf_tokenizer(str(folder / "tokenizer.json"))
    builder.add_tflite_model(str(folder / "model.tflite"), litertlm_builder.TfLiteModelType.PREFILL_DECODE)
    with (folder / "model.litertlm").open("wb") as file:
        builder.build(file)
    return model, tokenizer, str(folder / "model.litertlm")


def test_a_bundle_generates_the_tokens_of_transformers(exported):
    model, tokenizer, bundle = exported
    prompts = [sentence(words) for words in (1, 3, 6, 2)]
    found = pipeline.Predictor(bundle, max_new_tokens=12)({"prompt": prompts})
    for prompt, ids in zip(prompts, found["generated_ids"].to_pylist()):
        messages = [{"role": "user", "content": prompt}]
        given = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
        expected = model.generate(given["input_ids"], max_new_tokens=12, do_sample=False)[
            0, given["input_ids"].shape[1] :
        ]
        assert ids == [token for token in expected.tolist() if token]


def test_the_harness_measures_what_it_measures_with_its_own_transformers_model(exported, tmp_path):
    model, tokenizer, bundle = exported
    rows = [
        {"text": sentence(size), "choices": [sentence(1), sentence(3), sentence(2)], "answer": size % 3}
        for size in [*range(1, 12), 70]
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    kinds = {
        "multiple_choice": {"doc_to_choice": "choices", "doc_to_target": "answer"},
        "loglikelihood_rolling": {"doc_to_target": "{{text}}"},
        "generate_until": {"doc_to_target": "{{choices[0]}}", "generation_kwargs": {"until": ["e"], "max_gen_toks": 8}},
    }
    for kind, settings in kinds.items():
        data = {"data_files": {"test": str(tmp_path / "rows.jsonl")}, "cache_dir": str(tmp_path / "cache")}
        task = {"task": kind, "dataset_path": "json", "dataset_kwargs": data, "test_split": "test", "output_type": kind}
        (tmp_path / f"{kind}.yaml").write_text(json.dumps(task | {"doc_to_text": "{{text}}"} | settings))
    tasks = TaskManager(include_path=str(tmp_path), include_defaults=False)
    ours, theirs = (
        lm_eval.simple_evaluate(model=wrapper, tasks=list(kinds), task_manager=tasks, bootstrap_iters=0)
        for wrapper in (CirclevalLM(bundle, workers=0), HFLM(model, tokenizer=tokenizer, max_length=TOKENS))
    )
    for kind in kinds:
        figures = {key: value for key, value in theirs["results"][kind].items() if not isinstance(value, str)}
        assert figures and {key: ours["results"][kind][key] for key in figures} == pytest.approx(figures, rel=1e-4)
    answers = [[sample["filtered_resps"] for sample in run["samples"]["generate_until"]] for run in (ours, theirs)]
    assert answers[0] == answers[1] and len(set(map(str, answers[0]))) > 3


@pytest.mark.parametrize("bands", [80, 128])
def test_whispers_features_are_those_of_transformers(bands):
    samples = (RNG.normal(0, 0.1, 40_000) * np.sin(np.arange(40_000) / 3000)).astype("f4")
    expected = transformers.WhisperFeatureExtractor(bands)(samples, sampling_rate=16_000).input_features[0]
    np.testing.assert_allclose(log_mel(samples, bands), expected, atol=2e-4)
