import numpy as np
import pytest
from checkpoints import edit_tensors, t5_tokenizer, write_t5
from threadpoolctl import threadpool_limits

import minidecode
from minidecode.fast import t5 as fast_t5
from minidecode.models import t5

SMALL, FLAN = "google-t5/t5-small", "google/flan-t5-small"
FERRY = "translate English to German: The ferry leaves at dawn."
NIGHT = "translate English to French: Good night"
OFFSETS = [-200, -64, -16, -15, -8, -1, 0, 1, 8, 16, 200]


def test_buckets():
    encoder, decoder = (t5.relative_position_bucket(np.array(OFFSETS), b) for b in (True, False))
    assert encoder.tolist() == [15, 14, 10, 9, 8, 1, 0, 17, 24, 26, 31]
    assert decoder.tolist() == [31, 26, 16, 15, 8, 1, 0, 0, 0, 0, 0]


def random_prefixes(rng, count, longest=40):
    sources = [tuple(rng.integers(1, 258, rng.integers(1, longest)).tolist()) for _ in range(9)]
    outputs = [tuple(rng.integers(3, size=rng.integers(longest)).tolist()) for _ in range(count)]
    return [(*sources[rng.integers(9)], 0, *output) for output in outputs]


@pytest.mark.parametrize("fast", [True, False])
def test_a_cache_changes_nothing(tmp_path, monkeypatch, fast):
    monkeypatch.setattr(fast_t5, "BUDGET", 0)  # so that sources are forgotten, and come back
    model, rng = minidecode.load(write_t5(tmp_path), fast=fast), np.random.default_rng(0)
    step, prefixes = model.step(), random_prefixes(rng, 30) + random_prefixes(rng, 30)
    expected = model.step(cache=False)(prefixes)
    with threadpool_limits(2):
        for size in [1, 2, 3, 1, 2, 3, 2, 1, 3, 2, 40, 60]:
            rows = rng.integers(60, size=size)
            np.testing.assert_allclose(step([prefixes[i] for i in rows]), expected[rows], atol=1e-3)


def test_old_sources_are_forgotten(tiny_t5, monkeypatch):
    monkeypatch.setattr(fast_t5, "BUDGET", 0)
    step = tiny_t5.step()
    for token in range(2, 50):
        step([(token, 1, 0)])
    assert len(step.decoder.memories) == len(step.numbers) <= 2


def test_beams_share_one_encoding_of_the_source(tiny_t5, monkeypatch):
    passes, forward = [], t5.Encoder.forward
    monkeypatch.setattr(t5.Encoder, "forward", lambda *a: passes.append(len(a[1])) or forward(*a))
    tiny_t5.generate(["abc", "de"], 5, num_beams=4)
    assert passes == [4 + 3]


@pytest.mark.parametrize(
    "settings",
    [
        {"num_beams": 4, "num_beam_groups": 2, "num_return_sequences": 4},
        {"top_p": 0.9, "repetition_penalty": 1.3, "num_return_sequences": 3},
        {"sampler": "stochastic-beam", "num_return_sequences": 3},
        {"exact_search": 10, "min_new_tokens": 2},
        {"mirostat": 3},
        {"mbr": 3, "stop": "a"},
        {"choices": ["yes", "no"], "token_healing": True},
        {"prompt_lookup_num_tokens": 3},
        {"draft": "other", "temperature": 1.0},
        {"amateur": "other"},
    ],
    ids="-".join,
)
def test_settings_with_and_without_fast(tmp_path, monkeypatch, settings):
    monkeypatch.chdir(write_t5(tmp_path / "other", seed=1).parent)
    models = [minidecode.load(write_t5(tmp_path / "t5"), fast=fast) for fast in (True, False)]
    default, plain = (m.generate(["abab ", ""], 5, seed=0, **settings) for m in models)
    assert [c.tokens for c in default] == [c.tokens for c in plain]
    score = models[0].score(default[0].tokens, "abab ")
    assert score.logprob == pytest.approx(default[0].logprob, abs=1e-3)


def test_a_prompt_is_its_text_or_the_ids_of_its_source(tiny_t5):
    prefix = tiny_t5.encode("abc")
    assert prefix[-2:] == (1, 0) and tiny_t5.codec.prompt_ids(()) == (1, 0)
    assert tiny_t5.codec.prompt_ids(prefix[:-1]) == tiny_t5.codec.prompt_ids(prefix) == prefix


@pytest.mark.parametrize(
    ("prompt", "message"),
    [("a <s> b", "cannot hold <s>"), ((0, 5), "needs a source"), ("a" * 3000, "leaves no room")],
)
def test_bad_prompts(tiny_t5, prompt, message):
    with pytest.raises(ValueError, match=message):
        tiny_t5.generate(prompt)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"feed_forward_proj": "gated-silu"}, "feed_forward_proj"),
        ({"architectures": ["T5EncoderModel"]}, "not language models"),
        ({"tie_word_embeddings": False}, "lacks the tensor lm_head"),
        ({"num_decoder_layers": 1}, "does not explain"),
    ],
)
def test_another_kind_of_t5_is_refused(tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        minidecode.load(write_t5(tmp_path, **change))


def test_the_embedding_under_another_name_and_an_unused_bias(tmp_path, tiny_t5):
    def change(tensors):
        tensors["decoder.embed_tokens.weight"] = tensors.pop("shared.weight")
        unused = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"
        tensors[unused] = np.ones((32, 3), "f4")

    edit_tensors(write_t5(tmp_path), change)
    assert minidecode.load(tmp_path).generate("ab", 4) == tiny_t5.generate("ab", 4)


# From here on, transformers in float32 is the oracle.


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers")


def assert_same_as(reference, model, prompts, length=12):
    import torch

    prefixes = [model.codec.prompt_ids(prompt) for prompt in prompts]
    sources = [prefix[:-1] for prefix in prefixes]
    padded = torch.tensor([s + (0,) * (max(map(len, sources)) - len(s)) for s in sources])
    batch = {"input_ids": padded, "attention_mask": padded > 0}

    output = (0, *np.random.default_rng(0).integers(2, 24, size=150).tolist())
    reference.set_attn_implementation("eager")
    with torch.no_grad():
        theirs = reference(
            padded[:1, : len(sources[0])],
            decoder_input_ids=torch.tensor([output]),
            output_attentions=True,
        )
    every_prefix = [sources[0] + output[: i + 1] for i in range(len(output))]
    np.testing.assert_allclose(model.step()(every_prefix), theirs.logits[0], atol=1e-3, rtol=0)
    weights = torch.cat(theirs.cross_attentions)[:, :, :-1]
    np.testing.assert_allclose(model.network.attention(every_prefix[-1]), weights, atol=1e-4)

    beams = {"num_beams": 4, "num_return_sequences": 4, "length_penalty": 1.0}
    for settings in {}, {"no_repeat_ngram_size": 2}, beams | {"early_stopping": False}:
        rows = reference.generate(**batch, max_new_tokens=length, **settings)[:, 1:].tolist()
        expected = [tuple(row[: row.index(1) + 1] if 1 in row else row) for row in rows]
        assert [c.tokens for c in model.generate(prompts, length, **settings)] == expected
        alone = [c.tokens for p in prompts for c in model.generate(p, length, **settings)]
        assert alone == expected


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_decoder_layers": 1},
        {"relative_attention_num_buckets": 12, "relative_attention_max_distance": 20},
    ],
    ids=["t5", "flan", "other buckets"],
)
def test_random_weights(tmp_path, transformers, config):
    import torch

    torch.manual_seed(0)
    sizes = {"d_model": 24, "d_ff": 40, "d_kv": 6, "num_heads": 3, "num_layers": 2}
    config = transformers.T5Config(vocab_size=258, decoder_start_token_id=0, **sizes, **config)
    reference = transformers.T5ForConditionalGeneration(config).eval()
    for parameter in reference.parameters():
        parameter.data = 0.3 * torch.randn_like(parameter) + (parameter.ndim == 1)
    reference.save_pretrained(tmp_path)
    t5_tokenizer().save(str(tmp_path / "tokenizer.json"))
    assert_same_as(reference, minidecode.load(tmp_path), ["A long source. " * 10, "Hi"], 6)


def test_every_bucket(transformers):
    import torch

    theirs = transformers.models.t5.modeling_t5.T5Attention._relative_position_bucket
    for bidirectional in True, False:
        ours = t5.relative_position_bucket(np.arange(-300, 300), bidirectional)
        assert ours.tolist() == theirs(torch.arange(-300, 300), bidirectional).tolist()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "logprob"), [(SMALL, -4.6154), (FLAN, -16.3246)])
def test_real_checkpoints(from_hub, transformers, tmp_path, name, logprob):
    model = from_hub(name)
    assert model.generate([FERRY, NIGHT])[0].logprob == pytest.approx(logprob, abs=1e-3)
    reference = transformers.T5ForConditionalGeneration.from_pretrained(name)
    assert_same_as(reference, model, [FERRY, NIGHT], 20)

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    for text in ["Hello ", " a  b\n c\n", "", "a <extra_id_0> b<extra_id_1>.", "é ﬁ 🦀 {a}"]:
        assert model.encode(text) == (*tokenizer(text).input_ids, 0)

    reference.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    assert minidecode.load(tmp_path).generate(FERRY)[0].logprob == pytest.approx(logprob, abs=1e-3)


@pytest.mark.slow
def test_translations(from_hub):
    model = from_hub(SMALL)
    ferry, night = model.generate([FERRY, NIGHT])
    assert (ferry.text, night.text) == ("Die Fähre fährt am Morgen ab.", "Bonne nuit")
    assert model.score(ferry.text, FERRY).tokens == ferry.tokens
    source = "translate English to German: Angela Merkel is here."
    assert "Angela Merkel" in model.generate(source, no_repeat_ngram_size=2)[0].text
