"""The encoder-decoders as steps, on random weights."""

import numpy as np
import pytest

from minidecode.models.rnn.common import BOM, EOM, NEWLINE, PAD, REVERSE, Config, no_dropout
from minidecode.models.rnn.gru import gru_shapes, gru_step, run_gru
from minidecode.models.rnn.memo import ARCHITECTURES, RNN, Memo
from minidecode.step import log_softmax
from minidecode.training.loss import losses

VOCABULARY = 12


def random_weights(shapes):
    random = np.random.default_rng(0)
    return {name: random.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}


def random_model(architecture):
    config = Config(architecture, VOCABULARY, 8, latent_size=3 * (architecture == "latent"))
    return RNN(config, random_weights(ARCHITECTURES[architecture].shapes(config)))


@pytest.fixture(params=ARCHITECTURES)
def model(request):
    return random_model(request.param)


def test_the_gru_is_pytorchs():
    torch = pytest.importorskip("torch")
    weights = random_weights(gru_shapes("gru", 3, 5))
    theirs = torch.nn.GRU(3, 5)
    theirs.load_state_dict(
        {
            f"{kind}_{side[0]}h_l0": torch.tensor(weights[f"gru.{side}.{kind}"].T)
            for kind in ("weight", "bias")
            for side in ("input", "hidden")
        }
    )
    inputs = np.random.default_rng(1).normal(size=(6, 2, 3)).astype(np.float32)
    expected = theirs(torch.tensor(inputs))[0].detach().numpy()
    states = run_gru(weights, "gru", inputs, np.ones((6, 2), bool))
    np.testing.assert_allclose(states, expected, atol=1e-6)
    one_step = gru_step(weights, "gru", inputs[3], expected[2])
    np.testing.assert_allclose(one_step, expected[3], atol=1e-6)


@pytest.mark.parametrize("capacity", [0, 6000, 10**8])
def test_the_memo_never_changes_the_answer(model, capacity):
    random = np.random.default_rng(0)

    def tokens(most):
        return tuple(random.integers(VOCABULARY, size=random.integers(most)).tolist())

    pool = [(*tokens(9), BOM) for _ in range(6)] + [(BOM,), (NEWLINE, NEWLINE, 5, BOM)]
    if model.config.latent_size:
        pool += [(model.latent_token(seed), *prefix) for seed, prefix in enumerate(pool)]
    memo, twin = Memo(model, capacity), model.step(cache=False)
    for _ in range(15):
        prefixes = [pool[index] + tokens(3) for index in random.integers(len(pool), size=7)]
        pool += prefixes
        logits = memo(prefixes)
        assert logits.dtype == np.float32
        np.testing.assert_allclose(logits, twin(prefixes), atol=1e-4)
        assert 0 <= memo.size <= capacity
        logits[:] = 0  # what a caller does with its logits must not reach the memo


def test_each_source_and_token_is_run_once(model, monkeypatch):
    encoded, decoded = [], []
    encode, decode = RNN.encode, RNN.decode
    monkeypatch.setattr(RNN, "encode", lambda m, s: encoded.extend(s) or encode(m, s))
    monkeypatch.setattr(RNN, "decode", lambda *a: decoded.extend(a[-1][0]) or decode(*a))
    step = model.step()
    step([(5, BOM, 6, 7), (5, BOM, 6, 8), (5, BOM)])
    step([(5, BOM, 6, 8, 9), (5, BOM, 6)])
    assert encoded == [(5,)]
    assert decoded == [BOM, 6, 7, 8, 9]


def test_training_scores_what_decoding_does(model):
    if model.config.latent_size:  # make z irrelevant, since training draws it from the posterior
        model.weights["start.weight"][8:] = model.weights["reminder.weight"][8:] = 0
    model.weights["output_bias"][[PAD, BOM, REVERSE]] = -50
    pairs = [((5, 6, NEWLINE, 7, 5), (5, 8, 5)), ((), (9,)), ((8,), (8, 8, 6, 7))]
    total = 0.0
    for source, target in pairs:
        prefixes = [(*source, BOM, *target[:end]) for end in range(len(target) + 1)]
        total += log_softmax(model.step()(prefixes))[range(len(prefixes)), [*target, EOM]].sum()
    found = losses(model.config, model.weights, pairs, no_dropout, np.random.default_rng(0))
    assert found.surprise == pytest.approx(-total, rel=1e-5)
    assert found.tokens == 11


def test_only_the_markers_are_forbidden(model):
    [logits] = model.step()([(REVERSE, 5, BOM)])
    assert np.flatnonzero(~np.isfinite(logits)).tolist() == [PAD, BOM, REVERSE]


@pytest.mark.parametrize(
    ("prefix", "message"),
    [
        ((5, 6), "begin-of-message"),
        ((5, VOCABULARY, BOM), "token ids"),
        ((-1, BOM), "token ids"),
        ((5,) * 512 + (BOM,), "context"),
    ],
)
def test_a_bad_prefix_is_refused(model, prefix, message):
    with pytest.raises(ValueError, match=message):
        model.step()([prefix])


def test_a_seed_names_the_latent():
    model = random_model("latent")
    tokens = [model.latent_token(seed) for seed in (0, 0, 1, 2**63 - 1)]
    assert all(VOCABULARY <= token < 2**63 for token in tokens)
    rows = [model.step()([(token, 5, BOM)]).tobytes() for token in tokens]
    assert rows[0] == rows[1]
    assert len({*rows, model.step()([(5, BOM)]).tobytes()}) == 4
    assert random_model("classroom").latent_token(0) is None


def test_attention_has_a_distribution_for_each_output_token():
    look = random_model("attention").attention((5, 6, 7, BOM, 8, 9))
    assert look.shape == (2, 4)
    np.testing.assert_allclose(look.sum(axis=1), 1, atol=1e-6)
    with pytest.raises(ValueError, match="no attention"):
        random_model("classroom").attention((5, BOM))
