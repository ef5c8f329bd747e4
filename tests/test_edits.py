"""What you read is what runs: a print or an edit in a function of the course takes effect."""

import inspect
import textwrap
from collections import defaultdict

import numpy as np
import pytest
from checkpoints import write_t5
from threadpoolctl import threadpool_limits

import minidecode
from minidecode import filters, step
from minidecode.decoders import astar, beam, constraints, greedy, particles, sampling
from minidecode.fast import threads, tree
from minidecode.models import layers, llama, t5
from minidecode.models.rnn import classroom, gru

LONG = tuple(np.random.default_rng(0).integers(258, size=210).tolist())
SAMPLES = {"top_p": 0.9, "repetition_penalty": 1.3, "num_return_sequences": 5}
WORK = {
    "greedy": ("The weather today is", {}),
    "beams": ("The weather today is", {"num_beams": 4, "num_return_sequences": 4}),
    "samples": ("The weather today is", SAMPLES),
    "a long prompt": (LONG, SAMPLES),
    "several prompts": (["One day", "Two days", "One more day"], {}),
}
SCORES = "q @ k.mT / math.sqrt(d) + mask"
DISTANCE = "(np.arange(k.shape[-2])[-q.shape[-2] :, None] - np.arange(k.shape[-2])).astype('f')"
RESULT = "return attention(groups, k, v, mask).reshape(q.shape)"
EDITS = {
    "a window of 4": (layers.causal_mask, "distance < window", "distance < 4"),
    "half a product": (layers.Linear.__call__, "return y if", "return y / 2 if"),
    "no head 0": (
        layers.grouped_query_attention,
        RESULT,
        RESULT.replace("return", "mixed =") + "; mixed[:, 0] = 0; return mixed",
    ),
    "a bias by distance": (layers.attention, SCORES, f"{SCORES} - {DISTANCE}"),
    "no rotation": (layers.rope, "np.cos(angles), np.sin(angles)", "1, 0"),
    "no gate": (llama.feed_forward, "silu(gate) * up", "up"),
    "no first block": (
        llama.Llama.forward,
        "enumerate(self.layers)",
        "[*enumerate(self.layers)][1:]",
    ),
    "a sharper softmax": (step.softmax, "np.exp(shifted(logits))", "np.exp(3 * shifted(logits))"),
}

T5_EDITS = {
    "no source": (t5.cross_attention, "attention(q, k, v,", "attention(q, k, 0 * v,"),
    "one bucket fewer": (t5.relative_position_bucket, "exact, distance,", "exact, distance // 2,"),
    "no bias in the decoder": (
        t5.PositionBias.__call__,
        "buckets]",
        "buckets] * self.bidirectional",
    ),
    "no encoder feed-forward": (t5.Encoder.forward, "x + feed_forward(x)", "x"),
    "no decoder feed-forward": (t5.Decoder.decode, "x + feed_forward(x)", "x"),
    "scaled scores": (t5.unscaled, "q * math.sqrt(q.shape[-1])", "q"),
    "a window of 2": (layers.causal_mask, "distance < window", "distance < 2"),
}


@pytest.fixture
def edit(monkeypatch):
    """Change a function's source, as a reader would in the file."""

    def change(function, old, new):
        source = textwrap.dedent(inspect.getsource(function))
        assert source.count(old) == 1
        names = dict(function.__globals__)
        exec(source.replace(old, new), names)
        monkeypatch.setattr(function, "__code__", names[function.__name__].__code__)

    return change


@pytest.fixture
def models(folder):
    with threadpool_limits(2):
        yield [minidecode.load(folder, fast=fast) for fast in (True, False)]


def run(model, work):
    prompt, settings = WORK[work]
    results = model.generate(prompt, 6, seed=0, min_new_tokens=6, **settings)
    return [c.tokens for c in results], pytest.approx([c.logprob for c in results], abs=1e-3)


def same(first, second):
    return first[0] == second[0] and first[1].expected == second[1]


@pytest.mark.parametrize("work", WORK)
@pytest.mark.parametrize("name", EDITS)
def test_an_edit_to_the_network_does_the_same_with_and_without_fast(models, edit, name, work):
    before = run(models[0], work)
    edit(*EDITS[name])
    default, plain = (run(model, work) for model in models)
    assert same(default, plain) and not same(default, before)


@pytest.mark.parametrize("work", ["beams", "samples", "several prompts"])
@pytest.mark.parametrize("name", T5_EDITS)
def test_an_edit_to_t5_does_the_same_with_and_without_fast(tmp_path, edit, name, work):
    models = [minidecode.load(write_t5(tmp_path), fast=fast) for fast in (True, False)]
    before = run(models[0], work)
    edit(*T5_EDITS[name])
    default, plain = (run(model, work) for model in models)
    assert same(default, plain) and not same(default, before)


@pytest.mark.parametrize("work", WORK)
def test_attention_can_build_its_own_causal_mask(models, edit, work):
    before = run(models[0], work)
    edit(layers.attention, "+ mask", f"+ np.where({DISTANCE} < 0, -np.inf, 0).astype('f')")
    assert same(run(models[0], work), before)


def test_an_exit_that_only_one_thread_takes_is_an_error_and_not_a_hang(models, edit):
    if threads.cores() == 1:
        pytest.skip("threads need OpenBLAS")
    early_exit = "if number == 1 and 0 in positions: break\n        watch(number, x)"
    edit(llama.Llama.forward, "watch(number, x)", early_exit)
    with pytest.raises(ValueError, match="ran different layers"):
        run(models[0], "a long prompt")


def test_the_rows_of_a_pass_are_in_order(models, calls):
    passes = calls(llama.Llama.forward)
    models[0].step()([LONG])
    assert all((np.diff(call["positions"]) > 0).all() for call in passes)
    models[0].step()([(1,), (3,), (2,)])
    assert passes[-1]["tokens"].tolist() == [1, 3, 2]


@pytest.mark.parametrize("work", ["samples", "a long prompt"])
def test_top_p_can_ban_a_token(models, edit, work):
    banned = run(models[0], work)[0][0][0]
    edit(
        filters.top_p, "    return np.where", f"    keep[:, {banned}] = False\n    return np.where"
    )
    default, plain = (run(model, work) for model in models)
    assert same(default, plain) and not any(banned in tokens for tokens in default[0])


@pytest.fixture
def calls(monkeypatch, edit):
    """watch(function) lists its arguments at each call, as a print on its first line would."""
    seen = defaultdict(list)
    monkeypatch.setattr("builtins.seen_in_test", seen, raising=False)

    def watch(function):
        source = textwrap.dedent(inspect.getsource(function))
        header = source[: source.index(":\n", source.index("->"))] + ":\n"
        edit(
            function,
            header,
            f"{header}    seen_in_test[{function.__name__!r}].append({{**locals()}})\n",
        )
        return seen[function.__name__]

    return watch


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("work", WORK)
def test_each_layer_is_given_real_arrays_with_the_same_axes(models, calls, work, fast):
    axes = {
        layers.attention: {"q": 5, "k": 5, "v": 5, "mask": 2},
        layers.grouped_query_attention: {"q": 4, "k": 4, "v": 4, "mask": 2},
        layers.causal_mask: {"positions": 1},
        layers.rope: {"x": 3, "positions": 1},
        layers.rms_norm: {"x": 2},
        layers.Linear.__call__: {"x": 2},
        llama.feed_forward: {"x": 2},
        llama.Llama.run_block: {"x": 2},
        llama.Llama.forward: {"tokens": 1, "positions": 1},
    }
    seen = {function: calls(function) for function in axes}
    run(models[not fast], work)
    for function, expected in axes.items():
        found = {(n, type(call[n]), call[n].ndim) for call in seen[function] for n in expected}
        assert found == {(name, np.ndarray, ndim) for name, ndim in expected.items()}


def test_filters_and_the_draw_see_the_whole_vocabulary_and_the_real_tokens(from_hub, calls):
    model = from_hub()
    cuts, penalties = calls(filters.top_p), calls(filters.repetition_penalty)
    draws, softmaxes = calls(sampling.inverse_cdf), calls(step.softmax)
    model.generate(LONG, 2, **SAMPLES)
    assert {(call["logits"].shape[1:], call["p"]) for call in cuts} == {((49152,), 0.9)}
    assert sum(len(call["logits"]) for call in cuts) == len(penalties) == 10
    assert {(call["logits"].shape, call["tokens"][:210]) for call in penalties} == {
        ((1, 49152), LONG)
    }
    assert {call["probs"].shape[1:] for call in draws} == {(49152,)}
    assert {type(call["logits"]) for call in softmaxes} == {np.ndarray}


def test_the_other_functions_of_the_course_run_by_default(tiny, calls):
    functions = [greedy.greedy, sampling.sample, sampling.seeded, beam.beam_search]
    functions += [beam.cannot_improve, filters.temperature, filters.top_k, filters.is_among_best]
    functions += [tree.follow, tree.TreeCache.forward, gru.gru_step, classroom.decode]
    functions += [constraints.constrain, particles.sequential_monte_carlo, particles.resample]
    functions += [astar.a_star]
    seen = {function.__name__: calls(function) for function in functions}
    for settings in {}, {"temperature": 0.7, "top_k": 5}, {"num_beams": 2}:
        tiny.generate("ab", 3, **settings)
    tiny.generate("ab", 3, particles=2, allowed_tokens=lambda prompt, output: [5, 6])
    tiny.generate("ab", 3, best_first=5)
    minidecode.load("dialogue").generate("Hello", 3)
    assert [name for name in seen if not seen[name]] == []


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a window of 4", " very weather today today"),
        ("half a product", " the the the"),
        ("no head 0", " very hot and humid."),
    ],
)
def test_what_the_edits_do_to_smollm2(from_hub, edit, name, text):
    model = from_hub()
    edit(*EDITS[name])
    assert model.generate("The weather today is", 8)[0].text.startswith(text)


@pytest.mark.parametrize("prompts", ["ab", ["ab", "c"]])
def test_greedy_is_at_most_the_sixth_frame_down(tiny, prompts):
    stacks = []

    def look(scores, prompt, output):
        stacks.append([frame.function for frame in inspect.stack(0)])
        return scores

    tiny.generate(prompts, 1, adjust=[look])
    assert stacks[0].index("generate") - stacks[0].index("greedy") + 1 <= 6
