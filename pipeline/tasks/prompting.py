"""The planning that generation and multiple choice have in common."""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from pipeline.data.arrow.schemas import describe, is_list, is_struct_of, is_text
from pipeline.data.binding.tokens import FREE_LENGTH, tokenizer_mismatch
from pipeline.errors import JobRefused, flag_of, listed
from pipeline.predictors.language.prompts import Prompter
from pipeline.runners.language import LanguageModel, language_model
from pipeline.runners.model import Model
from pipeline.tasks.setup import JobSetup

_USUAL_NAMES = ("prompt", "messages", "question", "context", "text", "input_ids")


class Prompted(NamedTuple):
    """The first fields of a `PromptInvoker`."""

    model: Model
    language: LanguageModel
    prompter: Prompter
    column: str
    window: int


def prompted_models(setup: JobSetup, *, sequences: int) -> Iterator[Prompted]:
    """`sequences` is as `language_model` takes it. Raises `JobRefused`."""
    options = setup.options
    idle = [*options.given(("saved", "capture", "raw", "pair_output", "layers"))]
    for key in idle + [key for key in ("stream", "hop", "reduce", "preprocess") if getattr(setup.models[0].spec, key)]:
        raise JobRefused(f"{flag_of(key)} has no meaning for a task that prompts a language model; leave it out")
    column = _prompt_column(setup)
    has_ids = _holds_ids(setup.dataset.schema.field(column).type)
    for model in setup.models:
        language = language_model(model, options.label_output, model.spec.max_tokens, sequences=sequences)
        if language.length and (model.spec.max_tokens or 0) > language.length:
            raise JobRefused(f"--max-tokens is {model.spec.max_tokens:,}, but {model.name} takes {language.length:,}")
        vocabulary = language.logits.shape[-1]
        prompter = Prompter.of(model, setup.models, vocabulary, chats_by_default=bool(sequences))
        if prompter.tokenizer is None and not has_ids:
            raise JobRefused(f"the prompts are text, and {model.name} has no tokenizer; give --tokenizer")
        if prompter.tokenizer and (mismatch := tokenizer_mismatch(prompter.tokenizer, vocabulary)):
            raise JobRefused(f"{model.name} {mismatch}")
        if prompter.uses_template and not has_ids:
            _try_template(prompter)
            reason = "--chat, or its bundle has one; --no-chat gives the texts as they are"
            setup.choices.add(f"prompts of {model.name}", "in its chat template", reason, announce=True)
        window = model.spec.max_tokens or language.length or FREE_LENGTH
        yield Prompted(language.scoring.model, language, prompter, column, window)


def _try_template(prompter: Prompter) -> None:
    try:
        prompter.text("a")
    except ValueError as error:
        raise JobRefused(str(error)) from error


def _holds_ids(kind: pa.DataType) -> bool:
    return is_list(kind) and bool(pa.types.is_integer(kind.value_type))


def _holds_prompts(kind: pa.DataType) -> bool:
    return is_text(kind) or _holds_ids(kind) or (is_list(kind) and is_struct_of(kind.value_type, "role", "content"))


def _prompt_column(setup: JobSetup) -> str:
    options = setup.options
    dataset = setup.dataset
    for name in setup.text.text:
        dataset.require(name, "--text")
        if not _holds_prompts((field := dataset.schema.field(name)).type):
            raise JobRefused(f"--text: column {name!r} is {describe(field)}, and not text, messages or token ids")
    others = {options.label, *options.choices, *options.group_by, options.unit, *dataset.row_ids}
    fitting = [field.name for field in dataset.schema if _holds_prompts(field.type) and field.name not in others]
    usual = [name for name in fitting if name.lower() in _USUAL_NAMES]
    columns = setup.text.text or usual or [name for name in fitting if name not in options.keep] or fitting
    if len(columns) != 1:
        raise JobRefused(f"say which column has the prompts, with one --text; there are {listed(dataset.schema.names)}")
    setup.choices.add("prompts", f"column {columns[0]!r}", "--text, or no other column fits")
    return columns[0]
