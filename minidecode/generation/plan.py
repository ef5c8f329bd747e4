"""Choose the decoders, and the adjustments of their scores, that some settings ask for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import numpy as np

from minidecode import filters
from minidecode.decoders.adjustments import chain, constrain, contrast, each_row, filtered, one_of
from minidecode.decoders.beam import beam_search
from minidecode.decoders.diverse import diverse_beam_search
from minidecode.decoders.exact import exact_search
from minidecode.decoders.greedy import greedy
from minidecode.decoders.gumbel import seeded_gumbel, stochastic_beam_search
from minidecode.decoders.hypothesis import Adjust, Hypothesis, Stopping
from minidecode.decoders.mirostat import mirostat
from minidecode.decoders.sampling import sample, seeded
from minidecode.decoders.speculative import draft_model, prompt_lookup, speculate
from minidecode.decoders.together import Decoder
from minidecode.generation.settings import Settings
from minidecode.step import Array, Step, Tokens

if TYPE_CHECKING:
    from minidecode.model import Model

MMI_WEIGHTS = {"antilm": 0.5, "bidi": 3.0}
ANTILM_TOKENS = 5  # further in, a penalty on likely words would break the grammar


@dataclass(frozen=True)
class Job:
    """One decoder, for some or all of the results of one prompt."""

    index: int  # the prompt's
    prompt: Tokens
    decoder: Decoder
    rows: int  # the most prefixes that it asks about at once
    length: int  # the most tokens that it adds to each


def named_filters(settings: Settings) -> dict[str, filters.Filter]:
    """The temperature and the truncating filters that are on, in the order that they apply."""
    order: dict[str, Any] = {
        "temperature": filters.temperature,
        "top_k": filters.top_k,
        "top_p": filters.top_p,
        "min_p": filters.min_p,
        "typical_p": filters.typical,
        "epsilon_cutoff": filters.epsilon,
        "eta_cutoff": filters.eta,
    }

    def bind(name: str) -> filters.Filter:
        return lambda logits: order[name](logits, getattr(settings, name))

    named = {name: bind(name) for name in order if name in settings.changed and settings.samples}
    return named | {f"filter {i}": own for i, own in enumerate(settings.filters, 1)}


class Plan:
    def __init__(self, model: Model, settings: Settings) -> None:
        self.model, self.settings = model, settings
        self.seed = np.random.SeedSequence(settings.seed).entropy
        self.bias = {self._token(key): bias for key, bias in (settings.logit_bias or {}).items()}
        usual = MMI_WEIGHTS[settings.mmi] if settings.mmi else 0.0
        self.mmi_weight = usual if settings.mmi_weight is None else settings.mmi_weight
        if settings.mmi and model.reverse_token is None:
            raise ValueError("mmi needs a model that was also trained in reverse, such as dialogue")

        self.context = model.context
        self.contrasts: list[Adjust] = []
        if settings.amateur:
            amateur = model.partner(settings.amateur, "amateur")
            self.context = min(self.context, amateur.context)
            self.contrasts.append(
                contrast(self._step_of(amateur), plausibility=settings.plausibility)
            )
        if settings.mmi == "antilm":
            no_message = model.encode("")
            self.contrasts.append(
                contrast(model.step(), self.mmi_weight, prompt=no_message, first=ANTILM_TOKENS)
            )
        if settings.draft:
            self.draft = model.partner(settings.draft, "draft")
            self.draft_step = self._step_of(self.draft)

    def jobs(self, index: int, prompt: Tokens) -> Iterator[Job]:
        s = self.settings
        answers = self.answers(prompt)
        stopping = self._stopping(prompt, answers)
        adjust = chain(*self.penalties(answers), filtered(*named_filters(s).values()))
        length = stopping.room(prompt)

        searches = not s.samples or s.sampler == "stochastic-beam"
        alone = s.mirostat is not None or s.speculates or self.model.has_latent
        size = s.count if searches else 1 if alone else self.model.rows_at_once(0, length)
        for start in range(0, s.count, size):
            sequences = range(start, min(start + size, s.count))
            seeded_prompt = prompt
            if s.seed is not None or s.samples:
                seeded_prompt = self.model.with_latent(prompt, (self.seed, index, start))
            decode, more = self._decoder((self.seed, index), sequences, adjust)
            common = {"prompt": seeded_prompt, "stopping": stopping, "adjust": adjust}
            rows = max(s.num_beams, len(sequences))
            yield Job(index, seeded_prompt, partial(decode, **common | more), rows, length)

    def answers(self, prompt: Tokens) -> list[Tokens]:
        """The outputs that `choices` allows."""
        model, answers = self.model, []
        for text in self.settings.choices:
            tokens = model.ids(model.encode_after(prompt, text))
            written = model.decode_after(
                prompt, tuple(takewhile(lambda t: t not in model.eos, tokens))
            )
            if written.strip() != text.strip():  # some tokenizers supply their own spaces
                raise ValueError(f"this model would write the choice {text!r} as {written!r}")
            answers.append(tokens + model.eos[:1])
        return answers

    def penalties(self, answers: Sequence[Tokens] = ()) -> list[Adjust]:
        """All that changes the scores before the temperature does."""
        s, adjustments = self.settings, []

        def penalise(scores: Array, hypothesis: Hypothesis) -> Array:
            output = hypothesis.tokens
            history = self.model.continued(hypothesis.prompt) + output
            if s.repetition_penalty != 1:
                scores = filters.repetition_penalty(scores, history, s.repetition_penalty)
            if s.frequency_penalty:
                scores = filters.frequency_penalty(scores, output, s.frequency_penalty)
            if s.presence_penalty:
                scores = filters.presence_penalty(scores, output, s.presence_penalty)
            if s.no_repeat_ngram_size:
                scores = filters.no_repeat_ngram(scores, history, s.no_repeat_ngram_size)
            return scores

        def keep_going(scores: Array, hypotheses: Sequence[Hypothesis]) -> Array:
            output = hypotheses[0].tokens  # a decoder's rows are all the same length
            return filters.min_length(scores, output, s.min_new_tokens, self.model.eos)

        if self.bias:
            adjustments.append(lambda scores, hypotheses: filters.logit_bias(scores, self.bias))
        names = {
            "repetition_penalty",
            "frequency_penalty",
            "presence_penalty",
            "no_repeat_ngram_size",
        }
        if names.intersection(s.changed):
            adjustments.append(each_row(penalise))
        if s.min_new_tokens:
            adjustments.append(keep_going)
        if s.allowed_tokens:
            adjustments.append(constrain(s.allowed_tokens))
        if answers:
            adjustments.append(one_of(answers))
        return adjustments + self.contrasts

    def _decoder(self, seed: Any, sequences: range, adjust: Adjust) -> tuple[Any, dict[str, Any]]:
        """A decoder, and the arguments that it takes beyond those that all do."""
        s = self.settings
        beams = {"length_penalty": s.length_penalty, "early_stopping": s.early_stopping}
        choose = (seeded_gumbel if s.sampler == "gumbel" else seeded)(seed)
        one = {"choose": choose, "sequence": sequences[0]}
        if s.exact_search:
            return exact_search, {"budget": s.exact_search, "count": s.count}
        if (groups := s.num_beam_groups) > 1:
            penalty = 1.0 if s.diversity_penalty is None else s.diversity_penalty
            width = s.num_beams // groups
            return diverse_beam_search, beams | {
                "width": width,
                "groups": groups,
                "penalty": penalty,
            }
        if s.num_beams > 1:
            return beam_search, beams | {"width": s.num_beams}
        if s.sampler == "stochastic-beam":
            return stochastic_beam_search, {"width": s.count, "rng": np.random.default_rng(seed)}
        if s.mirostat is not None:
            return mirostat, one | {"target": s.mirostat}
        if s.speculates:
            if not s.samples:
                adjust = chain(adjust, filtered(partial(filters.top_k, k=1)))
            propose = prompt_lookup(s.prompt_lookup_num_tokens)
            if s.draft:
                most, context = s.num_assistant_tokens, self.draft.context
                propose = draft_model(self.draft_step, most, adjust, context)
            return speculate, one | {"propose": propose, "adjust": adjust}
        return (sample, {"choose": choose, "sequences": sequences}) if s.samples else (greedy, {})

    def _stopping(self, prompt: Tokens, answers: Sequence[Tokens]) -> Stopping:
        s, model = self.settings, self.model
        longest = max(map(len, answers), default=0)
        limit = s.max_new_tokens or max(model.usual_length(prompt), longest, s.min_new_tokens)
        if len(prompt) >= self.context:
            raise ValueError(f"the prompt does not fit the amateur's context of {self.context:,}")
        if s.min_new_tokens > limit:
            raise ValueError("min_new_tokens is more than max_new_tokens")
        if answers and not model.eos:
            raise ValueError("choices needs a model with an end-of-sequence token")
        if longest > min(limit, self.context - len(prompt)):
            raise ValueError(
                f"a choice takes {longest} tokens: more than max_new_tokens or the context allows"
            )

        def stop(prompt: Tokens, output: Tokens) -> bool:
            text = model.decode_after(prompt, output)
            return any(string in text for string in s.stop)

        return Stopping(limit, model.eos, self.context, stop if s.stop else None)

    def _step_of(self, partner: Model) -> Step:
        """Its step, spared any latent token that only our own model understands."""
        step, size = partner.step(), partner.vocab_size
        if partner.has_latent or not self.model.has_latent:
            return step
        return lambda prefixes: step([p[1:] if p[0] >= size else p for p in prefixes])

    def _token(self, key: int | str) -> int:
        tokens = self.model.encode_after((), key) if isinstance(key, str) else self.model.ids([key])
        if len(tokens) != 1:
            raise ValueError(f"logit_bias needs single tokens, but {key!r} is {list(tokens)}")
        return tokens[0]
