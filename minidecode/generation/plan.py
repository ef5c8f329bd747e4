"""Turn the settings into jobs: for each prompt, a decoder with its adjustments and its stopping."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import takewhile
from typing import cast

import numpy as np

from minidecode.decoders.adjustments import chain
from minidecode.decoders.blame import name_of
from minidecode.decoders.chance import Chance, wants_chance
from minidecode.decoders.gumbel import seeded_gumbel
from minidecode.decoders.hypothesis import Adjust, Record, Stopping, unchanged
from minidecode.decoders.methods import Decoder, Request, SecondModel, Settings
from minidecode.decoders.sampling import Choose, seeded
from minidecode.generation.engine import Engine, Job
from minidecode.generation.healing import Start
from minidecode.generation.journal import Journal
from minidecode.generation.keywords import Loaded
from minidecode.generation.settings import SETTINGS, decoder_of
from minidecode.generation.stages import Stage, Stages
from minidecode.generation.texts import OutputText
from minidecode.loading.codec import Codec
from minidecode.settings import Biases
from minidecode.step import DeadEnd, Step, Tokens


class Plan:
    """`others` are the models that the settings name, such as the draft."""

    def __init__(
        self, engine: Engine, codec: Codec, settings: Settings, others: Mapping[str, Loaded]
    ) -> None:
        self.engine, self.codec, self.settings = engine, codec, settings
        self.method, self.journal = decoder_of(settings), Journal()
        self.seed = cast(int, np.random.SeedSequence(settings["seed"]).entropy)
        self.request = self._request(others)
        self.stages = Stages(self.request, engine, codec.history)
        # A draft only stops guessing at the end of its context, but an amateur has to answer.
        limits = [other.codec.context for name, other in others.items() if name != "draft"]
        self.context = min([codec.context, *limits])

    @property
    def title(self) -> str:
        own = self.settings["decoder"]
        return f"The decoder {name_of(own)}" if own else self.method.title

    def jobs(self, index: int, start: Start, step: Step) -> Iterator[Job]:
        """The jobs of one prompt. A search is one job, and samples may be spread over several."""
        settings, seed = self.settings, (self.seed, index)
        answers = self._answers(start)
        stopping = self._stopping(start, answers)
        length = stopping.room(start.prefix)
        decoder = self.method.build(self.request, np.random.default_rng(seed))
        wanted = wants_chance(decoder)
        side_by_side = bool(wanted) and "sequences" in inspect.signature(decoder).parameters

        @cache  # the choices are scored when the first job begins, and only once
        def steer(prompt: Tokens) -> Adjust:
            return self.stages.to_answers(step, prompt, answers, Chance((*seed, 3)), self.journal)

        def decode(prompt: Tokens, first: int, count: int, step: Step) -> Iterator[Record]:
            keywords = Chance((*seed, 1), first, self._choose(seed)).keywords(wanted)
            keywords |= {"sequences": range(count)} if side_by_side else {}
            chance = Chance((*seed, 2), first)
            if answers:
                stages = self.stages.for_choices(steer(prompt), chance)
            else:
                stages = self.stages.for_free_text(start.first_tokens, chance)
            return self._run(partial(decoder, step, prompt, stopping, **keywords), stages)

        size = 1 if wanted else settings.count  # a random decoder runs once for each result
        if side_by_side and not self.codec.has_latent:
            size = self.engine.rows_at_once(0, length)
        for first in range(0, settings.count, size):
            count, prompt = min(size, settings.count - first), start.prefix
            if settings["seed"] is not None or settings.samples:
                prompt = self.codec.with_latent(prompt, (*seed, first))
            yield Job(
                index,
                first,
                prompt,
                partial(decode, prompt, first, count),
                rows=self.method.width(settings) if self.method.width else count,
                length=length,
                results=count if wanted else None,
                batches=self.method.batches and not answers,
            )

    def _run(self, decoder: Decoder, stages: Sequence[Stage]) -> Iterator[Record]:
        names = [name for name, _ in stages]
        # Two of a user's functions may share a name, as every lambda does.
        names = [
            f"{name} {names[:i].count(name) + 1}" if names.count(name) > 1 else name
            for i, name in enumerate(names)
        ]
        noted = [self.journal.noting_scores(name, stage[1]) for name, stage in zip(names, stages)]
        try:
            yield from decoder(adjust=chain(*noted) if noted else unchanged)
        except DeadEnd as error:
            raise DeadEnd(
                f"{error}. The scores came from: {', '.join(names)}" if names else str(error)
            ) from None

    def _choose(self, seed: Sequence[int]) -> Choose:
        if self.settings["sampler"] == "gumbel":
            return self.journal.noting_draws(seeded_gumbel(seed))
        choose = self.engine.quick_choose(seeded(seed, self.journal.uniforms))
        return self.journal.noting_draws(choose)

    def _answers(self, start: Start) -> list[Tokens]:
        """The tokens of each of the choices."""
        codec, answers = self.codec, []
        for choice in self.settings["choices"]:
            text = start.healed + choice
            tokens = codec.ids(codec.encode_after(start.prefix, text))
            before_eos = tuple(takewhile(lambda token: token not in codec.eos, tokens))
            written = codec.decode_after(start.prefix, before_eos)
            if written.strip() != text.strip():  # some tokenizers supply their own spaces
                raise ValueError(f"this model would write the choice {text!r} as {written!r}")
            answers.append(tokens)
        return answers

    def _stopping(self, start: Start, answers: Sequence[Tokens]) -> Stopping:
        settings, codec, prefix = self.settings, self.codec, start.prefix
        shortest = settings["min_new_tokens"]
        longest = max((len(answer) + 1 for answer in answers), default=0)  # with its EOS
        limit = settings["max_new_tokens"] or max(codec.usual_length(prefix), longest, shortest)
        if len(prefix) >= self.context:
            raise ValueError(f"the prompt does not fit the amateur's context of {self.context:,}")
        if shortest > limit:
            raise ValueError("min_new_tokens is more than max_new_tokens")
        if answers and not codec.eos:
            raise ValueError("choices needs a model with an end-of-sequence token")
        if longest > min(limit, self.context - len(prefix)):
            raise ValueError(
                f"a choice takes {longest} tokens: more than max_new_tokens or the context allows"
            )
        stop = OutputText(codec, start, settings["stop"]).has_stop if settings["stop"] else None
        return Stopping(limit, codec.eos, self.context, stop)

    def _request(self, others: Mapping[str, Loaded]) -> Request:
        settings, codec, values = self.settings, self.codec, dict(self.settings.values)
        for name in settings.changed:
            if isinstance(SETTINGS[name].kind, Biases):
                values[name] = {codec.token_of(key): bias for key, bias in values[name].items()}
        models = {
            name: SecondModel(self._step_of(other), other.codec.context)
            for name, other in others.items()
        }
        checked = values, settings.changed, settings.samples, settings.count
        return Request(*checked, codec.eos, self.engine.step, models, codec.reverse, codec.bos)

    def _step_of(self, other: Loaded) -> Step:
        """Another model's step, spared any latent token that only our own model understands."""
        step, size = other.engine.step(), other.codec.vocab_size
        if other.codec.has_latent or not self.codec.has_latent:
            return step
        return lambda prefixes: step([p[1:] if p[0] >= size else p for p in prefixes])
