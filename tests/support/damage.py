"""Small random changes to text files, of the kinds that reach past a parser's first check."""

import re

_WORDS = [
    *rb'null true [] {} "" -1 0 1 1.5 1e999 NaN 99999999999999999999999 "x" [[1]] {"a":1}'.split(),
    *(rb'"\ud800"', rb'"\u0000"', b".png"),
    *(b"\n", b"\r", b" ", b"\t", b",", b";", b":", b'"', b"'", b"", b"\xff", b"\0", b"<a>", b"&", b"*", b"#"),
    *("²".encode(), "٣".encode(), b"9" * 5000, b"[" * 3000),
]


def damaged(content, rng):
    parts = re.findall(rb'"[^"\n]*"|\[[^][]*\]|[\w.]+|.', content, re.DOTALL)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(parts))
        parts[at] = rng.choice(
            [rng.choice(_WORDS), rng.choice(_WORDS), parts[at] + rng.choice(_WORDS), rng.choice(parts)]
        )
    return b"".join(parts[: rng.choice([None] * 19 + [at])])
