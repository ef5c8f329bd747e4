"""A user's own adjustments, filters and decoders, through `generate`."""

from dataclasses import replace
from functools import partial
from itertools import repeat

import numpy as np
import pytest

from minidecode import filters
from minidecode.decoders.beam import beam_search
from minidecode.decoders.exact import exact_search
from minidecode.decoders.greedy import greedy
from minidecode.decoders.hypothesis import Hypothesis, Record
from minidecode.decoders.sampling import sample
from minidecode.step import log_softmax, logsumexp

DECODERS = [
    {},
    {"do_sample": True, "num_return_sequences": 3},
    {"num_beams": 3},
    {"num_beams": 4, "num_beam_groups": 2},
    {"exact_search": 20},
    {"sampler": "stochastic-beam", "num_return_sequences": 2},
    {"mirostat": 3},
    {"prompt_lookup_num_tokens": 2},
    {"decoder": partial(beam_search, width=2)},
]
every_decoder = pytest.mark.parametrize("settings", DECODERS, ids=" ".join)


def tokens(results):
    return [result.tokens for result in results]


@every_decoder
def test_an_adjustment_gets_log_probabilities_and_the_ids_so_far(tiny, settings):
    step = tiny.step()

    def count_up(scores, prompt, output):
        assert prompt == tiny.encode("abab")
        np.testing.assert_allclose(scores, log_softmax(step([prompt + output]))[0], atol=1e-4)
        scores[np.arange(len(scores)) != 10 + len(output)] = -np.inf
        return scores

    for result in tiny.generate("abab", 4, adjust=[count_up], **settings):
        assert result.tokens == (10, 11, 12, 13)
        assert result.logprob == pytest.approx(tiny.score(result.tokens, "abab").logprob, abs=1e-3)


@every_decoder
def test_an_adjustment_that_changes_nothing_changes_nothing(tiny, settings):
    generate = partial(tiny.generate, "abab", 6, seed=0, **settings)
    assert generate(adjust=[lambda scores, prompt, output: scores]) == generate()


@every_decoder
def test_a_random_adjustment_follows_the_seed(tiny, settings):
    def noise(scores, prompt, output, rng):
        return scores - 5 * rng.random(len(scores))

    def run(seed):
        return tokens(
            tiny.generate("abab", 6, min_new_tokens=2, seed=seed, adjust=[noise], **settings)
        )

    assert run(0) == run(0) != run(1)


def test_a_filter_that_writes_to_its_argument_leaves_the_logprob_alone(tiny):
    def in_place(logits):
        logits /= 3
        return logits

    [result] = tiny.generate("ab", 5, filters=[in_place], seed=0)
    assert result.logprob == pytest.approx(tiny.score(result.tokens, "ab").logprob, abs=1e-3)


def test_a_filter_is_not_cancelled_by_a_temperature_of_0(tiny):
    [best] = tiny.generate("ab", 1)
    [other] = tiny.generate(
        "ab", 1, temperature=0, filters=[partial(filters.ban, tokens=best.tokens)]
    )
    assert other.tokens == tiny.generate("ab", 1, num_beams=2, num_return_sequences=2)[1].tokens


def test_a_filter_written_for_one_row_works_for_many_samples(tiny):
    def keep_best(logits):
        return np.where(logits == logits.max(), logits, -np.inf)

    results = tiny.generate(["ab", "c"], 5, filters=[keep_best], num_return_sequences=3)
    assert tokens(results[::3]) == tokens(tiny.generate(["ab", "c"], 5))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: x[..., :3], "shape"),
        (lambda x: None, "None"),
        (lambda x: x > 0, "bool"),
        (lambda x: "text", "array of scores"),
        (lambda x: x + np.nan, "NaN"),
        (lambda x: x + np.inf, "NaN"),
        (lambda x: x - np.inf, "banned"),
    ],
)
@pytest.mark.parametrize("setting", ["adjust", "filters"])
def test_nonsense_from_a_function_is_an_error_that_names_it(tiny, setting, change, cause):
    def my_method(scores, *ids):
        return change(scores)

    with pytest.raises(ValueError, match=cause) as error:
        tiny.generate("ab", **{setting: [my_method]})
    assert "my_method" in str(error.value)


@pytest.mark.parametrize(
    ("decoder", "builtin"),
    [
        (greedy, {}),
        (partial(beam_search, width=3), {"num_beams": 3}),
        (sample, {"do_sample": True}),
    ],
)
def test_a_decoder_passed_by_hand_equals_the_built_in_one(tiny, decoder, builtin):
    common = {"num_return_sequences": 3 if builtin else 1, "seed": 0, "no_repeat_ngram_size": 2}
    generate = partial(tiny.generate, ["ab", "c"], 8, **common)
    assert tokens(generate(decoder=decoder)) == tokens(generate(**builtin))


def test_a_decoder_streams_only_what_it_will_not_take_back(tiny):
    def pieces(decoder):
        return list(tiny.stream("ab", 4, decoder=decoder, allowed_tokens=lambda *_: range(70, 74)))

    assert len(pieces(greedy)) == 4
    assert len(pieces(partial(exact_search, budget=50))) == 1


def test_a_random_decoder_runs_once_for_each_result(tiny):
    def uniform(step, prompt, stopping, adjust, rng):
        parent = Hypothesis(prompt)
        yield Record.of([parent], step([prompt]), [parent.extend(rng.integers(258), -1, stopping)])

    def run(count):
        return tokens(tiny.generate("a", 1, decoder=uniform, num_return_sequences=count, seed=0))

    assert run(9)[:3] == run(3) and len(set(run(9))) > 5


def spoilt(spoil):
    def my_decoder(step, prompt, stopping, adjust):
        return spoil(greedy(step, prompt, stopping, adjust))

    return my_decoder


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda records: (1, 2), "must yield a Record"),
        (lambda records: iter([5]), "must yield a Record"),
        (lambda records: iter([]), "must end with"),
        (lambda records: iter([next(records)]), "must end with"),
        (lambda records: (replace(r, live=r.children) for r in records), "had finished"),
        (lambda records: repeat(next(records)), "did not go on"),
        (
            lambda records: (
                replace(r, children=[replace(r.live[0], logprob=0.3)]) for r in records
            ),
            "positive",
        ),
    ],
)
def test_nonsense_from_a_decoder_is_an_error_that_names_it(tiny, spoil, cause):
    with pytest.raises(ValueError, match=f"my_decoder .*{cause}"):
        tiny.generate("ab", 3, decoder=spoilt(spoil))


def test_a_decoder_cannot_ignore_the_settings_in_silence(tiny):
    def deaf(step, prompt, stopping, adjust):
        return greedy(step, prompt, stopping)

    with pytest.raises(ValueError, match="deaf does not call `adjust`"):
        tiny.generate("ab", decoder=deaf, repetition_penalty=2)
    with pytest.raises(ValueError, match="num_beams and decoder"):
        tiny.generate("ab", decoder=greedy, num_beams=2)
    with pytest.raises(ValueError, match="greedy always finds the same one"):
        tiny.generate("ab", 2, decoder=greedy, num_return_sequences=2)


def test_a_filter_given_as_an_adjustment_is_told_what_to_take(tiny):
    with pytest.raises(ValueError, match=r"function of \(scores, prompt, output\).* not top_k"):
        tiny.generate("ab", adjust=[partial(filters.top_k, k=2)])


@pytest.mark.parametrize(
    ("settings", "parameters"),
    [
        ({"best_of": 2, "reward": lambda prompt, completion: 0}, "completion"),
        ({"mbr": 2, "utility": lambda text: 0}, "candidate, reference"),
        ({"allowed_tokens": lambda output: [1]}, "prompt, output"),
        ({"decoder": beam_search}, "step, prompt, stopping, adjust"),
    ],
)
def test_a_function_with_the_wrong_parameters_is_told_the_right_ones(tiny, settings, parameters):
    with pytest.raises(ValueError, match=rf"must be a function of \({parameters}\)"):
        tiny.start("ab", **settings)


@pytest.mark.parametrize("settings", [{"top_k": 3}, {"temperature": 0.5}])
def test_a_decoder_sees_what_a_filter_removed_and_no_shift(tiny, settings):
    seen = []

    def look(step, prompt, stopping, adjust):
        logits = step([prompt])
        seen.append((logits, adjust(logits, [Hypothesis(prompt)])))
        return greedy(step, prompt, stopping, adjust)

    tiny.generate("ab", 1, decoder=look, **settings)
    [(logits, scores)] = seen
    if "top_k" in settings:
        np.testing.assert_array_equal(scores, filters.top_k(logits, 3))
    else:
        np.testing.assert_allclose(scores - logsumexp(logits), log_softmax(2 * logits), atol=1e-4)
