"""The filters' laws, their worked cases, and their agreement with transformers."""

import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minidecode import filters
from minidecode.decoders.sampling import inverse_cdf
from minidecode.step import DeadEnd, softmax
from minidecode.testing import assert_filter_contract, strategies

fractions = st.floats(0, 1)
SETTINGS = {
    filters.temperature: st.floats(0, 1e9),
    filters.top_k: st.integers(0, 14),
    filters.top_p: fractions,
    filters.min_p: fractions,
    filters.typical: fractions,
    filters.epsilon: fractions,
    filters.eta: fractions,
}
TRUNCATING = list(SETTINGS)[1:]
every_filter = pytest.mark.parametrize("apply", SETTINGS)
both_widths = pytest.mark.parametrize("dtype", [np.float32, np.float64])
quick = settings(max_examples=50)


def kept(logits):
    return set(np.flatnonzero(logits > -np.inf).tolist())


def logs(probs, dtype=np.float64):
    with np.errstate(divide="ignore"):
        return np.log(np.array(probs, dtype))


def by_rank(logits):
    """The possible tokens, best first. Ties go to the lowest id."""
    return sorted(kept(logits), key=lambda token: (-logits[token], token))


# Laws


@every_filter
def test_each_filter_keeps_the_contract(apply):
    for value in (0, 1, 7) if apply is filters.top_k else (0.0, 0.01, 0.6, 1.0):
        assert_filter_contract(lambda logits, value=value: apply(logits, value))


@every_filter
@quick
@given(strategies.logits(), st.data())
def test_the_result_is_a_new_distribution_and_the_input_is_untouched(apply, logits, data):
    logits.flags.writeable = False
    result = apply(logits, data.draw(SETTINGS[apply]))
    assert (result.shape, result.dtype) == (logits.shape, logits.dtype)
    assert np.isfinite(result.max()) and kept(result) <= kept(logits)
    assert not np.shares_memory(result, logits)
    if apply in TRUNCATING:
        assert all(result[token] == logits[token] for token in kept(result))


@every_filter
@quick
@given(strategies.logits(huge=False), st.integers(-1000, 1000), st.data())
def test_a_shift_changes_nothing(apply, logits, shift, data):
    logits = np.round(logits * 64) / 64  # so that the shift itself is exact
    value = data.draw(SETTINGS[apply])
    assert np.allclose(softmax(apply(logits + shift, value)), softmax(apply(logits, value)))


@every_filter
@quick
@given(strategies.logits(rows=3), st.data())
def test_a_batch_equals_its_rows(apply, batch, data):
    value = data.draw(SETTINGS[apply])
    assert np.array_equal(apply(batch, value), [apply(row, value) for row in batch])


@pytest.mark.parametrize("apply", TRUNCATING)
@quick
@given(strategies.logits(), st.data())
def test_a_looser_setting_keeps_more(apply, logits, data):
    values = SETTINGS[apply].filter(bool) if apply is filters.top_k else fractions
    tight, loose = sorted(data.draw(st.tuples(values, values)))
    if apply in (filters.min_p, filters.epsilon, filters.eta):
        tight, loose = loose, tight
    assert kept(apply(logits, tight)) <= kept(apply(logits, loose))


@given(strategies.logits(), strategies.filter_settings())
def test_no_chain_of_filters_leaves_nothing(logits, chosen):
    for apply in strategies.filters_of(chosen):
        logits = apply(logits)
    assert softmax(logits).sum() == pytest.approx(1)


@given(strategies.logits())
def test_the_neutral_settings_keep_everything(logits):
    for apply, neutral in zip(TRUNCATING, [0, 1, 0, 1, 0, 0], strict=True):
        assert np.array_equal(apply(logits, neutral), logits), apply


@given(strategies.logits(), st.integers(1, 14))
def test_top_k_keeps_exactly_the_k_best(logits, k):
    assert kept(filters.top_k(logits, k)) == set(by_rank(logits)[:k])


@given(strategies.logits(), st.floats(0, 1, exclude_max=True))
def test_the_nucleus_is_the_fewest_best_tokens_that_reach_p(logits, p):
    ranked, nucleus = by_rank(logits), kept(filters.top_p(logits, p))
    assert nucleus == set(ranked[: len(nucleus)])
    probs = softmax(logits.astype(float))[ranked[: len(nucleus)]]
    assert probs.sum() >= p - 2e-6
    assert len(nucleus) == 1 or probs[:-1].sum() < p


@both_widths
@pytest.mark.parametrize("spread", [0.0, 1.0, 3.0, 8.0])
def test_the_same_holds_on_a_real_sized_vocabulary_with_many_ties(dtype, spread):
    batch = np.random.default_rng(0).normal(0, spread, (2, 49_152)).round(1).astype(dtype)
    for row, logits in enumerate(batch):
        ranked = np.argsort(-logits, kind="stable")
        mass = softmax(logits.astype(float))[ranked].cumsum()
        for k in (1, 50, 5000):
            assert kept(filters.top_k(batch, k)[row]) == set(ranked[:k])
        for p in (0.1, 0.9, 0.999):
            nucleus = kept(filters.top_p(batch, p)[row])
            assert nucleus == set(ranked[: len(nucleus)])
            assert mass[len(nucleus) - 1] >= p - 2e-6
            assert len(nucleus) == 1 or mass[len(nucleus) - 2] < p


@given(strategies.logits(huge=False), st.floats(0.05, 20))
def test_temperature_raises_probabilities_to_a_power(logits, t):
    powers = softmax(logits.astype(float)) ** (1 / t)
    assert np.allclose(softmax(filters.temperature(logits, t)), powers / powers.sum(), atol=1e-5)


@given(strategies.logits())
def test_the_tightest_settings_are_greedy(logits):
    for apply, value in [(filters.temperature, 0), (filters.top_k, 1), (filters.top_p, 0)]:
        assert kept(apply(logits, value)) == {logits.argmax()}


@given(st.lists(st.integers(0, 2), max_size=10).map(tuple), st.integers(1, 4))
def test_a_token_is_banned_just_when_it_would_repeat_an_ngram(tokens, n):
    seen = {tokens[i : i + n] for i in range(len(tokens) - n + 1)}
    fresh = {token for token in range(3) if (*tokens, token)[-n:] not in seen}
    assert kept(filters.no_repeat_ngram(np.zeros(3), tokens, n)) == fresh


# Worked cases


@both_widths
@pytest.mark.parametrize(
    ("probs", "chosen", "expected"),
    [
        ([0.3, 0.1, 0.1, 0.5], {"top_p": 0.8}, {0, 3}),
        ([0.3, 0.1, 0.1, 0.5], {"top_p": 0}, {3}),
        ([0.3, 0.1, 0.1, 0.5], {"top_k": 1, "top_p": 0.8}, {3}),
        ([0.4, 0.3, 0.2, 0.1], {"top_k": 2, "top_p": 0.55}, {0}),  # top-p sees 4/7 and 3/7
        ([0.4, 0.4, 0.2], {"top_k": 1}, {0}),
        ([0.6, 0.3, 0.1], {"min_p": 0.3}, {0, 1}),
        ([0.6, 0.3, 0.1], {"min_p": 0.3, "temperature": 2}, {0, 1, 2}),
        ([0.5, 0.3, 0.15, 0.05], {"typical_p": 0.2}, {1}),
        ([0.5, 0.3, 0.15, 0.05], {"epsilon_cutoff": 0.2}, {0, 1}),
        ([0.5, 0.3, 0.15, 0.05], {"eta_cutoff": 0.2}, {0, 1, 2}),
    ],
)
def test_worked_cases(dtype, probs, chosen, expected):
    logits = logs(probs, dtype)
    for apply in strategies.filters_of(chosen):
        logits = apply(logits)
    assert kept(logits) == expected


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("t", [1e-38, 1e-46, 5e-324])
def test_a_tiny_temperature_gives_no_nan_and_no_warning(t):
    assert softmax(filters.temperature(np.float32([20, 19]), t)).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("apply", "expected"),
    [
        (partial(filters.repetition_penalty, tokens=[0, 1, 1], penalty=2), [1, -4, 1]),
        (partial(filters.frequency_penalty, tokens=[0, 1, 1], penalty=0.5), [1.5, -3, 1]),
        (partial(filters.presence_penalty, tokens=[0, 1, 1], penalty=0.5), [1.5, -2.5, 1]),
        (partial(filters.repetition_penalty, tokens=[], penalty=2), [2, -2, 1]),
        (partial(filters.frequency_penalty, tokens=[], penalty=2), [2, -2, 1]),
        (partial(filters.no_repeat_ngram, tokens=[0, 0], n=0), [2, -2, 1]),
        (partial(filters.logit_bias, bias={2: 3, 0: -math.inf}), [-math.inf, -2, 4]),
        (partial(filters.min_length, tokens=[1], length=2, eos=[0, 2]), [-math.inf, -2, -math.inf]),
        (partial(filters.min_length, tokens=[1, 1], length=2, eos=[0, 2]), [2, -2, 1]),
    ],
)
def test_penalties_and_bans(apply, expected):
    logits = np.float32([2, -2, 1])
    assert apply(logits).tolist() == expected and apply(logits).dtype == np.float32
    assert apply(np.stack([logits] * 2)).tolist() == [expected] * 2
    assert logits.tolist() == [2, -2, 1]


@every_filter
def test_what_is_no_distribution_is_an_error(apply):
    for bad in (np.nan, np.inf):
        with pytest.raises(ValueError, match="NaN"):
            apply(np.array([1, bad, 5]), 1)
    with pytest.raises(DeadEnd):
        apply(np.array([[0, 0], [-np.inf, -np.inf]]), 1)


@every_filter
@pytest.mark.parametrize("value", [-1, math.nan, math.inf])
def test_a_setting_out_of_range_is_an_error(apply, value):
    with pytest.raises(ValueError, match=apply.__name__):
        apply(np.zeros(3), value)


# Drawing

ALMOST_ONE = np.nextafter(1, 0)


def test_a_token_of_probability_zero_is_never_drawn():
    thirds = np.float32([1 / 3, 1 / 3, 1 / 3, 0])
    assert [inverse_cdf(thirds, u) for u in (0.0, ALMOST_ONE)] == [0, 2]
    assert [inverse_cdf(thirds[::-1], u) for u in (0.0, ALMOST_ONE)] == [1, 3]


@given(strategies.logits(), st.sampled_from([0.0, ALMOST_ONE]) | st.floats(0, ALMOST_ONE))
def test_no_uniform_lands_on_a_zero(logits, uniform):
    probs = softmax(logits)
    assert probs[inverse_cdf(probs, uniform)] > 0


def test_every_id_of_a_large_vocabulary_can_be_drawn():
    size = 49_152
    probs = np.full(size, 1 / size, np.float32)
    for token in [*range(0, size, 97), *range(size - 300, size)]:
        assert inverse_cdf(probs, (token + 0.5) / size) == token


# transformers


@pytest.mark.parametrize(
    ("apply", "name", "values"),
    [
        (filters.temperature, "TemperatureLogitsWarper", [0.3, 1.7]),
        (filters.top_k, "TopKLogitsWarper", [1, 5, 199, 500]),
        (filters.top_p, "TopPLogitsWarper", [0.05, 0.5, 0.93]),
        (filters.min_p, "MinPLogitsWarper", [0.01, 0.3, 1.0]),
        (filters.typical, "TypicalLogitsWarper", [0.05, 0.5, 0.93]),
        (filters.epsilon, "EpsilonLogitsWarper", [3e-4, 0.02, 0.9]),
        (filters.eta, "EtaLogitsWarper", [3e-4, 0.02, 0.9]),
    ],
)
def test_filters_match_transformers(apply, name, values):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    logits = np.random.default_rng(0).normal(size=(20, 200)) * np.geomspace(0.2, 8, 20)[:, None]
    for value in values:
        theirs = getattr(transformers, name)(value)(None, torch.tensor(logits)).numpy()
        np.testing.assert_allclose(softmax(apply(logits, value)), softmax(theirs), rtol=1e-9)


def test_penalties_match_transformers():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    pairs = [
        (transformers.RepetitionPenaltyLogitsProcessor(1.3), filters.repetition_penalty, [1.3]),
        (transformers.MinNewTokensLengthLogitsProcessor(0, 6, [2]), filters.min_length, [6, [2]]),
        *[
            (transformers.NoRepeatNGramLogitsProcessor(n), filters.no_repeat_ngram, [n])
            for n in (1, 2, 3)
        ],
    ]
    rng = np.random.default_rng(0)
    for length in range(1, 30):
        logits, tokens = rng.normal(size=(1, 6)), tuple(rng.integers(4, size=length).tolist())
        for processor, apply, arguments in pairs:
            theirs = processor(torch.tensor([tokens]), torch.tensor(logits)).numpy()
            np.testing.assert_allclose(apply(logits, tokens, *arguments), theirs)


def test_numpy_integers_are_as_good_as_pythons():
    whole, history = np.array([3, -3, 1, 0]), np.array([0, 1, 2, 0, 1])
    assert filters.no_repeat_ngram(whole, history, np.uint8(3)).tolist() == [3, -3, -np.inf, 0]
    assert filters.repetition_penalty(whole, history[:2], 2).tolist() == [1.5, -6, 1, 0]
    assert np.isfinite(filters.top_k(np.arange(300), np.uint8(2))).sum() == 2
    for penalty in (filters.no_repeat_ngram, filters.repetition_penalty):
        with pytest.raises(ValueError, match="not -1"):
            penalty(whole, history, -1)


@pytest.mark.parametrize("token", [-1, 3])
def test_a_token_outside_the_vocabulary_is_refused(token):
    for apply in [
        lambda x: filters.ban(x, [token]),
        lambda x: filters.logit_bias(x, {token: 1.0}),
        lambda x: filters.repetition_penalty(x, [token], 2.0),
        lambda x: filters.presence_penalty(x, [token], 2.0),
    ]:
        with pytest.raises(ValueError, match="ids must be from 0 to 2"):
            apply(np.zeros(3))
