"""Export all-MiniLM-L6-v2 at 32 tokens as `.circle`, for `benchmarks.kernels --minilm`.

It needs an environment of its own, since circleval does not depend on PyTorch:

    pip install torch==2.13.0 tico==0.3.0 transformers
    python -P benchmarks/export_minilm.py minilm.circle
"""

import sys

import tico
import torch
from transformers import AutoModel

TOKENS = 32


class SentenceEncoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bert = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", attn_implementation="eager")

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        positions = torch.arange(TOKENS)[None]
        hidden = self.bert.embeddings(input_ids=ids, token_type_ids=torch.zeros_like(positions), position_ids=positions)
        hidden = self.bert.encoder(hidden, attention_mask=(1 - mask[:, None, None, :]) * -1e4).last_hidden_state
        return (hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


if __name__ == "__main__":
    example = torch.zeros(1, TOKENS, dtype=torch.int64), torch.ones(1, TOKENS)
    tico.convert(SentenceEncoder().eval(), example, strict=False).save(sys.argv[1])
