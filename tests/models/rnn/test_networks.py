"""The encoder-decoders as steps, on random weights."""

from dataclasses import replace

import numpy as np
import pytest
from random_rnns import VOCABULARY, random_model, random_weights

from minidecode.fast.rnn import Memo
from minidecode.models.rnn.common import BOM, EOM, NEWLINE, PAD, REVERSE
from minidecode.models.rnn.gru import gru_step
from minidecode.models.rnn.layers import Layers, gru_shapes
from minidecode.models.rnn.network import ARCHITECTURES, RNN
from minidecode.step import log_softmax
from minidecode.training.loss import losses


@pytest.fixture(params=ARCHITECTURES)
def model(request):
    return random_model(request.param)


def test_the_gru_is_pytorchs():
    torch = pytest.importorskip("torch")
    weights = random_weights(gru_shapes("gru", 5))
    theirs = torch.nn.GRU(5, 5)
    theirs.load_state_dict(
        {
            f"{kind}_{side[0]}h_l0": torch.tensor(weights[f"gru.{side}.{kind}"].T)
            for kind in ("weight", "bias")
            for side in ("input", "hidden")
        }
    )
    inputs = np.random.default_rng(1).normal(size=(6, 2, 5)).astype(np.float32)
    expected = theirs(torch.tensor(inputs))[0].detach().numpy()
    layers = Layers(weights | {"embedding": inputs})
    states = layers.run_gru("gru", inputs, np.ones((6, 2), bool))
    np.testing.assert_allclose(states, expected, atol=1e-6)
    one_step = gru_step(inputs[3], expected[2], *layers.gru_weights("gru"))
    np.testing.assert_allclose(one_step, expected[3], atol=1e-6)


def test_a_model_runs_every_gru_through_the_cell_that_it_is_given(model):
    def forgetful(x, h, *weights):
        return 0 * gru_step(x, h, *weights)

    step = replace(model, gru_step=forgetful).step()
    memory, state = replace(model, gru_step=forgetful).encode([(5, 6), (7, 8)])
    np.testing.assert_array_equal(state["hidden"][0], state["hidden"][1])
    assert not np.allclose(step([(5, BOM)]), model.step()([(5, BOM)]))
    [state] = replace(model, gru_step=forgetful).decode(memory, state, [[BOM, BOM]])
    assert not state["hidden"].any()


@pytest.mark.parametrize("new_step", [RNN.step, Memo])
def test_each_source_and_token_is_run_once(model, new_step, monkeypatch):
    encoded, decoded = [], []
    encode, decode = RNN.encode, RNN.decode
    monkeypatch.setattr(RNN, "encode", lambda m, s: encoded.extend(s) or encode(m, s))
    monkeypatch.setattr(RNN, "decode", lambda *a: decoded.extend(a[-1][0]) or decode(*a))
    step = new_step(model)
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
    found = losses(model.config, model.layers, pairs, np.random.default_rng(0))
    assert found.cross_entropy == pytest.approx(-total, rel=1e-5)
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
