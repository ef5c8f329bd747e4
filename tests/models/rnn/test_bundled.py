"""The bundled weights do what their cards say."""

from pathlib import Path

import pytest

import minidecode

MESSAGES = [
    "What is your favorite movie?",
    "Do you like the Beatles?",
    "I went to the game last night.",
    "Who is your favorite quarterback?",
    "Have you seen Star Wars?",
    "Did you watch the Super Bowl?",
]


@pytest.mark.parametrize("name", ["shakespeare", "dialogue", "dialogue-latent"])
def test_each_is_small_and_has_a_card(name):
    folder = Path(__file__).parents[3] / "weights" / name
    assert sum(path.stat().st_size for path in folder.iterdir()) < 5_000_000
    assert f"weights/{name}" in (folder / "README.md").read_text(encoding="utf-8")


def test_shakespeare_rewords_what_it_knows_and_copies_what_it_does_not():
    prompts = ["Father, please! Help me!", "I don't know Zbigniew.", "I don\u2019t know Zbigniew."]
    plea, straight, curly = minidecode.load("shakespeare").generate(prompts, num_beams=3)
    assert "pray" in plea.text
    assert straight.text == curly.text == "I know not Zbigniew."


def test_shakespeare_says_thou():
    line = "If you will not be turned, you will be destroyed!"
    [found] = minidecode.load("shakespeare").generate(line, num_beams=5, length_penalty=1)
    assert found.text == "If thou wilt not be turned, thou shalt be destroyed!"


def test_an_earlier_turn_changes_what_a_reply_should_be_about():
    score = minidecode.load("dialogue").score

    def football_over_music(earlier):
        prompt = f"{earlier}\nWho is your favorite?"
        return score("The Patriots.", prompt).logprob - score("The Beatles.", prompt).logprob

    assert football_over_music("I love football.") > football_over_music("I love rock music.") + 1


@pytest.mark.parametrize("mmi", ["antilm", "bidi"])
def test_mmi_finds_replies_that_fit_fewer_messages(mmi):
    model = minidecode.load("dialogue")

    def logprob_with_no_message(**settings):
        replies = model.generate(MESSAGES, num_beams=10, **settings)
        return sum(model.score(reply.text).logprob for reply in replies)

    assert logprob_with_no_message(mmi=mmi) < logprob_with_no_message()


def test_seeds_vary_the_latent_models_greedy_reply():
    model = minidecode.load("dialogue-latent")
    replies = [model.generate(MESSAGES[0], seed=seed)[0].text for seed in (0, 0, *range(1, 8))]
    assert replies[0] == replies[1]
    assert len(set(replies)) >= 6
