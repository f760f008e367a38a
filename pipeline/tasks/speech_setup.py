"""Which kind of speech model a file is, and its vocabulary."""

import json
import os

from interpreter import TensorSpec
from pipeline.data.transforms.vocabularies import file_beside, open_tokenizer, settings_beside
from pipeline.errors import JobRefused, cause_of, flag_of
from pipeline.job.fields import HUB
from pipeline.labels.names_file import read_names
from pipeline.predictors.speech import whisper
from pipeline.predictors.speech.ctc import CtcInvoker
from pipeline.predictors.speech.transcripts import SpeechInvoker
from pipeline.runners.language import at_signatures
from pipeline.runners.model import Model
from pipeline.storage.location import read_bytes
from pipeline.storage.text import decoded
from pipeline.tasks.setup import JobSetup
from pipeline.tensors import sample_shape

_BLANKS = ("<blank>", "<blk>", "<pad>", "[PAD]", "_", "-")


def speech_invokers(setup: JobSetup) -> list[SpeechInvoker]:
    """Raises `JobRefused`."""
    idle = [*setup.options.given(("saved", "capture", "raw", "pair_output", "layers"))]
    for key in idle + [key for key in ("stream", "hop", "reduce") if getattr(setup.models[0].spec, key)]:
        raise JobRefused(f"{flag_of(key)} has no meaning for transcription; leave it out")
    return [_whisper(model) or _ctc(model, setup) for model in setup.models]


def _whisper(model: Model) -> whisper.WhisperInvoker | None:
    parts = at_signatures(model, model.signatures) if len(model.signatures) > 1 else [model]
    encoders = [part for part in parts if [spec.shape[-1:] for spec in part.inputs] == [(whisper.FRAMES,)]]
    if not encoders or len(encoders[0].inputs[0].shape) != 3:
        return None
    encoder = encoders[0]
    decoders = [part for part in parts if sorted(len(spec.shape) for spec in part.inputs) in ([2, 3], [2, 3, 4])]
    gives_ids = encoder.output_specs[0].dtype.kind == "i" and not encoder.output_specs[0].quantization
    if not (gives_ids or decoders):
        raise JobRefused(
            f"{model.name} is Whisper's encoder alone; export it with a second signature that takes the encoder's "
            "output, the tokens and a causal mask"
        )
    location = model.spec.tokenizer
    if not location or (tokenizer := open_tokenizer(location)).id_of(whisper.START) is None:
        raise JobRefused(f"{model.name} takes Whisper's features; give its --tokenizer, such as openai/whisper-tiny")
    if model.sample_rate != whisper.SAMPLE_RATE:
        raise JobRefused(f"Whisper takes {whisper.SAMPLE_RATE:,} Hz; give that as --sample-rate")
    settings = settings_beside(location, "generation_config.json")
    suppressed = (settings.get(key) or [] for key in ("suppress_tokens", "begin_suppress_tokens"))
    return whisper.WhisperInvoker(encoder, None if gives_ids else decoders[0], tokenizer, *suppressed)


def _ctc(model: Model, setup: JobSetup) -> CtcInvoker:
    scores = [spec for spec in model.output_specs if setup.options.label_output in (None, spec.name)]
    scores = [spec for spec in scores if len(spec.shape) > 1 and spec.shape[-1] > 1]
    if len(scores) != 1:
        raise JobRefused(
            f"transcription needs one output of {model.name} with scores for each frame; give --label-output"
        )
    audio, *others = model.inputs
    takes_samples = len(sample_shape(audio)) == 1
    if others and not (takes_samples and [spec.shape for spec in others] == [audio.shape]):
        raise JobRefused(f"transcription feeds the audio and its mask, and {model.name} has other inputs too")
    settings = settings_beside(model.spec.tokenizer, "preprocessor_config.json")
    standardizes = bool(settings.get("do_normalize")) and takes_samples
    if standardizes:
        setup.choices.add(f"audio of {model.name}", "standardized", "preprocessor_config.json says so")
    letters = _letters(model, setup.options.labels_file, scores[0])
    return CtcInvoker(model, scores[0], letters, _blank(model, letters, scores[0]), takes_samples, standardizes)


def _letters(model: Model, labels_file: str | None, scores: TensorSpec) -> list[str]:
    if labels_file:
        names = read_names(labels_file, scores.shape[-1]).by_index
        return [names.get(index) or " " for index in range(max(names) + 1)]
    if not (location := model.spec.tokenizer):
        raise JobRefused(f"give the letters of {model.name}: its vocab.json as --tokenizer, or a --labels-file")
    try:
        is_file = not (location.startswith(HUB) or os.path.isdir(location))
        content = read_bytes(location) if is_file else file_beside(location, "vocab.json")
        stated = (
            json.loads(decoded(content, "it")) if content and content.lstrip(b"\xef\xbb\xbf \r\n")[:1] == b"{" else {}
        )
    except (OSError, ValueError) as error:
        raise JobRefused(f"cannot read the vocabulary {location}: {cause_of(error)}") from error
    if stated and all(isinstance(index, int) for index in stated.values()):
        if sorted(stated.values()) != list(range(len(stated))):
            raise JobRefused(f"the vocabulary {location} does not number its letters from 0 without gaps")
        return sorted(stated, key=stated.__getitem__)
    tokenizer = open_tokenizer(location)
    return [tokenizer.token_of(index) for index in range(tokenizer.size)]


def _blank(model: Model, letters: list[str], scores: TensorSpec) -> int:
    """A vocabulary that is one short lacks just the blank, which then comes last."""
    if len(letters) == scores.shape[-1] - 1:
        return len(letters)
    if len(letters) != scores.shape[-1]:
        raise JobRefused(f"{model.name} scores {scores.shape[-1]:,} letters, and its vocabulary has {len(letters):,}")
    if (blank := next((mark for mark in _BLANKS if mark in letters), None)) is None:
        raise JobRefused(f"cannot tell which letter of {model.name} is the blank; call it <blank> in the vocabulary")
    return letters.index(blank)
