"""transformers, in float32, is the oracle."""

import numpy as np
import pytest
from checkpoints import byte_tokenizer, edit_json

import minidecode
from minidecode.model import CHAT_MODEL, DEFAULT_MODEL
from minidecode.step import log_softmax

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 32}
FAMILIES = {
    "llama": ("llama", {}),
    "tied": ("llama", {"tie_word_embeddings": True}),
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 12}),
    "theta": ("llama", {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}),
    "linear": ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 4.0}}),
    "llama3": ("llama", {"rope_parameters": LLAMA3 | {"rope_theta": 100.0}}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {}),
    "mistral": ("mistral", {"sliding_window": 5}),
    "no window": ("mistral", {"sliding_window": None}),
    "gpt2": ("gpt2", {}),
}


def save_random(folder, family="llama", seed=0, dtype=torch.float32, shard="1GB", **config):
    sizes = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 6, "vocab_size": 24}
    if family != "gpt2":
        sizes |= {"intermediate_size": 40, "num_key_value_heads": 2}
    sizes |= {"max_position_embeddings": 128, "bos_token_id": 0, "eos_token_id": 1}
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(family, **sizes | config)
    )
    for parameter in model.parameters():  # biases and norms too, which start as 0 and 1
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    return folder


def oracle(name):
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def assert_same_logits(model, reference, tokens, last=40):
    with torch.no_grad():
        expected = reference(torch.tensor([tokens]), logits_to_keep=last).logits[0].numpy()
    prefixes = [tokens[: len(tokens) - i] for i in reversed(range(len(expected)))]
    np.testing.assert_allclose(model.step()(prefixes), expected, atol=1e-3, rtol=0)
    np.testing.assert_allclose(model.step(False)([tokens]), expected[-1:], atol=1e-3, rtol=0)


def assert_same_output(model, reference, prompt, **settings):
    ours = model.generate(prompt, **settings)
    theirs = reference.generate(
        torch.tensor([prompt]),
        attention_mask=torch.ones(1, len(prompt)),
        pad_token_id=model.eos[0],
        do_sample=False,
        output_scores=True,
        return_dict_in_generate=True,
        **settings,
    )
    outputs = [tuple(row[len(prompt) :]) for row in theirs.sequences.tolist()]
    ends = [next((i + 1 for i, t in enumerate(row) if t in model.eos), None) for row in outputs]
    assert [c.tokens for c in ours] == [row[:end] for row, end in zip(outputs, ends)], settings
    if "num_beams" in settings:
        assert [c.score for c in ours] == pytest.approx(theirs.sequences_scores.tolist(), rel=1e-3)


PROSE = (
    "The lighthouse keeper climbed the stairs at dusk, trimmed the wick and wound the clock. "
    "Out past the reef a trawler turned for home, low in the water and trailing gulls. "
)
TOKENS = tuple(np.random.default_rng(0).integers(24, size=60).tolist())


@pytest.mark.parametrize("name", FAMILIES)
def test_families(tmp_path, name):
    family, config = FAMILIES[name]
    save_random(tmp_path, family, **config)
    assert_same_logits(minidecode.load(tmp_path), oracle(tmp_path), TOKENS)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_trace_of_each_family(tmp_path, name):
    family, config = FAMILIES[name]
    trace = minidecode.load(save_random(tmp_path, family, **config)).trace(TOKENS)
    reference = oracle(tmp_path)
    reference.set_attn_implementation("eager")  # the others give no attention weights
    cache = transformers.DynamicCache()  # with no config, it keeps what has left the window too
    wanted = {"output_hidden_states": True, "output_attentions": True, "cache": cache}
    with torch.no_grad():
        theirs = reference(torch.tensor([TOKENS]), **wanted)
        norm = reference.transformer.ln_f if family == "gpt2" else reference.model.norm
        lens = reference.lm_head(norm(theirs.hidden_states[1]))
    for ours, expected in [
        (trace.hidden, torch.cat(theirs.hidden_states)),
        (trace.attention, torch.cat(theirs.attentions)),
        (trace.keys, torch.cat([layer.keys for layer in cache.layers])),
        (trace.values, torch.cat([layer.values for layer in cache.layers])),
        (trace.logits, theirs.logits[0]),
        (trace.logit_lens(1), lens[0]),
        (trace.logit_lens(2), theirs.logits[0]),
    ]:
        np.testing.assert_allclose(ours, expected.numpy(), atol=1e-4, rtol=1e-4, strict=True)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_floats_in_shards(tmp_path, family, dtype):
    save_random(tmp_path, family, dtype=dtype, shard="10KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    assert_same_logits(minidecode.load(tmp_path), oracle(tmp_path), TOKENS)


@pytest.mark.parametrize("scaling", [None, {"type": "linear", "factor": 2.0}, LLAMA3])
def test_rope_as_transformers_4_wrote_it(tmp_path, scaling):
    edit_json(
        save_random(tmp_path) / "config.json",
        rope_parameters=None,
        rope_theta=77,
        rope_scaling=scaling,
    )
    assert_same_logits(minidecode.load(tmp_path), oracle(tmp_path), TOKENS)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_random_settings_token_for_token(tmp_path, seed):
    save_random(tmp_path, seed=seed, eos_token_id=[1, 2, 3][: 1 + seed % 3])
    model, reference, rng = minidecode.load(tmp_path), oracle(tmp_path), np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    for _ in range(60):
        limit, width = pick(1, 3, 8, 14), pick(1, 2, 3, 4, 6)
        settings = {
            "max_new_tokens": limit,
            "min_new_tokens": min(limit, pick(0, 0, 2, 5)),
            "repetition_penalty": pick(1.0, 1.0, 1.3, 0.8),
            "no_repeat_ngram_size": pick(0, 0, 2, 3),
        }
        if width > 1:
            settings |= {
                "num_beams": width,
                "num_return_sequences": pick(1, width, width),
                "length_penalty": pick(0.0, 1.0, 0.6, 2.0, -0.5),
                "early_stopping": pick(True, False, "never"),
            }
        prompt = tuple(rng.integers(24, size=pick(1, 3, 9)).tolist())
        assert_same_output(model, reference, prompt, **settings)


@pytest.mark.parametrize(
    "name",
    [DEFAULT_MODEL, "HuggingFaceTB/SmolLM2-360M", "openai-community/gpt2", "distilbert/distilgpt2"],
)
@pytest.mark.slow
def test_real_checkpoints(from_hub, name):
    model, reference = from_hub(name), oracle(name)
    prompt = model.encode("The weather today is")
    text = model.encode(PROSE * (15 if name == DEFAULT_MODEL else 1))
    assert_same_logits(model, reference, text)
    assert_same_output(model, reference, prompt, max_new_tokens=12)
    beams = {
        "num_beams": 4,
        "num_return_sequences": 4,
        "length_penalty": 1.0,
        "early_stopping": False,
    }
    assert_same_output(model, reference, prompt, max_new_tokens=12, **beams)

    loss = reference(torch.tensor([text[:30]]), labels=torch.tensor([text[:30]])).loss
    assert model.score(text[1:30], text[:1]).perplexity == pytest.approx(
        loss.exp().item(), rel=1e-3
    )


@pytest.mark.parametrize(("window", "stride"), [(None, None), (50, 49), (128, 7)])
def test_a_long_text_is_scored_as_in_transformers_own_windows(tmp_path, window, stride):
    model, reference = minidecode.load(save_random(tmp_path)), oracle(tmp_path)
    text = tuple(np.random.default_rng(0).integers(24, size=400).tolist())
    score, ids = model.score(text, window=window, stride=stride), torch.tensor([(0, *text)])
    total, done = 0.0, 1
    for start in range(0, ids.shape[1], score.stride):
        inputs = ids[:, start : start + score.window]
        labels = inputs.clone()
        labels[:, : done - start] = -100
        if new := start + inputs.shape[1] - done:
            total -= reference(inputs, labels=labels).loss.item() * new
            done += new
    assert score.logprob == pytest.approx(total, abs=1e-2)


@pytest.mark.slow
def test_gpt2_on_repeated_text_has_the_same_log_probabilities(from_hub):
    """Here float32 shifts whole rows of logits by over 1e-3, in transformers too."""
    model, reference = from_hub("openai-community/gpt2"), oracle("openai-community/gpt2")
    text = model.encode("The weather is very cold and windy.\n\n" * 5)
    with torch.no_grad():
        theirs = reference(torch.tensor([text])).logits[0].log_softmax(-1).numpy()
    ours = log_softmax(model.step()([text[: i + 1] for i in range(len(text))]))
    np.testing.assert_allclose(ours, theirs, atol=1e-3, rtol=0)


@pytest.mark.parametrize("system", [[], [{"role": "system", "content": "Be brief."}]])
@pytest.mark.slow
def test_the_chat_prompt(from_hub, system):
    model = from_hub(CHAT_MODEL)
    turns = zip(["user", "assistant", "user"], ["Héllo {{ 1 }} 🙂", " Hi.\n", "And then?"])
    messages = system + [{"role": role, "content": content} for role, content in turns]
    tokenizer = transformers.AutoTokenizer.from_pretrained(CHAT_MODEL)
    text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    assert model.codec.template.render(messages) == text
    assert model.codec.encode_chat(messages) == model.encode(text)
