"""Feedback on a hard exercise shows where a solution first departs from the right one."""

import re

import pytest
from homework import hard, right_arrays, right_loops
from homework.helpers import homework, write
from homework.wrong import search

from minidecode.homework import check


def edited(name, old, new):
    source = getattr(hard, name.upper())
    assert source.count(old) == 1
    return source.replace(old, new)


def graded(name, source):
    namespace = {}
    exec(compile(source, "mine.py", "exec"), namespace)
    return check(namespace[name])


def first_not_found(feedback):
    """The name of the first value that the feedback blames, and then what it says of it."""
    return " ".join(re.search(r"    (\S.*)\n {8}.*\]: (not found.*)", feedback).groups())


def feedback(name, old, new):
    verdict = graded(name, edited(name, old, new))
    assert not verdict.passed and not verdict.mistakes
    return verdict.feedback


@pytest.mark.parametrize(
    "name", ["transformer", "encoder_decoder", "beam_search", "speculative_accept"]
)
def test_the_solutions_are_right_before_they_are_edited(name):
    assert graded(name, getattr(hard, name.upper())).passed


ATTENTION, FEED_FORWARD = "layer 0, steps 1 to 3", "layer 0, step 4"

# fmt: off
TRANSFORMER = [
    ("x = E[list(tokens)]", "x = E[list(tokens)] * d**0.5", "the embedding", "x, the rows"),
    ("keepdims=True) + eps)", "keepdims=True))", ATTENTION, "h = rms_norm"),
    (", config[\"rms_norm_eps\"]", ", 1e-5", ATTENTION, "h = rms_norm"),
    (".reshape(n, H, d).transpose(1, 0, 2)", ".reshape(H, n, d)", ATTENTION, "q, from q_proj"),
    ('q_proj").T', 'q_proj")', ATTENTION, "q, from q_proj"),
    ("(2 * np.arange", "(np.arange", ATTENTION, "rope's frequencies"),
    ("a * cos - b * sin, a * sin +", "a * cos + b * sin, -a * sin +", ATTENTION, "q after rope"),
    ("        k = rope(k, np.arange(n), freqs)\n", "", ATTENTION, "k after rope"),
    ("np.repeat(k, len(q) // len(k), axis=0)", "np.tile(k, (len(q) // len(k), 1, 1))",
     ATTENTION, "k for each query head"),
    (" / np.sqrt(q.shape[-1])", "", ATTENTION, "q @ k.T / sqrt(d)"),
    ("-np.inf), 1)", "-np.inf), 2)", ATTENTION, "the attention weights"),
    ("e.sum(-1,", "e.sum(1,", ATTENTION, "the attention weights"),
    ("attend(q, k, v).t", "attend(q, k, rope(v, range(n), freqs)).t", ATTENTION, "the result of g"),
    ("v).transpose(1, 0, 2).reshape", "v).reshape", ATTENTION, "the heads side by side"),
    ('o_proj").T', 'o_proj")', ATTENTION, "the result of o_proj"),
    ("x = x + out", "x + out", ATTENTION, "x, with o_proj"),
    ("x = x + out", "x = h + out", ATTENTION, "x, with o_proj"),
    ('w("post_attention_layernorm")', 'w("input_layernorm")', FEED_FORWARD, "rms_norm(x, post"),
    ('gate_proj"), w("mlp.up', 'up_proj"), w("mlp.gate', FEED_FORWARD, "silu(gate) * up"),
    ("np.exp(-gate)", "np.exp(gate)", FEED_FORWARD, "silu(gate) * up"),
    ("x = x + feed", "x = h2 + feed", FEED_FORWARD, "x, with feed_forward's"),
    ("layers.{i}", "layers.0", "layer 1, steps 1 to 3", "h = rms_norm"),
    ('rms_norm(x, weights["model.norm.weight"], eps)', "x", "the end", "rms_norm(x, model.norm"),
]
ENCODER, DECODER = "the encoder's step on source[0]", "the decoder's first step"
ENCODER_DECODER = [
    ("np.zeros", "np.ones", ENCODER, "b = h @ u"),
    ("in source:", "in source[1:]:", ENCODER, "a = x @ w"),
    ('".input.bias", ".hidden.bias"', '".hidden.bias", ".input.bias"', ENCODER, "a = x @ w"),
    ("a3 + reset * b3", "a3 + b3", ENCODER, "candidate ="),
    ("keep * h + (1 - keep)", "(1 - keep) * h + keep", ENCODER, "h = keep"),
    ("keep * h + (1", "keep * h - (1", ENCODER, "h = keep"),
    ("h, *encoder)", "0 * h, *encoder)", "the encoder's step on source[1]", "b = h @ u"),
    ("h, *decoder)", "h, *encoder)", DECODER, "a = x @ w"),
    ("token, reply = bom, []", "token, reply, h = bom, [], 0 * h", DECODER, "b = h @ u"),
    ("token, reply = bom, []", "reply = []", DECODER, "a = x @ w"),
    (' + weights["output_bias"]', "", "the choice of reply[0]", "the logits"),
    ("E[token], h, *decoder", "E[bom], h, *decoder", "the choice of reply[0]", "a = x @ w"),
]
# fmt: on


@pytest.mark.parametrize(
    ("name", "old", "new", "part", "value"),
    [("transformer", *each) for each in TRANSFORMER]
    + [("encoder_decoder", *each) for each in ENCODER_DECODER],
)
def test_a_network_is_told_the_part_and_the_value(name, old, new, part, value):
    text = feedback(name, old, new)
    assert f"It first departs in {part}" in text
    assert first_not_found(text).startswith(value)


@pytest.mark.parametrize("style", [right_arrays, right_loops], ids=["arrays", "loops"])
@pytest.mark.parametrize(
    ("name", "weight", "part"),
    [
        ("transformer", "model.layers.0.self_attn.k_proj.weight", ATTENTION),
        ("transformer", "model.layers.1.mlp.down_proj.weight", "layer 1, step 4"),
        ("transformer", "model.norm.weight", "the end"),
        ("encoder_decoder", "decoder.hidden.weight", DECODER),
    ],
)
def test_the_part_is_found_however_the_code_is_written(style, name, weight, part):
    def solution(weights, *others):
        return getattr(style, name)(weights | {weight: -weights[weight]}, *others)

    assert f"It first departs in {part}" in check(solution, name).feedback


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("transformer", "    return rms_norm(x, w", "    logits = rms_norm(x, w"),
        ("encoder_decoder", "if token == eom", "if token == -1"),
        ("encoder_decoder", "bom, []", "bom, [bom]"),
    ],
)
def test_no_value_is_blamed_if_all_are_right(name, old, new):
    assert "Every intermediate value is right" in feedback(name, old, new)


# fmt: off
NEARLY_RIGHT = [
    (".transpose(1, 0, 2).reshape(n, H * d)\n        x = x + out @",
     "\n        x = x + out.reshape(n, H * d) @",
     r"the heads side by side .* in the wrong order in part of an expression at line 40"),
    ("attend(q, k, v).t", "np.vstack([attend(q[[j]], k[[j % G]], v[[j % G]]) for j in range(H)]).t",
     r"q @ k.T .* right for head 0 and 3"),
    ("-np.inf), 1)", "-np.inf), 2)", r"the attention weights.* right for position 2$"),
    ("np.sqrt(q.shape[-1])", "np.sqrt(24)", r"q @ k.T .* `scores` .* is 0.5 times the right one"),
    ("/ np.sqrt(q.shape[-1])", "\n    scores = scores / np.sqrt(24)",
     r"q @ k.T .* `scores` .* is 0.5 times the right one"),
    ("rope(k, np.arange(n)", "rope(k, -np.arange(n)", r"k after rope .* right for position 0$"),
]
# fmt: on


@pytest.mark.parametrize(("old", "new", "expected"), NEARLY_RIGHT)
def test_a_value_that_is_nearly_right_says_how(old, new, expected):
    assert re.match(expected, first_not_found(feedback("transformer", old, new)))


@pytest.mark.parametrize(("mixed", "blamed"), [(True, "q, from q_proj"), (False, "k after rope")])
def test_the_order_within_each_head_is_checked_in_any_layout(mixed, blamed):
    cut = "n, d, H).swapaxes(1, 2)" if mixed else "n, H, d)"
    source = edited("transformer", "n, H, d).transpose(1, 0, 2)", cut)
    each_head = "q = np.array([rope(q[:, j], np.arange(n), freqs) for j in range(H)])"
    source = source.replace("q = rope(q, np.arange(n), freqs)", each_head)
    source = source.replace("k = rope(k, np.arange(n), freqs)", "pass")
    assert first_not_found(graded("transformer", source).feedback).startswith(blamed)


def test_a_value_that_is_never_stored_is_not_blamed_if_one_computed_from_it_is_right():
    source = edited("transformer", "        k = rope(k, np.arange(n), freqs)\n", "")
    source = source.replace("freqs = 1 /", "freqs = 2 /").replace("(angles)", "(angles / 2)")
    text = graded("transformer", source).feedback
    assert first_not_found(text).startswith("k after rope")
    assert re.search(r"rope's frequencies\n.*: not stored, but a later value", text)


@pytest.mark.parametrize(
    ("name", "old", "new", "part"),
    [
        ("encoder_decoder", "in source:", "in source[:-1]:", "the encoder's step on source[1]"),
        ("encoder_decoder", "range(max_new_tokens)", "range(1, max_new_tokens)", "the choice of"),
        ("encoder_decoder", "in source:", "in source[: (*source, eom).index(eom)]:", "the enc"),
        ("transformer", '_layers"]', '_layers"] - 1', "layer 1"),
    ],
)
def test_a_step_that_never_ran_is_told_as_an_early_stop(name, old, new, part):
    text = feedback(name, old, new)
    assert f"It first departs in {part}" in text
    assert "Your code stops early" in text and "not found" not in text


@pytest.mark.parametrize(
    ("old", "new", "value"),
    [
        ("h @ u + u_bias", "h @ u", "b = h @ u"),
        ("a3 + reset * b3", "a3 + b3", "candidate ="),
        ("reset, keep =", "keep, reset =", "candidate ="),
        ("keep * h + (1 - keep)", "(1 - keep) * h + keep", "h = keep"),
    ],
)
def test_one_gru_step_is_told_the_value(old, new, value):
    text = graded("gru_step", edited("encoder_decoder", old, new)).feedback
    assert first_not_found(text).startswith(value)


def test_the_expected_numbers_are_those_that_a_right_solution_prints(tmp_path):
    source = edited("transformer", "x = x + out", "print(out[-1, -1]); x = x - 2 * out")
    printed = homework("check", write(tmp_path, {"transformer.py": source})).stdout
    shown = re.search(r", (\S+)\]: `out` at line 39, in transformer", printed)[1]
    assert float(printed.split("printed:")[1].split()[0]) == pytest.approx(float(shown), abs=1e-4)


RIGHT_PREFIXES = "`step` got the right prefixes"
# fmt: off
SEARCHES = [
    ("prompt + tokens for", "tokens for", "at the start", "Your code gave it [()]"),
    ("enumerate(pool)", "enumerate(pool[:width])", "after step 1", "[0]: 0.000 + (-0.529 - 1"),
    ("len(live) < width", "len(live) <= width", "after step 1", "as `width` better ones are live"),
    ("tokens[-1] == eos or ", "", "after step 1", "finished"),
    ("len(tokens) == max", "len(tokens) > max", "after step 1", "No beam is live now"),
    ("len(tokens) == max", "len(prompt + tokens) == max", "after step 1", "No beam is live now"),
    ("while live:", "while live and len(finished) < width:", "after step", "stopped instead"),
    ("rank < width", "True", RIGHT_PREFIXES, "You return [1], which never finishes"),
    ("rank < width", "True", RIGHT_PREFIXES, "4. [1]: 0.000 + (0.309 - 2.032) = -1.723, dropped"),
    ("zip(live, logp)", "zip(live, logits)", RIGHT_PREFIXES, "1.997, and it must have -0.161"),
    ("axis=1, keepdims", "axis=None, keepdims", RIGHT_PREFIXES, "is over one row"),
    ("total + row[t])", "row[t])", RIGHT_PREFIXES, "[3, 3]: -1.157 + (0.631 - 1.362) = -1.889"),
    ("sorted(finished, key=lambda c: -c[1])", "finished", RIGHT_PREFIXES, "sorted, best first"),
    ("finished.append((tokens", "finished.append((prompt + tokens",
     RIGHT_PREFIXES, "[1, 2], which is none of the candidates"),
]
FIRST = "at the first token"
DRAWS = [
    ("p[i, x] / q[i, x]", "q[i, x] / p[i, x]", FIRST, "kept: expected 0.600, observed 1.000"),
    ("u < p", "u > p", FIRST, "kept: expected 0.600, observed 0.399"),
    ("np.maximum(p[i] - q[i], 0)", "p[i]", FIRST, "max(p[0] - q[0], 0) = [0.2, 0, 0.07, 0.05]"),
    ("np.maximum(p[i] - q[i], 0)", "abs(p[i] - q[i])", FIRST, "kept: expected 0.600, observed 0.6"),
    ("p[i] - q[i]", "q[i] - p[i]", FIRST, "replaced by token 1: expected 0.000, observed 0."),
    ("u = rng.random()", "u = u if i else rng.random()", "after the tokens [1]", "independent"),
    ("return out\n", "return out[:-1]\n", "after the tokens [2]", "`eos`, so add it to the result"),
    ("p[i] - q[i]", "p[0] - q[0]", "after the tokens [1]", "max(p[1] - q[1], 0)"),
    ("p=p[-1]", "p=p[i]", "after the tokens [1]", "one more token must come from p[1]"),
    ("if x == eos", "if False", "after the tokens [2, 0]", "was kept and is `eos`"),
    ("return out + [rng.choice(len", "out = out + [rng.choice(len", "after the tokens [0]",
     "the replacement of guesses[0], so the result must stop"),
]
# fmt: on


@pytest.mark.parametrize(
    ("name", "old", "new", "where", "detail"),
    [("beam_search", *each) for each in SEARCHES]
    + [("speculative_accept", *each) for each in DRAWS],
)
def test_a_decoder_is_told_the_step_and_what_is_right_there(name, old, new, where, detail):
    _, diagnosis = feedback(name, old, new).split(where)
    assert detail in diagnosis
    assert ("independent" in diagnosis) == (detail == "independent")


@pytest.mark.parametrize(
    ("slip", "detail"),
    [("prompt", "with score total / 1 ** alpha"), ("now", "Your code stopped instead")],
)
def test_a_search_with_a_length_penalty_is_told_the_same(slip, detail):
    assert detail in check(search(slip), "length_penalty").feedback
