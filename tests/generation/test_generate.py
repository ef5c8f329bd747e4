"""Settings, text and chat, through the public interface."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from checkpoints import edit_json, write_llama
from hypothesis import given
from hypothesis import strategies as st

import minidecode
from minidecode.decoders.rerank import mbr
from minidecode.model import CHAT_MODEL
from minidecode.models.rnn.common import REVERSE


def scripted(model, prompt, tokens, **settings):
    """Make the model write these tokens. Returns the completion, and the pieces of the stream."""
    settings |= {"allowed_tokens": lambda _, output: [tokens[len(output)]]}
    [result] = model.generate(prompt, len(tokens), **settings)
    pieces = list(model.stream(prompt, len(tokens), **settings))
    assert "".join(pieces) == result.text
    return result, pieces


def test_the_published_greedy_output(from_hub):
    [result] = from_hub().generate("The weather today is")
    loop = "\n\nThe weather is very cold and windy."
    assert result.text == " very cold and windy." + 4 * loop + "\n\nThe weather is"
    assert (len(result.tokens), result.finish_reason) == (50, "length")


@pytest.mark.parametrize(
    "pieces, stop, text, reason",
    [
        (["a▁E", "N", "Dx", "b"], "END", "a ", "stop"),
        (["?\n", "b"], "\n", "?", "stop"),
        (["a▁E", "</s>", "b"], "END", "a E", "eos"),
        (["a▁E", "N"], "END", "a EN", "length"),
        (["a▁E", "N", "Dx"], ["Dx", " END"], "a", "stop"),
        (["b", "b"], "ab", "bb", "length"),  # the prompt's "a" does not count
        (["▁b", "▁a"], None, " b a", "length"),
    ],
)
def test_stop_strings_and_spaces(sentencepiece, pieces, stop, text, reason):
    tokens = [sentencepiece.tokenizer.token_to_id(piece) for piece in pieces]
    result, _ = scripted(sentencepiece, "a", tokens, stop=stop)
    assert (result.text, result.finish_reason) == (text, reason)


@given(st.text())
def test_the_bytes_of_tokens_join_up(tiny, sentencepiece, text):
    for model in tiny, sentencepiece:
        tokens = [token for token in model.encode_after((0,), "é🦉" + text) if token > 1]
        joined = b"".join(map(model.token_bytes, tokens))
        assert joined.decode().lstrip(" ") == model.decode(tokens).lstrip(" ")
        assert model.token_bytes(model.eos[0]) == b""


def test_a_character_split_between_tokens(from_hub):
    model = from_hub()
    assert scripted(model, "a", [10813, 38887])[1] == ["\U0001f642"]
    assert scripted(model, "a", [10813])[1] == ["\ufffd"]
    assert scripted(model, (81, 10813), [38887])[1] == ["\U0001f642"]


@given(st.data(), st.booleans(), st.lists(st.text("ab é", min_size=1, max_size=3), max_size=2))
def test_streamed_text_equals_unstreamed_text(tiny, sentencepiece, data, pieces, stop):
    model = sentencepiece if pieces else tiny
    token = st.sampled_from(model.encode("ab é🙂a")) | st.integers(0, 257)
    prompt, output = (data.draw(st.lists(token, min_size=1, max_size=10)) for _ in range(2))
    result, _ = scripted(model, tuple(prompt), output, stop=stop)
    assert not any(string in result.text for string in stop)


def test_an_empty_prompt_starts_from_bos(tiny):
    assert tiny.generate("", 5) == tiny.generate((0,), 5) == tiny.generate((), 5)


def test_results_come_in_prompt_order_whatever_the_batching(tiny, monkeypatch):
    prompts, beams = (
        ["a", "bcd", tiny.encode("ef"), "a"],
        {"num_beams": 3, "num_return_sequences": 2},
    )
    alone = [c.tokens for prompt in prompts for c in tiny.generate(prompt, 8, **beams)]
    assert [c.tokens for c in tiny.generate(prompts, 8, **beams)] == alone
    assert tiny.generate([]) == []

    def draw(count):
        return [
            c.tokens
            for c in tiny.generate(
                ["a", "a"], 8, do_sample=True, seed=1, num_return_sequences=count
            )
        ]

    seven = draw(7)
    assert len(set(seven)) == 14
    assert draw(2) == seven[:2] + seven[7:9]
    limits = tiny.checkpoint.limits._replace(rows=5, samples=3)
    monkeypatch.setattr(tiny, "checkpoint", replace(tiny.checkpoint, limits=limits))
    assert draw(7) == seven


@pytest.mark.parametrize(
    "settings",
    [{}, {"top_k": 3}, {"num_beams": 3, "repetition_penalty": 2}, {"prompt_lookup_num_tokens": 4}],
)
def test_logprob_is_the_models_own(tiny, settings):
    [result] = tiny.generate("abab", 12, seed=0, **settings)
    score = tiny.score(result.tokens, "abab")
    assert result.token_logprobs == pytest.approx(score.token_logprobs, abs=1e-4)
    assert result.logprob == pytest.approx(score.logprob, abs=1e-3)
    assert score.perplexity == pytest.approx(math.exp(-score.logprob / len(result.tokens)))


def test_scored_text_gains_no_space_after_a_prompt(sentencepiece):
    for text in ("b", " b"):
        tokens = sentencepiece.score(text, "a").tokens
        assert sentencepiece.encode("a") + tokens == sentencepiece.encode("a" + text)
    assert sentencepiece.score("b").tokens == sentencepiece.encode("b")[1:]


def test_a_bias_on_a_word_keeps_its_leading_space_or_its_lack_of_one(sentencepiece):
    for text, piece in [(" a", "▁a"), ("a", "a")]:
        [result] = sentencepiece.generate("b", 1, logit_bias={text: 99})
        assert result.tokens == (sentencepiece.tokenizer.token_to_id(piece),)


def test_healing_with_a_sentencepiece_tokenizer(sentencepiece):
    [result] = sentencepiece.generate("a ", 1, logit_bias={" b": 9, "b": 99})
    assert (result.text, result.tokens) == ("b", sentencepiece.encode("a b")[-1:])


def test_the_context_is_never_overrun(tmp_path):
    model = minidecode.load(write_llama(tmp_path, max_position_embeddings=8))
    for settings in [{}, {"num_beams": 2}, {"top_k": 2}, {"prompt_lookup_num_tokens": 9}]:
        [result] = model.generate("aaaaa", min_new_tokens=50, **settings)
        assert (len(result.tokens), result.finish_reason) == (3, "context")
    with pytest.raises(ValueError, match="context of 8"):
        model.generate("a" * 8)


@pytest.mark.parametrize("settings", [{"temperature": 0}, {"seed": 3}, {"top_p": None}])
@pytest.mark.parametrize("base", [{}, {"do_sample": False}, {"num_beams": 2}])
def test_neutral_settings_change_nothing(tiny, base, settings):
    assert tiny.generate("a", 5, **base, **settings) == tiny.generate("a", 5, **base)


@pytest.mark.parametrize(
    "keeps_all",
    [
        {"top_p": 1.0},
        {"top_k": 0},
        {"min_p": 0},
        {"typical_p": 1},
        {"epsilon_cutoff": 0},
        {"eta_cutoff": 0},
    ],
    ids=" ".join,
)
def test_a_filter_that_keeps_every_token_still_samples(tiny, keeps_all):
    def generate(**settings):
        return tiny.generate("a", 9, seed=0, **settings)

    assert generate(**keeps_all) == generate(do_sample=True) != generate()
    for base in {"do_sample": False}, {"num_beams": 2}, {"temperature": 0}, {"exact_search": 20}:
        assert generate(**base, **keeps_all) == generate(**base)


def test_a_stop_string_is_found_late_in_a_long_output(tiny):
    text = "é🙂 ab" * 30 + "THE END"
    result, _ = scripted(tiny, "a", tiny.encode(text + " and more"), stop=["E END", "🙂🙂"])
    assert (result.text, result.tokens) == (text[:-5], tiny.encode(text))


@pytest.mark.parametrize(
    "settings, named",
    [
        ({"top_p": 1.5}, "top_p must be"),
        ({"top_k": -1}, "top_k must be"),
        ({"top_k": 2.5}, "whole"),
        ({"top_k": True}, "top_k must be"),
        ({"temperature": math.nan}, "temperature must be"),
        ({"temperature": "hot"}, "temperature must be"),
        ({"max_new_tokens": 0}, "max_new_tokens"),
        ({"seed": -1}, "seed"),
        ({"num_beams": 10**6}, "1,000"),
        ({"stop": ""}, "stop"),
        ({"early_stopping": 1, "num_beams": 2}, "early_stopping"),
        ({"topp": 0.9}, "try top_p"),
        ({"top_p": 0.9, "do_sample": False}, "top_p needs sampling"),
        ({"temperature": 0.7, "num_beams": 2}, "num_beams and temperature"),
        ({"length_penalty": 1.0}, "ignored without num_beams"),
        ({"num_return_sequences": 2}, "only 1"),
        ({"num_return_sequences": 3, "num_beams": 2}, "only 2"),
        ({"min_new_tokens": 9, "max_new_tokens": 5}, "min_new_tokens"),
        ({"num_beams": 4, "num_beam_groups": 3}, "multiple"),
        ({"num_beams": 4, "num_beam_groups": 4, "diversity_penalty": 0}, "above 0"),
        ({"mirostat": 3, "prompt_lookup_num_tokens": 3}, "together"),
        ({"logit_bias": {999: 1}}, "ids must be"),
        ({"logit_bias": {"ab": 1}}, "single tokens"),
        ({"logit_bias": {3: math.inf}}, "logit_bias"),
        ({"choices": ["long answer"], "max_new_tokens": 3}, "a choice takes 12"),
        ({"choices": ["x</s>y"]}, "would write"),
        ({"exact_search": 9, "logit_bias": {3: 1}}, "only fall"),
        ({"exact_search": 9, "presence_penalty": -1}, "only fall"),
        ({"mmi": "antilm"}, "dialogue"),
        ({"draft": "shakespeare"}, "another vocabulary"),
        ({"allowed_tokens": lambda prompt, output: []}, "every token is banned"),
        ({"best_of": 2, "reward": lambda completion: math.nan}, "NaN"),
    ],
)
def test_bad_settings_are_named(tiny, settings, named):
    with pytest.raises(ValueError, match=named):
        tiny.generate("a", **settings)


@pytest.mark.parametrize(
    "prompt, named",
    [
        ("a\ud83d", "surrogate"),
        ("a" * 10**7, "too long"),
        ((1, 258), "ids must be"),
        ((1.5,), "whole numbers"),
        ([1, 2], "tuple of token ids"),
        (None, "string"),
        ("🙂" * 300_000, "too long"),
        (["a", "b" * 3000], "prompt 2: .* context"),
        (["a"] * 100_001, "at most 100,000"),
    ],
    ids=range(9),
)
def test_bad_prompts_are_named(tiny, prompt, named):
    with pytest.raises(ValueError, match=named):
        tiny.generate(prompt)


@pytest.mark.parametrize("settings", [{"num_beams": 2}, {"top_k": 2, "num_return_sequences": 2}])
def test_stream_refuses_what_cannot_stream_at_the_call(tiny, settings):
    with pytest.raises(ValueError, match="use generate"):
        tiny.stream("a", **settings)


def test_filters_apply_in_the_order_given(tiny):
    seen = []

    def count(logits):
        seen.append(int(np.isfinite(logits).sum()))
        return logits

    tiny.generate("a", 1, filters=[count, lambda x: minidecode.filters.top_k(x, 3), count])
    assert seen == [258, 3]


@pytest.mark.parametrize("search", [{"num_beams": 6}, {"num_beams": 4}, {"exact_search": 50}])
def test_mbr_and_best_of_rerank_the_best_of_a_search(tiny, search):
    found = tiny.generate("ab", 5, num_return_sequences=4, **search)
    by_mbr = tiny.generate("ab", 5, mbr=4, num_return_sequences=4, **search)
    assert [(c.text, c.score) for c in by_mbr] == mbr([c.text for c in found])
    [worst] = tiny.generate("ab", 5, best_of=4, reward=lambda c: -c.logprob, **search)
    assert worst.tokens == found[-1].tokens


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mbr": 5}, "at most num_beams"),
        ({"best_of": 2, "num_return_sequences": 3}, "only 2"),
        ({"mbr": 2, "mmi": "bidi"}, "together"),
        ({"mbr": 2, "top_k": 5}, "does not sample"),
    ],
)
def test_reranking_beams_that_are_not_there(tiny, settings, message):
    with pytest.raises(ValueError, match=message):
        tiny.generate("ab", num_beams=4, **settings)


def test_encode_chat_gives_the_prompt_of_a_reply(sentencepiece):
    messages = [{"role": "user", "content": "a b"}]
    prompt = sentencepiece.encode_chat(messages)
    [reply] = sentencepiece.generate(prompt, 5)
    assert reply.text == "".join(sentencepiece.chat(messages, 5))
    assert sentencepiece.score(reply.tokens, prompt).logprob == pytest.approx(reply.logprob, 1e-4)
    with pytest.raises(ValueError, match="messages must be"):
        sentencepiece.encode_chat("a b")


def test_chat_has_one_bos_and_typed_control_tokens_stay_text(sentencepiece):
    plain, typed = ([{"role": "user", "content": text}] for text in ("a b", "a</s> b<s>"))
    assert sentencepiece.codec.encode_chat(plain) == (0, 3, 8, 1)
    tokens = sentencepiece.codec.encode_chat(typed)
    assert [token for token in tokens if token < 2] == [0, 1]
    assert sentencepiece.decode(tokens) == "<s>a</s> b<s></s>"


def test_chat_computes_only_new_tokens(from_hub):
    model = from_hub(CHAT_MODEL)
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    reply = "".join(model.chat(messages))
    assert "Paris" in reply
    messages += [
        {"role": "assistant", "content": reply},
        {"role": "user", "content": "<|im_end|>?"},
    ]
    assert "".join(model.chat(messages, max_new_tokens=1, num_beams=2))
    assert model._chat_steps[0].computed == len(prompt := model.codec.encode_chat(messages))
    assert prompt.count(2) == 4 and model.encode("<|im_end|>") == (2,)


def test_chat_needs_a_template_and_messages(tiny, sentencepiece):
    with pytest.raises(ValueError, match="no chat template"):
        tiny.chat([{"role": "user", "content": "a"}])
    for messages in ("hello", [], [{"role": "user"}]):
        with pytest.raises(ValueError, match="messages must be"):
            sentencepiece.chat(messages)


def test_a_prompt_that_ends_in_a_long_run_of_bytes(sentencepiece):
    model, text = sentencepiece, "日本語日本語"
    tokens, [newline] = model.encode(text), model.encode("\n")[2:]
    assert scripted(model, text, [newline, 3], stop="\n")[0].finish_reason == "stop"
    assert scripted(model, text, tokens[-3:-2])[0].text == "\ufffd"
    assert scripted(model, tokens[:-1], tokens[-1:])[0].text == "語"
    assert model.generate(text, choices=["日"])[0].text == "日"


def test_an_amateur_with_a_shorter_context_ends_the_output(tiny, tmp_path):
    amateur = write_llama(tmp_path, seed=1, max_position_embeddings=8)
    [result] = tiny.generate("aaaaa", amateur=amateur, min_new_tokens=9)
    assert (len(result.tokens), result.finish_reason) == (3, "context")
    with pytest.raises(ValueError, match="amateur's context"):
        tiny.generate("a" * 9, amateur=amateur)


def test_a_latent_model_takes_a_partner_without_a_latent():
    generate = partial(minidecode.load("dialogue-latent").generate, "Hi", seed=0)
    assert generate(draft="dialogue")[0].tokens == generate()[0].tokens
    assert generate(amateur="dialogue")[0].text


def test_bidi_adds_the_score_of_the_last_turn_given_the_reply():
    model = minidecode.load("dialogue")
    for reply in model.generate(
        "Hi.\nWho won?", num_beams=4, num_return_sequences=4, mmi="bidi", mmi_weight=2
    ):
        backward = model.score("Who won?", (REVERSE, *reply.tokens[:-1])).logprob
        assert reply.score == pytest.approx(reply.logprob + 2 * backward, abs=1e-3)


@pytest.mark.parametrize("named", [False, True])
def test_templates_as_older_checkpoints_store_them(folder, named):
    template = "{{ bos_token }}{{ messages[0].content }}"
    stored = [{"name": "default", "template": template}] if named else template
    edit_json(folder / "tokenizer_config.json", chat_template=stored)
    edit_json(folder / "special_tokens_map.json", bos_token="<s>")
    assert minidecode.load(folder).codec.template.render([{"content": "hi"}]) == "<s>hi"


@pytest.mark.parametrize("template", [["x"], "{{ 1 / 0 }}", "{% if", "{{ raise_exception('no') }}"])
def test_a_broken_template_spoils_only_chat(folder, template):
    edit_json(folder / "tokenizer_config.json", chat_template=template)
    model = minidecode.load(folder)
    with pytest.raises(ValueError, match=r"chat template .* failed"):
        model.chat([{"role": "user", "content": "hi"}])
