"""What every step and every filter must obey, checked on seeded inputs."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial

import numpy as np

from minidecode.decoders.own import random_parameters
from minidecode.filters import Filter
from minidecode.step import Array, Step, Tokens, log_softmax, softmax
from minidecode.testing.inputs import as_floats
from minidecode.testing.repeatable import RANDOM_FILTER, is_repeatable

OPTIONAL_LAWS = ("input", "shift", "permutation", "batch")


def assert_step_contract(
    step: Step,
    twin: Step | None = None,
    *,
    prompt: Tokens = (),
    longest: int = 12,
    calls: int = 60,
    tolerance: float = 1e-3,
    seed: int = 0,
) -> None:
    """Check that each row of a step depends on its own prefix alone, whatever the earlier calls.

    The step gets the batches that decoders send: extended, branched, rewound, repeated and of mixed
    lengths. Its log-probabilities must be within `tolerance` of those that `twin`, the same model
    without a cache, gives each prefix alone. With no twin, the step is compared with itself. Every
    prefix is the `prompt` and 1 to `longest` more tokens.
    """
    if calls < 2 or longest < 1:
        raise ValueError("calls must be at least 2, and longest at least 1")
    reference = twin or step
    vocab_size = as_floats(reference([(*prompt, 0)])).shape[-1]
    answers = []
    for outputs in _batches(np.random.default_rng(seed), vocab_size, longest, calls):
        batch = [prompt + output for output in outputs]
        logits = as_floats(returned := step(list(batch)))
        shape = (len(batch), vocab_size)
        _require(logits.shape == shape, f"the logits of {batch} are {logits.shape}, not {shape}")
        _require(np.isfinite(logits.max(axis=-1)).all(), f"{batch} gave NaN, +inf or only -inf")
        answers.append((batch, logits, returned))

    for call, (batch, logits, returned) in enumerate(answers):
        intact = np.array_equal(logits, as_floats(returned))
        _require(intact, f"a later call overwrote the logits of {batch}")
        for prefix, row in zip(batch, logits):
            ours, right = log_softmax(row), log_softmax(as_floats(reference([prefix]))[0])
            token = int(np.isclose(ours, right, rtol=0, atol=tolerance).argmin())
            _require(
                np.isclose(ours[token], right[token], rtol=0, atol=tolerance),
                f"after {prefix}, token {token} has log-probability {ours[token]:.6g}, but "
                f"{right[token]:.6g} when that prefix is run alone\n  in call {call + 1}: {batch}"
                f"\n  the call before: {answers[call - 1][0] if call else 'none'}",
            )


def _batches(
    rng: np.random.Generator, vocab_size: int, longest: int, calls: int
) -> Iterator[list[Tokens]]:
    """Batches of prefixes, each made by changing an earlier prefix as some decoder might."""
    alphabet = rng.permutation(vocab_size)[:3]  # so few that prefixes often share a start or an end

    def tokens(count: int) -> Tokens:
        return tuple(rng.choice(alphabet, count).tolist())

    def vary(old: Tokens) -> Tokens:
        cut = int(rng.integers(len(old)))
        extended, extended_by_3, rewound = old + tokens(1), old + tokens(3), old[: cut + 1]
        branched, edited = old[:cut] + tokens(1), old[:cut] + tokens(1) + old[cut + 1 :]
        moves = [extended, extended, extended, extended_by_3, rewound, branched, edited, old]
        return moves[rng.integers(len(moves))][:longest]

    seen = [tokens(1)]
    for _ in range(calls):
        pool = seen[-4:] if rng.random() < 0.8 else seen
        batch = [vary(pool[i]) for i in rng.integers(len(pool), size=rng.integers(1, 5))]
        seen += batch
        yield batch


def assert_filter_contract(
    apply: Filter, *, vocab_size: int = 100, skip: Collection[str] = (), seed: int = 0
) -> None:
    """Check a filter on flat, peaked, tied, huge and partly forbidden logits, in both float widths.

    It must return a distribution of the same shape, keep forbidden tokens forbidden, and not be
    random. Unless you `skip` them, four laws say that it leaves its argument alone ("input"), and
    gives the same distribution when a constant is added ("shift"), ids are reordered
    ("permutation") or rows are stacked ("batch").
    """
    skip = [skip] if isinstance(skip, str) else skip
    if unknown := set(skip) - set(OPTIONAL_LAWS):
        raise ValueError(f"only {OPTIONAL_LAWS} can be skipped, not {sorted(unknown)}")
    if vocab_size < 2:
        raise ValueError("vocab_size must be at least 2")
    random = f"{RANDOM_FILTER}. To check the rest, give it the same seed in every call"
    _require(not random_parameters(apply), random)
    filtered = partial(_filtered, apply, "input" in skip)
    rng = np.random.default_rng(seed)
    # Rounding may move a token across a cutoff, and ties may be broken in any way. So the laws that
    # compare two results use only these rows: float64, and with no ties.
    rows = rng.normal(size=(12, vocab_size)) * np.geomspace(0.1, 30, 12)[:, None]
    rows[::3, rng.permutation(vocab_size)[: vocab_size // 2]] = -np.inf
    one_allowed = np.where(np.arange(vocab_size) == 1, -3.0, -np.inf)
    flat = np.zeros(vocab_size)
    for row in [*rows, *rows.round(), *(rows * 1e4), *(rows - 1e3), one_allowed, flat]:
        filtered(row)
        filtered(row.astype(np.float32))
    for row in rows:
        _require(is_repeatable(partial(filtered, row), repeats=50), random, row)

    def require_law(law: str, results: Iterable[Array]) -> None:
        for row, after in zip(rows, results):
            before = filtered(row)
            token = abs(after - before).argmax()
            change = f"token {token} has probability {before[token]:.4g}, then {after[token]:.4g}"
            _require(abs(after - before)[token] < 1e-3, f"the {law} law fails: {change}", row)

    if "shift" not in skip:
        require_law("shift", map(filtered, rows + 1000))
    if "permutation" not in skip:
        order = rng.permutation(vocab_size)
        require_law("permutation", [filtered(row[order])[order.argsort()] for row in rows])
    if "batch" not in skip:
        require_law("batch", filtered(rows))


def _filtered(apply: Filter, in_place: bool, logits: Array) -> Array:
    """The filtered probabilities, after the checks that every call must pass."""
    given = logits.copy()
    result = as_floats(apply(given))
    intact = in_place or np.array_equal(given, logits)
    _require(intact, 'the filter changed its input. To allow that, pass skip=["input"]', logits)
    _require(result.shape == logits.shape, f"the filter returned shape {result.shape}", logits)
    _require((result < np.inf).all(), "the filter returned NaN or +inf", logits)
    _require((result.max(axis=-1) > -np.inf).all(), "the filter removed every token", logits)
    probs = softmax(result)
    _require(not probs[logits == -np.inf].any(), "the filter revived a forbidden token", logits)
    return probs


def _require(holds: object, fault: str, logits: Array | None = None) -> None:
    """Not `assert`, which `python -O` would skip."""
    if holds:
        return
    if logits is not None:
        start = np.array2string(logits.flat[:6], precision=4, max_line_width=200)
        kind = "a batch" if logits.ndim > 1 else "a row"
        fault += f"\n  given {kind} of {logits.dtype}, of shape {logits.shape}, that starts {start}"
    raise AssertionError(fault)
