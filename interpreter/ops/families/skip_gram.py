"""SKIP_GRAM."""

from collections.abc import Iterator

import numpy as np

from interpreter.ir.types import Array, DType
from interpreter.ops.contract.context import DATA_DEPENDENT, Execute, Op, require
from interpreter.ops.contract.registry import operator


@operator("SKIP_GRAM", dtypes=(DType.STRING,))
def skip_gram(op: Op) -> Execute:
    size, skip, shorter = (op.options[name] for name in ("ngram_size", "max_skip_size", "include_all_ngrams"))
    require(op.input(0).size and size > 0, "it needs a text, and an ngram_size")
    op.returns((DATA_DEPENDENT,))

    def grams(words: list[bytes], chosen: list[bytes], at: int) -> Iterator[bytes]:
        """Yields the n-grams that continue from the word `at`, the longer ones first, as LiteRT orders them."""
        chosen = [*chosen, words[at]]
        for following in range(at + 1, min(at + skip + 2, len(words))) if len(chosen) < size else ():
            yield from grams(words, chosen, following)
        if shorter or len(chosen) == size:
            yield b" ".join(chosen)

    def of_text(text: bytes) -> Array:
        words = text.split()
        starts = range(len(words) if len(words) >= size else 0)
        return np.array([gram for at in starts for gram in grams(words, [], at)], object)

    return lambda rows: [of_text(texts.flat[0]) for texts in rows.reshape(len(rows), -1)]
