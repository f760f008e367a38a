"""A model class for lm-evaluation-harness. Each list of its requests runs as a job.

    python -m pipeline.harness --model circleval --model_args model=model.litertlm --tasks TASK

Importing this module registers the class. Running it also starts the harness's own command.
"""

import hashlib
import json
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
from lm_eval import utils
from lm_eval.api.model import TemplateLM
from lm_eval.api.registry import register_model

import pipeline
from pipeline.data.binding.tokens import FREE_LENGTH
from pipeline.errors import JobRefused
from pipeline.job.file import as_job
from pipeline.predictors.language.prompts import Prompter
from pipeline.runners.language import language_model
from pipeline.runners.reading import read_model
from pipeline.storage.location import absolute, below
from pipeline.storage.store import Store

_USUAL_NEW_TOKENS = 256
_IDS = pa.list_(pa.int64())
_KEYS_OF_THE_HARNESS = ("batch_size", "max_batch_size", "device")


@register_model("circleval")
class CirclevalLM(TemplateLM):  # type: ignore[misc]
    """A `.litertlm`, `.task`, `.tflite` or `.circle` language model, on circleval's workers.

    Args:
        model: Its path.
        out: A folder in which each job gets a subfolder, so that an evaluation resumes. By default a temporary one.
        keys: Those of a job, such as `tokenizer`, `target`, `workers` or `address`.
    """

    def __init__(self, model: str, out: str | None = None, **keys: Any) -> None:
        super().__init__()
        self._out = out
        self._keys = {"model": model} | {key: to for key, to in keys.items() if key not in _KEYS_OF_THE_HARNESS}
        [spec] = as_job(self._keys | {"data": "", "out": "unused"}).resolved_models()
        described = read_model(spec)
        language = language_model(described, None, spec.max_tokens)
        self.max_length = spec.max_tokens or language.length or FREE_LENGTH
        self._prompter = Prompter.of(described, [], language.logits.shape[-1], chats_by_default=False)
        if self._prompter.tokenizer is None:
            raise JobRefused(f"{described.name} has no tokenizer; add tokenizer=PATH to the model's arguments")
        self._tokenizer = self._prompter.tokenizer

    @property
    def eot_token_id(self) -> int:
        return min(self._prompter.stop_ids, default=0)

    @property
    def prefix_token_id(self) -> int:
        return next(iter(self._prompter.start_ids), self.eot_token_id)

    @property
    def tokenizer_name(self) -> str:
        return self._tokenizer.digest[:16]

    def chat_template(self, chat_template: bool | str = False) -> str | None:
        return self._prompter.chat.template if chat_template else None

    def apply_chat_template(self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
        if add_generation_prompt:
            return self._prompter.text(chat_history)
        *earlier, begun = chat_history  # the model is to go on with its last message
        return self._prompter.text(earlier) + begun["content"]

    def tok_encode(self, string: str, add_special_tokens: bool | None = None, **_: Any) -> list[int]:
        if add_special_tokens is False:
            return self._tokenizer.encode_bare(string)
        return list(self._prompter.encode(string).tolist())

    def _loglikelihood_tokens(
        self, requests: Sequence[tuple[Any, list[int], list[int]]], **_: Any
    ) -> list[tuple[float, bool]]:
        """Requests with one context become the choices of one row. A long context loses its beginning."""
        choices: dict[tuple[int, ...], list[list[int]]] = {}
        places = []
        for _texts, context, continuation in requests:
            kept = tuple(context[max(0, len(context) + len(continuation) - self.max_length - 1) :])
            places.append((kept, len(choices.setdefault(kept, []))))
            choices[kept].append(continuation)
        data = {"prompt": pa.array(choices, _IDS), "choices": pa.array(choices.values(), pa.list_(_IDS))}
        rows = dict(zip(choices, self._run(data, task="multiple-choice")))
        return [(rows[context]["log_likelihoods"][at], rows[context]["is_greedy"][at]) for context, at in places]

    def loglikelihood_rolling(self, requests: Sequence[Any], disable_tqdm: bool = False) -> list[float]:
        windows = [
            (number, utils.make_disjoint_window(window))
            for number, request in enumerate(requests)
            for window in utils.get_rolling_token_windows(
                self.tok_encode(request.args[0]), self.prefix_token_id, self.max_length, context_len=1
            )
        ]
        totals = [0.0] * len(requests)
        results = self._loglikelihood_tokens([(None, context, scored) for _, (context, scored) in windows])
        for (number, _), (likelihood, _) in zip(windows, results):
            totals[number] += likelihood
        return totals

    def generate_until(self, requests: Sequence[Any], disable_tqdm: bool = False) -> list[str]:
        """Generates the texts, with one job for each distinct set of generation settings."""
        by_settings: dict[str, list[int]] = {}
        for number, request in enumerate(requests):
            by_settings.setdefault(json.dumps(request.args[1], sort_keys=True), []).append(number)
        texts: dict[int, str] = {}
        for numbers in by_settings.values():
            settings = requests[numbers[0]].args[1]
            if settings.get("do_sample", bool(settings.get("temperature"))):
                raise JobRefused("circleval generates greedily; add --gen_kwargs do_sample=False")
            most = settings.get("max_gen_toks", settings.get("max_new_tokens", _USUAL_NEW_TOKENS))
            if most >= self.max_length:
                raise JobRefused(
                    f"the model takes {self.max_length} tokens; add --gen_kwargs max_gen_toks=N, with fewer"
                )
            prompts = [self.tok_encode(requests[number].args[0])[most - self.max_length :] for number in numbers]
            keys = {"task": "generation", "max_new_tokens": most, "stop": settings.get("until") or []}
            rows = self._run({"prompt": pa.array(prompts, _IDS)}, **keys)
            texts |= {number: row["text"] for number, row in zip(numbers, rows)}
        return [texts[number] for number in range(len(requests))]

    def _run(self, columns: dict[str, pa.Array], **keys: Any) -> list[dict[str, Any]]:
        data = pa.table(columns)
        if not data.num_rows:
            return []
        with ExitStack() as cleanup:
            name = hashlib.sha256(repr((keys, data.to_pydict())).encode()).hexdigest()[:16]
            out = (
                below(absolute(self._out, Path.cwd()), name)
                if self._out
                else cleanup.enter_context(tempfile.TemporaryDirectory())
            )
            pipeline.run(self._keys | keys | {"data": data, "out": out})
            store = Store(out)
            return [row for part in store.parts("results") for row in store.read_table(part).to_pylist()]


if __name__ == "__main__":
    from lm_eval.__main__ import cli_evaluate

    cli_evaluate()
