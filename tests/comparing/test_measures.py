import numpy as np
import pytest

from minidecode.comparing import measures
from minidecode.comparing.intervals import jackknife
from minidecode.decoders.hypothesis import Completion


def output(text, tokens=(1,), logprob=0.0):
    return Completion(text, tokens, logprob, (), "length", logprob, {})


def test_each_measure_on_outputs_counted_by_hand():
    found = measures.measure(
        [
            [output("A cat, a cat", (1, 2, 3, 1, 2, 3), -3), output("", (0,), -2)],
            [output("a dog", (1, 4, 0), -10), output("a dog", (1, 4), -3)],
        ]
    )
    assert {name: estimate.value for name, estimate in found.items()} == pytest.approx(
        {
            "logprob_per_token": -18 / 12,
            "repetition": 0.25 / 4,
            "distinct_1": 4 / 9,  # a, cat, dog and the comma
            "distinct_2": 4 / 9,  # "a cat", "cat ,", ", a" and "a dog"
            "length": 3,
        }
    )


def test_outputs_with_no_words_or_tokens_measure_zero():
    assert set(measures.measure([[output("", ())]] * 2).values()) == {(0, 0)}


def test_the_margin_of_a_mean_is_students_and_more_samples_of_a_prompt_do_not_shrink_it():
    values = np.random.default_rng(0).normal(size=10)
    margin = 2.262157 * values.std(ddof=1) / np.sqrt(10)
    for samples in (1, 5):
        estimate = jackknife(np.mean, [[value] * samples for value in values])
        assert estimate == pytest.approx((values.mean(), margin), rel=1e-5)
    assert jackknife(np.mean, [[1, 2]]) == (1.5, None)


@pytest.mark.parametrize("prompts", [8, 50])
def test_intervals_hold_the_truth_about_as_often_as_they_say(prompts):
    """The truth is the measure's mean over many sets of this many prompts."""
    rng = np.random.default_rng(0)
    sets = rng.zipf(1.5, size=(200, prompts, 1, 6)).tolist()  # one output of six words a prompt
    values, margins = np.transpose([jackknife(lambda t: measures.distinct(t, 1), s) for s in sets])
    assert 0.92 <= np.mean(abs(values - values.mean()) <= margins) <= 0.995


def test_bleu_and_chrf_are_sacrebleus():
    sacrebleu = pytest.importorskip("sacrebleu")
    references = ["The cat sat on the mat.", "It is raining again today.", "Go home now, please."]
    texts = [["The cat sat on a mat.", ""], ["it is raining again", "No."], ["Go home now!", "Go"]]
    outputs = [list(map(output, own)) for own in texts]
    public = {"bleu": sacrebleu.corpus_bleu, "chrf": sacrebleu.corpus_chrf}
    pairs = [[(text, reference) for text in own] for own, reference in zip(texts, references)]
    for name, metric in measures.reference_metrics("13a").items():

        def score(kept, name=name):
            return public[name]([text for text, _ in kept], [[r for _, r in kept]]).score

        found = measures.against_references(metric, outputs, [[r] for r in references])
        assert found == pytest.approx(jackknife(score, pairs)) and found.value > 10
        one, other = "un café et un the\u0301", "un cafe\u0301 et un thé"
        found = measures.against_references(metric, [[output(one)]], [[other]])
        assert found.value == pytest.approx(100)
