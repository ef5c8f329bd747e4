"""`score` takes a text of any length."""

import pytest
from checkpoints import edit_json, write_llama

import minidecode
from minidecode.step import log_softmax


def logprob(model, prefix, token):
    return log_softmax(model.step(cache=False)([prefix]))[0, token]


def test_scoring_in_batches_equals_scoring_each_token(tiny):
    text = "pack my box with five dozen jugs " * 40
    score, tokens = tiny.score(text), (0, *tiny.encode(text))
    assert score.windows == 1
    for i in (0, 511, 512, 513, 1023, 1024, 1025, len(text) - 1):
        expected = logprob(tiny, tokens[: i + 1], tokens[i + 1])
        assert score.token_logprobs[i] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("prompt", ["", "a prompt longer than the context"])
def test_windows_score_each_token_once(tmp_path, prompt):
    model = minidecode.load(write_llama(tmp_path, max_position_embeddings=8))
    text = "pack my box with five dozen jugs"
    score, whole = model.score(text, prompt), model.encode(prompt) + model.encode(text)
    assert (score.tokens, score.window, score.stride) == (model.encode(text), 8, 4)
    for i, found in enumerate(score.token_logprobs, len(whole) - len(text)):
        start = max(0, i // 4 * 4 - 4)  # the first window that reaches this token
        assert found == pytest.approx(logprob(model, whole[start:i], whole[i]), abs=1e-4)


def test_with_no_bos_scoring_starts_from_the_second_token(tmp_path):
    edit_json(tmp_path / "tokenizer_config.json", bos_token=None)
    model = minidecode.load(write_llama(tmp_path, bos_token_id=None))
    assert model.score("abc") == model.score("bc", prompt="a")
    with pytest.raises(ValueError, match="two tokens"):
        model.score("a")


@pytest.mark.parametrize(
    ("how", "named"),
    [
        ({"window": 1}, "window"),
        ({"window": 9999}, "window"),
        ({"window": 8, "stride": 8}, "stride"),
    ],
)
def test_windows_that_would_skip_a_token_are_refused(tiny, how, named):
    with pytest.raises(ValueError, match=f"{named} must be"):
        tiny.score("some text", **how)


def test_an_rnn_must_read_its_whole_source():
    with pytest.raises(ValueError, match="cannot score in windows"):
        minidecode.load("dialogue").score("yes no " * 600, "Hi")


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("window", [None, 16])
def test_a_list_of_texts_gives_the_score_of_each(folder, fast, window):
    model, prompt = minidecode.load(folder, fast=fast), "The answer is "
    texts = ["yes", "a much longer answer " * 30, (5, 6), "yes", "y"]
    for text, score in zip(texts, model.score(texts, prompt, window=window), strict=True):
        alone = model.score(text, prompt, window=window)
        assert (score.tokens, score.windows) == (alone.tokens, alone.windows)
        assert score.token_logprobs == pytest.approx(alone.token_logprobs, abs=1e-4)
    assert model.score([], prompt) == []


@pytest.mark.parametrize("fast", [True, False])
def test_a_list_of_texts_reads_the_prompt_once(folder, monkeypatch, fast):
    model = minidecode.load(folder, fast=fast)
    step = model.step()
    monkeypatch.setattr(model, "step", iter([step]).__next__)
    model.score([(3, 4), (5, 6), (7, 8)], prompt=(9,) * 100)
    assert step.computed <= 100 + 3 * 2


def test_the_error_names_the_text(tiny):
    with pytest.raises(ValueError, match="text 2: there is no text"):
        tiny.score(["a", "", "b"], "x")


def test_ids_in_a_list_are_not_taken_for_texts(tiny):
    with pytest.raises(ValueError, match="a string or a tuple of token ids, not int"):
        tiny.score([5, 6, 7])
