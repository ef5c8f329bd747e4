import numpy as np
from numpy.random import Generator

from minidecode.homework.exercise import EXP_OVERFLOWS, Exercise, Mistake
from minidecode.homework.exercises.causal_attention import heads, mask_for, with_large_scores
from minidecode.homework.inputs import Function, Inputs, normal
from minidecode.models import layers, t5
from minidecode.step import Array


def t5_attention(
    kind: str, queries: Array, keys: Array, values: Array, table: Array, max_distance: int
) -> Array:
    """One head of T5's attention, in each of its three uses. Return an array (N, d).

        softmax(queries @ keys.T + bias) @ values         over each row, with no sqrt(d)

    queries is (N, d), and keys and values are (S, d). `kind` says what the bias (N, S) is.

    "cross": the queries are the output's, and the keys the source's. Positions in two different
    texts cannot be compared, and all of the source may be seen, so the bias is 0.

    Otherwise all are of one text: the keys are at positions 0 to S - 1, and the queries at the last
    N of those. The bias is a learned number from `table` (T,), where T is a multiple of 4. It
    depends only on the distance, which is abs(the key's position - the query's):

        kind         the key is not after the query       the key is after the query
        "decoder"    table[bucket(distance, T)]           -inf
        "encoder"    table[bucket(distance, T // 2)]      table[T // 2 + bucket(distance, T // 2)]

    Of n buckets, half hold one small distance each, and the rest grow wider and wider:

        bucket(distance, n) = distance                                    if distance < n / 2
                            = min(n / 2 + floor(along * n / 2), n - 1)    otherwise
        along               = log(distance / (n / 2)) / log(max_distance / (n / 2))

    max_distance is above T / 2. Here the distances 4, 3, 2, 1, 0 get the buckets 3, 2, 2, 1, 0:

    >>> query, keys, table = np.zeros((1, 5)), np.zeros((5, 5)), np.log([4.0, 3.0, 1.0, 1.0])
    >>> t5_attention("decoder", query, keys, np.eye(5), table, 7).round(2).tolist()
    [[0.1, 0.1, 0.1, 0.3, 0.4]]
    >>> t5_attention("cross", query, keys, np.eye(5), table, 7).round(2).tolist()
    [[0.2, 0.2, 0.2, 0.2, 0.2]]

    In the encoder, the first of three queries takes the table's entries 0, 3 and 3:

    >>> zeros, table = np.zeros((3, 3)), np.log([6.0, 1.0, 1.0, 2.0])
    >>> t5_attention("encoder", zeros, zeros, np.eye(3), table, 7)[0].round(2).tolist()
    [0.6, 0.2, 0.2]
    """
    bias = bias_for(kind, offsets(queries, keys), table, max_distance)
    return layers.attention(t5.unscaled(queries), keys, values, bias + mask(kind, queries, keys))


def offsets(queries: Array, keys: Array) -> Array:
    """Each key's position minus each query's: (N, S)."""
    return np.arange(len(keys)) - np.arange(len(keys) - len(queries), len(keys))[:, None]


def bias_for(kind: str, offset: Array, table: Array, max_distance: int) -> Array:
    if kind == "cross":
        return np.zeros(offset.shape)
    return table[t5.relative_position_bucket(offset, kind == "encoder", len(table), max_distance)]


def mask(kind: str, queries: Array, keys: Array) -> Array | float:
    return mask_for(queries, keys) if kind == "decoder" else 0.0


# Each is (T, max_distance). With these, along * n / 2 is never close to a whole number, except at
# its two ends. So right answers cannot get different buckets by rounding.
BUCKETS = (4, 7), (8, 11), (16, 21)


def cases(rng: Generator, kind: str, *sizes: tuple[int, int, int]) -> Inputs:
    for arrays in heads(rng, *sizes):
        for count, max_distance in BUCKETS:
            yield kind, *arrays, normal(rng, count), max_distance


def ordinary_inputs(rng: Generator) -> Inputs:
    for size in (2, 2, 1), (3, 3, 2), (7, 7, 4):
        for kind in "cross", "decoder", "encoder":
            yield from cases(rng, kind, size)


def edge_cases(rng: Generator) -> Inputs:
    """A source longer or shorter than the output, a decoder with more keys than queries, as with
    a cache, and distances past max_distance."""
    yield from cases(rng, "cross", (2, 5, 3), (5, 2, 3))
    yield from cases(rng, "decoder", (1, 3, 1), (2, 6, 2), (30, 30, 2))
    yield from cases(rng, "encoder", (1, 1, 1), (30, 30, 2))


def numerical_range(rng: Generator) -> Inputs:
    """Scores as far from 0 as 2,000, where exp fails."""
    for arrays in with_large_scores(heads(rng, (4, 4, 2))):
        for kind in "cross", "decoder", "encoder":
            yield kind, *arrays, np.round(4 * normal(rng, 8)) / 4, 11  # exact in float32


def treating(kind: str, bias_as: str, mask_as: str) -> Function:
    """A wrong solution, in which one kind has the bias or the mask of another."""

    def wrong(given: str, q: Array, k: Array, v: Array, table: Array, most: int) -> Array:
        if given != kind:
            return t5_attention(given, q, k, v, table, most)
        bias = bias_for(bias_as, offsets(q, k), table, most) + mask(mask_as, q, k)
        return layers.attention(t5.unscaled(q), k, v, bias)

    return wrong


def with_offsets(change: Function) -> Function:
    """A wrong solution, whose bias comes from change(kind, the right offsets)."""

    def wrong(kind: str, q: Array, k: Array, v: Array, table: Array, most: int) -> Array:
        bias = bias_for(kind, change(kind, offsets(q, k)), table, most)
        return layers.attention(t5.unscaled(q), k, v, bias + mask(kind, q, k))

    return wrong


def with_own_key_after(kind: str, q: Array, k: Array, v: Array, table: Array, most: int) -> Array:
    if kind == "encoder":
        table = np.concatenate([table[[len(table) // 2]], table[1:]])
    return t5_attention(kind, q, k, v, table, most)


EXERCISE = Exercise(
    t5_attention,
    aspects=[ordinary_inputs, edge_cases, numerical_range],
    mistakes=[
        Mistake(
            "divides the scores by sqrt(d)",
            "Most transformers do, but T5 was trained without that.",
            lambda kind, q, *others: t5_attention(kind, q / q.shape[1] ** 0.5, *others),
        ),
        Mistake(
            "masks the source",
            "The whole source is known before the first token of the output is written.",
            treating("cross", bias_as="cross", mask_as="decoder"),
            treating("encoder", bias_as="encoder", mask_as="decoder"),
        ),
        Mistake(
            "adds a position bias in cross-attention",
            "How far is a token of the output from a token of the source?",
            treating("cross", bias_as="encoder", mask_as="cross"),
            treating("cross", bias_as="decoder", mask_as="cross"),
        ),
        Mistake(
            "lets the decoder see the future",
            "Should the first token's result change when a later value does?",
            treating("decoder", bias_as="decoder", mask_as="encoder"),
        ),
        Mistake(
            "gets the direction from a query to a key wrong",
            "In the encoder, which keys take their bias from the second half of the table?",
            with_offsets(lambda kind, offset: -offset if kind == "encoder" else offset),
            with_offsets(lambda kind, offset: -abs(offset)),
        ),
        Mistake(
            "counts a token's own key as after it",
            "In the encoder, which entry of the table is for a distance of 0?",
            with_own_key_after,
        ),
        Mistake(
            "puts the first query at position 0",
            "With one query and three keys, how far is the query from the first key?",
            with_offsets(lambda kind, offset: offset - offset[0, 0]),
            lambda kind, q, k, v, *others: (
                t5_attention(kind, q, k[: len(q)], v[: len(q)], *others)
                if kind == "decoder"
                else t5_attention(kind, q, k, v, *others)
            ),
        ),
        EXP_OVERFLOWS,
    ],
)
