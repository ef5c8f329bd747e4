"""Split a call of `generate` into jobs. A job is one call of a decoder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from minidecode.decoders.hypothesis import Stopping
from minidecode.decoders.own import random_parameters
from minidecode.fast.batching import Limits
from minidecode.generation.healing import Start
from minidecode.generation.settings import DECODERS, Settings
from minidecode.generation.texts import OutputText
from minidecode.loading.codec import Codec
from minidecode.step import Tokens

GRAMMAR_LENGTH = 256  # the default max_new_tokens under a grammar, whose match has to end


@dataclass(frozen=True, eq=False)
class Job:
    index: int  # the prompt's
    prompt: Tokens
    stopping: Stopping
    answers: Sequence[Tokens]  # the `choices`, if there are any
    seed: tuple[int, int]  # the same for all the jobs of one prompt
    first: int  # the number of its first sample
    count: int  # how many results it is asked for
    rows: int  # the most prefixes that it gives the step at once

    @property
    def max_new_tokens(self) -> int:
        """The most tokens that it adds, over all of its rows."""
        return self.rows * self.stopping.room(self.prompt)

    @property
    def tokens(self) -> int:
        """The most tokens that it puts in the cache."""
        return len(self.prompt) + self.max_new_tokens


def jobs_of(
    settings: Settings,
    codec: Codec,
    start: Start,
    seed: tuple[int, int],
    context: int,
    limits: Limits,
) -> Iterator[Job]:
    """The jobs of one prompt. `seed` is the run's, and then the prompt's index."""
    answers = _encode_answers(codec, start, settings["choices"])
    stopping = _stopping(settings, codec, start, answers, context)
    if own := settings["decoder"]:
        size = 1 if random_parameters(own) else settings.count
    elif settings.width:  # a search finds all of its results in one call
        size = settings.count
    elif codec.has_latent or any(name in settings.changed for name in DECODERS):
        size = 1
    else:  # `sample` draws several side by side
        # Only the model's own step is shared between jobs, so an amateur needs large ones.
        size = limits.rows if settings["amateur"] else limits.samples
        size = max(1, min(size, limits.tokens // stopping.room(start.prefix)))

    for first in range(0, settings.count, size):
        count, prompt = min(size, settings.count - first), start.prefix
        if settings["seed"] is not None or settings.samples:
            prompt = codec.with_latent(prompt, (*seed, first))
        yield Job(seed[1], prompt, stopping, answers, seed, first, count, settings.width or count)


def _encode_answers(codec: Codec, start: Start, choices: Sequence[str]) -> list[Tokens]:
    if choices and not codec.eos:
        raise ValueError("choices needs a model with an end-of-sequence token")
    answers = []
    for choice in choices:
        text = start.healed + choice
        tokens = codec.ids(codec.encode_after(start.prefix, text))
        before_eos = tuple(takewhile(lambda token: token not in codec.eos, tokens))
        written = codec.decode_after(start.prefix, before_eos)
        if written.strip() != text.strip():  # some tokenizers supply their own spaces
            raise ValueError(f"this model would write the choice {text!r} as {written!r}")
        answers.append(tokens)
    return answers


def _stopping(
    settings: Settings, codec: Codec, start: Start, answers: Sequence[Tokens], context: int
) -> Stopping:
    prefix, shortest = start.prefix, settings["min_new_tokens"]
    longest = max((len(answer) + 1 for answer in answers), default=0)  # with its EOS
    usual = max(codec.usual_length(prefix), GRAMMAR_LENGTH if settings.grammar else 0)
    limit = settings["max_new_tokens"] or max(usual, longest, shortest)
    if len(prefix) >= context:
        raise ValueError(f"the prompt does not fit the amateur's context of {context:,}")
    if shortest > limit:
        raise ValueError("min_new_tokens is more than max_new_tokens")
    if longest > min(limit, context - len(prefix)):
        raise ValueError(
            f"a choice takes {longest} tokens: more than max_new_tokens or the context allows"
        )
    stop = OutputText(codec, start, settings["stop"]).has_stop if settings["stop"] else None
    return Stopping(limit, codec.eos, context, stop)
