"""Tokens a second for 64 short prompts and 48 new tokens, on one core, against a loop around LiteRT.

python -m benchmarks.generation BUNDLE [--peer-prompts 8]

BUNDLE is a `.litertlm` as litert-torch exports it. The peer answers only the first prompts, since its rate is the same.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from ai_edge_litert.interpreter import Interpreter
from threadpoolctl import threadpool_limits

import pipeline
from benchmarks.peers import cpu_name
from interpreter import Limits
from interpreter.formats import flatbuffer_of
from interpreter.ir.types import Array
from pipeline.job.model_options import ModelSpec
from pipeline.predictors.language.prompts import Prompter
from pipeline.runners.reading import read_model

NEW_TOKENS = 48
COUNTRIES = "France Japan Brazil Kenya Canada India Norway Egypt Peru Italy Spain China Chile Ghana Nepal Cuba"
FORMS = ("Tell me about {}.", "Describe the food of {}.", "Write a short story set in {}.", "What should I see in {}?")
PROMPTS = [form.format(country) for form in FORMS for country in COUNTRIES.split()]


class LitertLoop:
    def __init__(self, bundle: Path) -> None:
        runtime = Interpreter(model_content=bytes(flatbuffer_of(bundle, Limits(), None)), num_threads=1)
        prefill = min(key for key in runtime.get_signature_list() if key.startswith("prefill"))
        self.prefill, self.decode = (runtime.get_signature_runner(key) for key in (prefill, "decode"))
        self.inputs = self.prefill.get_input_details()

    def answer(self, prompt: Array, stop_ids: frozenset[int]) -> list[int]:
        size, length = self.inputs["mask"]["shape"][-2:]
        masks = np.triu(np.full((length, length), -np.inf, np.float32), 1)[None, None]
        caches = {name: np.zeros(port["shape"], np.float32) for name, port in self.inputs.items() if "cache" in name}
        tokens = np.pad(prompt[:-1], (0, size + 1 - len(prompt))).astype(np.int32)[None]
        caches = self.prefill(
            tokens=tokens, input_pos=np.arange(size, dtype=np.int32), mask=masks[..., :size, :], **caches
        )
        ids = [int(prompt[-1])]
        for place in range(len(prompt) - 1, len(prompt) - 1 + NEW_TOKENS):
            step = {"tokens": np.int32([ids[-1:]]), "input_pos": np.int32([place]), "mask": masks[..., [place], :]}
            caches = self.decode(**step, **caches)
            if (token := int(caches.pop("logits").argmax())) in stop_ids:
                break
            ids.append(token)
        return ids[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--peer-prompts", type=int, default=8)
    arguments = parser.parse_args()
    threadpool_limits(1)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    with tempfile.TemporaryDirectory() as out:
        job = {"model": arguments.bundle, "data": {"prompt": PROMPTS}, "out": out, "workers": 0, "overwrite": True}
        pipeline.run(job | {"max_new_tokens": 1, "limit": 1})  # compiles the kernels and packs the weights
        seconds = pipeline.run(job | {"max_new_tokens": NEW_TOKENS})["seconds"]
        ours = pq.read_table(f"{out}/results")["generated_ids"].to_pylist()

    model = read_model(ModelSpec(path=str(arguments.bundle), name="bundle"))
    prompter = Prompter.of(model, [], 1 << 30, chats_by_default=True)
    peer = LitertLoop(arguments.bundle)
    since = time.perf_counter()
    theirs = [peer.answer(prompter.ids(prompt), prompter.stop_ids) for prompt in PROMPTS[: arguments.peer_prompts]]
    peer_rate = sum(map(len, theirs)) / (time.perf_counter() - since)
    tokens = sum(map(len, ours))
    print(f"{cpu_name()}\n\nLiteRT's loop, without its start: {peer_rate:.1f} tokens a second")
    for what, spent in (("Running the rows", seconds["run"]), ("The whole job", seconds["total"])):
        print(f"{what}: {tokens / spent / peer_rate:.1f} times that ({spent:.1f} s)")
    print(f"{sum(a == b for a, b in zip(ours, theirs))} of {len(theirs)} texts are the same as LiteRT's")


if __name__ == "__main__":
    main()
