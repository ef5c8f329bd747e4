"""Correct filters may break a tie at the cut in any way, or keep all of it."""

from functools import partial

import numpy as np
import pytest

from minidecode import filters
from minidecode.step import softmax
from minidecode.testing import (
    Mismatch,
    Stopping,
    ToyModel,
    assert_counts_match,
    assert_filter_contract,
    assert_samples_from,
    keep_ties,
    sequence_distribution,
    torch_distribution,
    total_variation,
)


def from_vector(probs):
    return lambda rng, n: rng.choice(len(probs), n, p=probs)


def test_any_tie_break_passes_when_the_logits_are_given():
    logits = np.array([3.0, 1, 1, 2, 1, 1, 0])
    ours = softmax(filters.top_k(logits, 4))
    theirs = from_vector(softmax(filters.top_k(logits[::-1], 4))[::-1])
    with pytest.raises(Mismatch, match="only a tie at the cut"):
        assert_samples_from(theirs, ours)
    assert_samples_from(theirs, ours, ties=logits)
    for k in (3, 5, 7):
        with pytest.raises(Mismatch):
            assert_samples_from(from_vector(softmax(filters.top_k(logits, k))), ours, ties=logits)
    with pytest.raises(Mismatch) as caught:
        assert_samples_from(from_vector(softmax(filters.top_k(logits, 5))), ours)
    assert "tie" not in str(caught.value)
    with pytest.raises(ValueError, match="one logit for each"):
        assert_samples_from(theirs, ours, ties=logits[:3])


def test_transformers_breaks_ties_in_bfloat16_its_own_way(from_hub):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    model = from_hub()
    logits = torch.tensor(model.step()([model.encode("The weather today is")])).bfloat16().float()
    theirs = transformers.TopPLogitsWarper(0.9)(None, logits)[0].double().softmax(-1).numpy()
    logits = logits[0].numpy()
    ours = softmax(filters.top_p(logits, 0.9))
    with pytest.raises(Mismatch, match="only a tie at the cut"):
        assert_samples_from(from_vector(theirs), ours)
    assert_samples_from(from_vector(theirs), ours, ties=logits)


def test_a_tie_is_not_blamed_when_the_logits_show_none():
    with pytest.raises(Mismatch, match="impossible outcome 0") as caught:
        assert_counts_match([4000, 0], [0, 1.0], ties=[0.0, 1.0])
    assert "tie" not in str(caught.value)


def test_a_failure_says_that_a_tie_was_merged_and_how_to_keep_all_of_it():
    logits, top_2 = np.array([2.0, 1, 1, 1, 0]), partial(filters.top_k, k=2)
    keeps_all = from_vector(softmax(filters.top_k(logits, 4)))
    with pytest.raises(Mismatch, match=r"Outcome 1 stands for all 3 that tie.*`keep_ties`"):
        assert_samples_from(keeps_all, softmax(top_2(logits)), ties=logits)
    assert_samples_from(keeps_all, softmax(keep_ties(top_2)(logits)))


def test_keeping_ties_suits_a_batch_and_a_filter_that_changes_values_in_place():
    def halve_and_cut(logits):
        logits /= 2
        return filters.top_k(logits, 3)

    batch = np.array([[2, 4, 2, 2, 0], [8, 6, 4, 2, 2], [2, *[-np.inf] * 4]])
    kept = np.array([[1, 1, 1, 1, 0], [1, 1, 1, 0, 0], [1, 0, 0, 0, 0]])
    assert np.array_equal(keep_ties(halve_and_cut)(batch), np.where(kept, batch / 2, -np.inf))
    assert_filter_contract(keep_ties(halve_and_cut))


@pytest.mark.slow
def test_transformers_top_k_keeps_ties_in_bfloat16():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    rows = torch.tensor(np.random.default_rng(0).normal(10, 2, (60, 49_152))).bfloat16()
    theirs = transformers.TopKLogitsWarper(50)(None, rows).double().numpy()
    rows, top_50 = rows.double().numpy(), partial(filters.top_k, k=50)
    assert (theirs != top_50(rows)).any(axis=1).sum() > 10
    assert np.array_equal(theirs, keep_ties(top_50)(rows))


@pytest.mark.slow
def test_sequences_can_keep_ties_too():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

    def step(prefixes):
        return ToyModel()(prefixes).round()

    def decode():
        tokens = ()
        for _ in range(3):
            scores = transformers.TopKLogitsWarper(2)(None, torch.tensor(step([tokens])))
            tokens += (scores.softmax(-1).multinomial(1).item(),)
        return tokens

    theirs, top_2 = torch_distribution(decode), partial(filters.top_k, k=2)
    truths = [sequence_distribution(step, (), Stopping(3), [f]) for f in (top_2, keep_ties(top_2))]
    assert total_variation(theirs, truths[0]) > 0.1
    assert total_variation(theirs, truths[1]) < 1e-12
