"""Drive the decoders, and turn their records into text."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from minidecode.decoders.hypothesis import Hypothesis, Record
from minidecode.decoders.rerank import expected_utilities, overlap
from minidecode.decoders.together import together
from minidecode.generation.plan import Job, Plan
from minidecode.generation.settings import Settings
from minidecode.loading.text import before_stop, is_loose_byte, settled
from minidecode.step import Step, Tokens

if TYPE_CHECKING:
    from minidecode.model import Model


@dataclass(frozen=True)
class Completion:
    text: str  # the continuation alone, without EOS or a stop string
    tokens: Tokens  # every token generated, a final EOS included
    logprob: float  # the model's own total, before filters and length penalty
    token_logprobs: tuple[float, ...]
    finish_reason: str  # "eos", "stop", "length" or "context"
    score: float  # what it was ranked by
    notes: Mapping[str, float]  # what the decoder reports, such as an acceptance rate


class Run:
    """One call of `generate`, checked and ready to go. Each record is passed to the `watchers`."""

    def __init__(
        self, model: Model, step: Step, prompts: Sequence[Tokens], settings: Settings
    ) -> None:
        self.model, self.step, self.prompts, self.settings = model, step, prompts, settings
        self.plan = Plan(model, settings)
        self.jobs = [job for i, prompt in enumerate(prompts) for job in self.plan.jobs(i, prompt)]
        self.watchers: list[Callable[[Record], object]] = []
        self._results: list[list[Completion]] = [[] for _ in prompts]
        self.records = self._decode()

    def completions(self) -> list[Completion]:
        return [completion for completions in self.by_prompt for completion in completions]

    @cached_property
    def by_prompt(self) -> list[list[Completion]]:
        """The results of each prompt. Asking for them decodes whatever is left."""
        for _ in self.records:
            pass
        if not all(self._results):
            raise ValueError("this run was cut short by an error: start another")
        ranked = map(self._ranked, self.prompts, self._results)
        return [results[: self.settings.num_return_sequences] for results in ranked]

    @property
    def streams(self) -> bool:
        return self.settings.streams and len(self.prompts) == 1

    def stream(self) -> Iterator[str]:
        """The text of the best result, each piece as soon as nothing can change it."""
        shown = 0
        for record in self.records if self.streams else ():
            if record.live and not is_loose_byte(self.model.tokenizer, record.live[0].token):
                text = settled(self._text(record.live[0]), self.settings.stop)
                if len(text) > shown:
                    yield text[shown:]
                    shown = len(text)
        if rest := self.completions()[0].text[shown:]:
            yield rest

    def _decode(self) -> Iterator[Record]:
        for wave in self._waves():
            latest: dict[int, Record] = {}
            for records in together(self.step, [j.decoder for j in wave], [j.prompt for j in wave]):
                latest |= records
                for record in records.values():
                    for watch in self.watchers:
                        watch(record)
                    yield record
            for job, record in zip(wave, latest.values()):
                self._results[job.index] += [self._completion(h, record) for h in record.finished]

    def _waves(self) -> Iterator[list[Job]]:
        """Batches of jobs: large enough to share the work, and small enough to bound the memory."""
        wave: list[Job] = []
        load = 0.0
        for job in self.jobs:
            share = job.rows / self.model.rows_at_once(len(job.prompt) // job.rows, job.length)
            # Speculation asks about more than its records announce, so it gains nothing in company.
            if wave and (load + share > 1.001 or self.settings.speculates):
                yield wave
                wave, load = [], 0.0
            wave.append(job)
            load += share
        yield wave

    def _text(self, hypothesis: Hypothesis) -> str:
        tokens = hypothesis.tokens[: -1 if hypothesis.finish_reason == "eos" else None]
        return before_stop(self.model.decode_after(hypothesis.prompt, tokens), self.settings.stop)

    def _completion(self, h: Hypothesis, record: Record) -> Completion:
        each = tuple(node.logprob - node.parent.logprob for node in h.path() if node.parent)
        reason, notes = str(h.finish_reason), dict(record.notes)
        return Completion(self._text(h), h.tokens, h.logprob, each, reason, h.score, notes)

    def _ranked(self, prompt: Tokens, results: list[Completion]) -> list[Completion]:
        s = self.settings
        if s.best_of:
            reward = s.reward or (lambda c: c.logprob / len(c.tokens))
            scores = [float(reward(c)) for c in results]
        elif s.mbr:
            scores = expected_utilities([c.text for c in results], s.utility or overlap)
        elif s.mmi == "bidi":
            backward = self.model.backward_logprobs(prompt, [c.tokens for c in results])
            scores = [c.score + self.plan.mmi_weight * b for c, b in zip(results, backward)]
        else:
            return results
        if any(map(math.isnan, scores)):
            raise ValueError("the reward or utility gave NaN, so the results cannot be ranked")
        rescored = [replace(c, score=float(score)) for c, score in zip(results, scores)]
        return sorted(rescored, key=lambda c: -c.score)
