"""Other people's correct filters pass a suite of `filter_cases`, and planted faults fail it."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from minidecode.step import softmax
from minidecode.testing import strategies

DTYPES = ["float32", "bfloat16", "float16"]


@pytest.fixture(scope="module")
def warpers():
    pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    classes = ["Temperature", "TopK", "TopP", "MinP", "Typical", "Epsilon", "Eta"]
    return dict(
        zip(strategies.FILTERS, (getattr(transformers, f"{x}LogitsWarper") for x in classes))
    )


def suite(warpers, dtype, examples):
    import torch

    # With Hypothesis's health checks on, as they are for a user.
    @settings(max_examples=examples, phases=[Phase.generate], suppress_health_check=[])
    @given(strategies.filter_cases(dtype))
    def test(case):
        scores = torch.tensor(case.logits, dtype=getattr(torch, dtype))
        for name, value in case.settings.items():
            scores = warpers[name](value)(None, scores)
        np.testing.assert_allclose(scores.double().softmax(-1), case.probs, rtol=case.rtol)

    return test


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
def test_transformers_filters_pass(warpers, dtype):
    suite(warpers, dtype, 500)()


def drops_the_token_that_crosses_p(warpers, p):
    def warp(ids, scores):
        best_first, order = scores.sort(descending=True)
        remove = best_first.softmax(-1).cumsum(-1) > p
        remove[:, 0] = False
        return scores.masked_fill(remove.scatter(1, order, remove), -np.inf)

    return warp


def over_the_whole_batch(warpers, k):
    return lambda ids, x: warpers["top_k"](k * len(x))(ids, x.reshape(1, -1)).reshape(x.shape)


FAULTS = {
    "temperature 10% too high": ("temperature", lambda w, t: w["temperature"](t * 1.1)),
    "top-k keeps one more": ("top_k", lambda w, k: w["top_k"](k + 1)),
    "top-k over the whole batch": ("top_k", over_the_whole_batch),
    "top-k masks with 0": ("top_k", lambda w, k: w["top_k"](k, filter_value=0)),
    "top-p drops the token that crosses p": ("top_p", drops_the_token_that_crosses_p),
    "top-p always keeps two": ("top_p", lambda w, p: w["top_p"](p, min_tokens_to_keep=2)),
    "min-p is not relative": ("min_p", lambda w, p: w["epsilon_cutoff"](p)),
    "typical is top-p": ("typical_p", lambda w, p: w["top_p"](p)),
    "epsilon is relative": ("epsilon_cutoff", lambda w, p: w["min_p"](p)),
    "eta ignores the entropy": ("eta_cutoff", lambda w, p: w["epsilon_cutoff"](p)),
}


def planted(warpers, fault):
    name, make = FAULTS[fault]
    return warpers | {name: lambda value: make(warpers, value)}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES[:2])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_fails(warpers, fault, dtype):
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        suite(planted(warpers, fault), dtype, 500)()


@settings(max_examples=30)
@given(strategies.filter_cases("bfloat16", ["min_p", "top_k", "temperature"]))
def test_filters_apply_in_the_order_of_their_names(case):
    assert list(case.settings) == [
        x for x in ["min_p", "top_k", "temperature"] if x in case.settings
    ]
    assert not (case.logits.astype(np.float32).view(np.uint32) & 0xFFFF).any()  # exact in bfloat16
    scores = case.logits
    for name, value in case.settings.items():
        [apply] = strategies.filters_of({name: value})
        scores = apply(scores)
    assert softmax(scores) == pytest.approx(case.probs)


@pytest.mark.parametrize("options", [{"dtype": "int8"}, {"names": ["top-p"]}, {"names": []}])
@given(data=st.data())
def test_an_unknown_dtype_or_filter_is_refused(options, data):
    with pytest.raises(ValueError, match="must be one of"):
        data.draw(strategies.filter_cases(**options))


@pytest.mark.parametrize(
    "other",
    [{"repetition_penalty": 1.5}, {"logit_bias": {0: 1.0}}, {"mirostat": 3}, {"best_of": 2}],
)
def test_a_setting_that_is_not_a_filter_is_refused(other):
    with pytest.raises(ValueError, match=f"{min(other)} is not a filter"):
        strategies.filters_of({"do_sample": True} | other)


@pytest.mark.parametrize("chosen", [{}, {"temperature": 0}, {"do_sample": False, "seed": 1}])
def test_settings_that_do_not_sample_are_greedy(chosen):
    [apply] = strategies.filters_of(chosen)
    assert softmax(apply(np.array([0.0, 1.0]))).tolist() == [0, 1]
