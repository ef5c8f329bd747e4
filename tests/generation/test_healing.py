"""A space at the end of a prompt does not wreck the result."""

import pytest

from minidecode.model import CHAT_MODEL, DEFAULT_MODEL

PROMPT = "The capital of France is"


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", DEFAULT_MODEL])
def test_a_final_space_changes_nothing(from_hub, name):
    model = from_hub(name)
    [plain], [spaced] = model.generate(PROMPT, 5), model.generate(PROMPT + " ", 5)
    assert (" " + spaced.text, spaced.tokens, spaced.healed) == (plain.text, plain.tokens, " ")
    assert "".join(model.stream(PROMPT + " ", 5)) == spaced.text


@pytest.mark.parametrize(
    "settings",
    [
        {"num_beams": 3},
        {"num_beams": 2, "num_beam_groups": 2},
        {"exact_search": 9},
        {"temperature": 2.0, "num_return_sequences": 4},
        {"sampler": "stochastic-beam", "num_return_sequences": 3},
        {"mirostat": 3},
        {"prompt_lookup_num_tokens": 2},
    ],
    ids=" ".join,
)
def test_every_decoder_writes_the_space_again(from_hub, settings):
    model = from_hub()
    for result in model.generate("Hello ", 2, seed=0, **settings):  # "," would be likeliest
        assert model.decode(result.tokens) == " " + result.text


def test_scoring_after_a_final_space(from_hub):
    model = from_hub()
    assert model.score("Paris", PROMPT + " ").logprob == pytest.approx(-2.37, abs=0.01)
    raw = model.score("Paris", PROMPT + " ", token_healing=False)
    assert raw.logprob == pytest.approx(-10.73, abs=0.01)
    [result] = model.generate(PROMPT + " ", 3)
    assert model.score(result.tokens, PROMPT + " ").logprob == pytest.approx(
        result.logprob, abs=1e-3
    )
    assert model.score(raw.tokens, PROMPT + " ").logprob == pytest.approx(raw.logprob, abs=1e-3)


def test_only_the_last_of_several_spaces_is_taken_off(from_hub):
    model, code = from_hub(), "def double(x):\n    "
    [start] = model.start(code).starts
    assert start.prefix + model.encode(" return") == model.encode(code + "return")


def test_any_last_token_can_be_healed(from_hub):
    model, prompt = from_hub(), "The link is http:"
    assert model.generate(prompt, 2)[0].text.startswith(" //")
    assert model.generate(prompt, 2, token_healing=True)[0].text == "//www"


@pytest.mark.parametrize("prompt", ["", "Hi<|endoftext|>", "Hi 🦩"])
def test_a_control_token_or_part_of_a_character_is_left_alone(from_hub, prompt):
    [start] = from_hub().start(prompt, token_healing=True).starts
    assert (start.prefix, start.healed) == (from_hub().encode(prompt), "")


def test_ids_are_never_touched(from_hub):
    model = from_hub()
    ids = model.encode(PROMPT + " ")
    [raw] = model.generate(PROMPT + " ", 3, token_healing=False)
    assert model.generate(ids, 3) == model.generate(ids, 3, token_healing=True) == [raw]
    digits = [model.encode(digit)[0] for digit in "0123456789"]
    assert model.generate("2 + 2 = ", 1, allowed_tokens=lambda *_: digits)[0].text.isdigit()


def test_a_message_to_be_continued_is_healed_too(from_hub):
    def rest(begun):
        messages = [{"role": "user", "content": "What is the capital of France?"}]
        return "".join(
            from_hub(CHAT_MODEL).chat([*messages, {"role": "assistant", "content": begun}], 2)
        )

    assert (rest(PROMPT), rest(PROMPT + " ")) == (" Paris.", "Paris.")
