"""What a model's file says of its inputs and outputs: TFLite's metadata, and what Ultralytics attaches."""

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from interpreter import ModelError
from interpreter.formats.metadata import TensorMetadata, TokenizerMetadata, read_metadata
from interpreter.ir import Module

NOTHING = TensorMetadata()


@dataclass(frozen=True)
class Metadata:
    inputs: Mapping[str, TensorMetadata] = field(default_factory=dict)
    outputs: Mapping[str, TensorMetadata] = field(default_factory=dict)
    """These two by the entry point's names."""
    task: str | None = None
    """Ultralytics' word for what the model does."""
    problem: str | None = None
    """Why it cannot be read. The model runs all the same."""
    tokenizer: TokenizerMetadata | None = None
    vocabulary: bytes = field(default=b"", repr=False)
    """The content of its file."""

    @property
    def sample_rate(self) -> int | None:
        return next((own.sample_rate for own in self.inputs.values() if own.sample_rate), None)


def metadata_of(module: Module, signature: str | None) -> Metadata:
    entry = module.entry_point(signature)
    if entry.graph is not module.graphs[0]:
        return Metadata()
    if told := _ultralytics(module.attachments):
        # Its exporters state no normalization, and always expect pixels of 0 to 1.
        image, names = (
            replace(NOTHING, content="image", std=(255.0,)),
            {int(at): str(name) for at, name in told["names"].items()},
        )
        scores = replace(NOTHING, labels=tuple(names[at] for at in sorted(names)))
        return Metadata(
            dict.fromkeys(entry.input_names, image), dict.fromkeys(entry.output_names, scores), str(told["task"])
        )
    try:
        stated = read_metadata(module)
    except ModelError as error:
        return Metadata(problem=str(error))
    if stated is None:
        return Metadata()
    inputs, outputs = dict(zip(entry.input_names, stated.inputs)), dict(zip(entry.output_names, stated.outputs))
    vocabulary = module.attachments[stated.tokenizer.file] if stated.tokenizer else b""
    return Metadata(inputs, outputs, tokenizer=stated.tokenizer, vocabulary=vocabulary)


def _ultralytics(attachments: Mapping[str, bytes]) -> dict[str, Any] | None:
    """Earlier exporters write a Python dictionary, and later ones JSON."""
    for content in (content for content in attachments.values() if b"Ultralytics" in content[:1000]):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, RecursionError, LookupError, TypeError, AttributeError):
                told = parse(content.decode())
                if told["task"] and sorted(map(int, told["names"].keys())) == list(range(len(told["names"]))):
                    return dict(told)
    return None
