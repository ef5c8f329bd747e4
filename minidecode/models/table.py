"""A toy model that you can check by hand: a table from each prefix to its next words."""

from collections.abc import Mapping, Sequence

import numpy as np

from minidecode.step import Array, Tokens


class Table:
    """A `Step` over words. "." ends a sentence, and follows any prefix that is not in the table.

    >>> coin = Table({"": {"heads": 0.5, "tails": 0.5}})
    >>> coin.words, np.exp(coin([(), coin.encode("heads")])).tolist()
    (['.', 'heads', 'tails'], [[0.0, 0.5, 0.5], [1.0, 0.0, 0.0]])
    """

    eos = (0,)

    def __init__(self, rows: Mapping[str, Mapping[str, float]]) -> None:
        self.rows = rows
        self.words = list(dict.fromkeys([".", *(word for row in rows.values() for word in row)]))

    def __call__(self, prefixes: Sequence[Tokens]) -> Array:
        rows = [self.rows.get(self.decode(prefix), {".": 1.0}) for prefix in prefixes]
        with np.errstate(divide="ignore"):
            return np.log([[row.get(word, 0.0) for word in self.words] for row in rows])

    def encode(self, text: str) -> Tokens:
        return tuple(self.words.index(word) for word in text.split())

    def decode(self, tokens: Sequence[int]) -> str:
        return " ".join(self.words[token] for token in tokens)


# Greedy takes "the" and ends at .51 * .4 = .204. The best sentence is "a dog", at .49 * .9 = .441.
GARDEN_PATH = Table(
    {
        "": {"the": 0.51, "a": 0.49},
        "the": {"cat": 0.4, "dog": 0.35, "bird": 0.25},
        "a": {"dog": 0.9, "cat": 0.1},
    }
)
