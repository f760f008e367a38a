"""Exports the two speech models of docs/audio.md. It needs litert-torch and transformers.

python benchmarks/export_speech.py FOLDER
"""

import sys
from pathlib import Path

import litert_torch
import torch
import transformers

SECONDS = 5
WHISPER_TOKENS = 64


class Letters(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")

    def forward(self, samples: torch.Tensor) -> torch.Tensor:
        return self.model(samples).logits


class Encoder(torch.nn.Module):
    def __init__(self, whisper: torch.nn.Module) -> None:
        super().__init__()
        self.encoder = whisper.model.encoder

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.encoder(features).last_hidden_state


class Decoder(torch.nn.Module):
    def __init__(self, whisper: torch.nn.Module) -> None:
        super().__init__()
        self.decoder = whisper.model.decoder
        self.head = whisper.proj_out

    def forward(self, encoded: torch.Tensor, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = self.decoder(tokens, attention_mask=mask, encoder_hidden_states=encoded, use_cache=False)
        return self.head(states.last_hidden_state)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    litert_torch.convert(Letters().eval(), (torch.zeros(1, SECONDS * 16_000),)).export(str(folder / "wav2vec2.tflite"))
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny").eval()
    tokens = torch.zeros(1, WHISPER_TOKENS, dtype=torch.int32)
    mask = torch.zeros(1, 1, WHISPER_TOKENS, WHISPER_TOKENS)
    both = litert_torch.signature("encode", Encoder(whisper).eval(), (torch.zeros(1, 80, 3000),))
    both = both.signature("decode", Decoder(whisper).eval(), (torch.zeros(1, 1500, 384), tokens, mask))
    both.convert().export(str(folder / "whisper_tiny.tflite"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
