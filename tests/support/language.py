"""A tiny causal language model in each form that such models are exported in, and the same in numpy."""

import numpy as np
import tokenizers
from scipy.special import log_softmax

from interpreter.ir import Module
from interpreter.ir.module import Signature
from tests.support.builder import Builder

VOCABULARY, WIDTH, PLACES = 40, 8, 64
WORDS = [*(f"w{id_}" for id_ in range(VOCABULARY - 1)), "<b>&"]


def word_tokenizer(path):
    made = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: id_ for id_, word in enumerate(WORDS)}, "w0"))
    made.pre_tokenizer = tokenizers.pre_tokenizers.Split(" ", "removed")
    made.save(str(path))
    return path


def as_text(ids):
    return " ".join(WORDS[id_] for id_ in ids)


class TinyModel:
    """A token's logits follow from itself, its place, and the mean of all tokens up to it."""

    def __init__(self, noise=0.0):
        shapes = (VOCABULARY, WIDTH), (PLACES, WIDTH), (VOCABULARY, WIDTH)
        self.words, self.places, self.head = (
            np.random.default_rng(at).normal(0, 0.7, s).astype("f4") for at, s in enumerate(shapes)
        )
        self.head += np.random.default_rng(9).normal(0, noise, self.head.shape).astype("f4")

    def logits(self, ids):
        """For the token after these."""
        words = self.words[ids].astype(float)
        return self.head @ (words[-1] + self.places[len(ids) - 1] + words.mean(axis=0))

    def document(self, length, rng, window=16, stride=8):
        """Drawn from the model, so that it scores well on it."""
        ids = rng.integers(VOCABULARY, size=min(length, 1)).tolist()
        while len(ids) < length:
            chances = np.exp(log_softmax(self.logits(ids[_context_start(len(ids), window, stride) :])))
            ids.append(int(rng.choice(VOCABULARY, p=chances)))
        return ids

    def log_chances(self, ids, window, stride):
        """For each token but the first, one at a time."""
        rows = [self.logits(ids[_context_start(at, window, stride) : at]) for at in range(1, len(ids))]
        return log_softmax(rows, axis=1) if rows else np.empty((0, VOCABULARY))

    def plain(self, tokens=16, mask=False, scale=None):
        """With -1 tokens it takes any number."""
        b = Builder()
        ids = b.input((1, tokens), "int32", name="input_ids")
        words = b.op("GATHER", self.words, ids, out=b.tensor((1, tokens, WIDTH)))
        ones = b.op("CAST", b.op("GREATER", ids, -1, out=b.tensor((1, tokens), "bool")), out=b.tensor((1, tokens)))
        if mask:
            ones = b.op("CAST", b.input((1, tokens), "int64", name="attention_mask"), out=b.tensor((1, tokens)))
        counts = b.op("CUMSUM", ones, 1)
        places = b.op("CAST", b.op("MAXIMUM", b.op("SUB", counts, 1.0), 0.0), out=b.tensor((1, tokens), "int32"))
        means = b.op("DIV", b.op("CUMSUM", words, 1), b.op("EXPAND_DIMS", counts, 2, out=b.tensor((1, tokens, 1))))
        logits = self._logits(b, words, places, means, tokens)
        if scale:
            logits.name = "real"
            logits = b.op(
                "QUANTIZE", logits, out=b.tensor((1, tokens, VOCABULARY), "int16", scale=scale, name="logits")
            )
        return b.finish(logits)

    def cached(self, length=16, prefill=(4,), mask=False, prefill_logits=False, recurrent=False, in_place=True):
        """As litert-torch exports: `prefill_N` and `decode`, which pass a cache on.

        Without `in_place`, it does something to the cache that keeps it from staying in place.
        """
        sizes = {**{f"prefill_{size}": size for size in prefill}, "decode": 1}
        graphs = {
            key: self._step(size, length, mask, prefill_logits or size == 1, recurrent, in_place)
            for key, size in sizes.items()
        }
        signatures = [
            Signature(
                key,
                graph,
                *({v.name.strip("'"): at for at, v in enumerate(side)} for side in (graph.inputs, graph.outputs)),
            )
            for key, graph in graphs.items()
        ]
        return Module(list(graphs.values()), signatures)

    def _step(self, size, length, has_mask, has_logits, is_recurrent, in_place):
        b = Builder()
        cache = b.input((1, length, WIDTH), name="kv_cache_k_0")
        ids, places = b.input((1, size), "int32", name="tokens"), b.input((size,), "int32", name="input_pos")
        words = b.op("GATHER", self.words, ids, out=b.tensor((1, size, WIDTH)))
        corner = b.op("MUL", b.op("GATHER", places, [0, 0, 0], out=b.tensor((3,), "int32")), [0, 1, 0])
        cache = b.op(
            "DYNAMIC_UPDATE_SLICE", cache, words, corner, out=b.tensor((1, length, WIDTH), name="kv_cache_k_0'")
        )
        if has_mask:
            mask = b.op(
                "RESHAPE",
                b.input((1, 1, size, length), name="mask"),
                [1, size, length],
                out=b.tensor((1, size, length)),
            )
        else:
            column = b.op("RESHAPE", places, [1, size, 1], out=b.tensor((1, size, 1), "int32"))
            hidden = b.op("LESS", column, np.arange(length, dtype="i4"), out=b.tensor((1, size, length), "bool"))
            mask = b.op("MUL", b.op("CAST", hidden, out=b.tensor((1, size, length))), -1e9)
        read = cache if in_place else b.op("MINIMUM", cache, 99.0)
        means = b.op("BATCH_MATMUL", b.op("SOFTMAX", mask, beta=1.0), read, out=b.tensor((1, size, WIDTH)))
        places = b.op("RESHAPE", places, [1, size], out=b.tensor((1, size), "int32"))
        caches = [cache]
        if is_recurrent:
            calls = b.input((1, length), name="kv_cache_c_1")
            caches.append(b.op("ADD", calls, np.float32(size / 50), out=b.tensor((1, length), name="kv_cache_c_1'")))
            means = b.op("ADD", means, b.op("MEAN", calls, [1], out=b.tensor((1,))))
        return b.subgraph(*caches, *([self._logits(b, words, places, means, size)] if has_logits else []))

    def _logits(self, b, words, places, means, tokens):
        hidden = b.op(
            "ADD", b.op("ADD", words, means), b.op("GATHER", self.places, places, out=b.tensor((1, tokens, WIDTH)))
        )
        out = b.tensor((1, tokens, VOCABULARY), name="logits")
        return b.op("FULLY_CONNECTED", hidden, self.head, None, out=out, keep_num_dims=True)


def _context_start(target, window, stride):
    """Of the first window that can predict the token at `target`."""
    return next(start for start in range(0, target, stride) if target - start <= window)
