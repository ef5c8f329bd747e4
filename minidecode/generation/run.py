"""Drive the decoders, and turn their records into text."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from minidecode.decoders.hypothesis import Completion, Hypothesis, Record
from minidecode.decoders.methods import RerankMethod, Settings
from minidecode.generation.engine import Engine, Job
from minidecode.generation.healing import Start
from minidecode.generation.keywords import Loaded
from minidecode.generation.plan import Plan
from minidecode.generation.settings import parse, turned_on
from minidecode.generation.texts import OutputText
from minidecode.loading.codec import Codec
from minidecode.step import Step


class Ranked(NamedTuple):
    completion: Completion
    parts: Mapping[str, float]  # if it was reranked, what its score is the sum of


class Run:
    """One call of `generate`, checked and ready to go. Each record is passed to the `watchers`."""

    def __init__(
        self,
        engine: Engine,
        codec: Codec,
        step: Step,
        starts: Sequence[Start],
        settings: Settings,
        others: Mapping[str, Loaded],
    ) -> None:
        self.engine, self.codec, self.step = engine, codec, step
        self.starts, self.settings, self.others = starts, settings, others
        self.plan = Plan(engine, codec, settings, others)
        self.jobs = [
            job for i, start in enumerate(starts) for job in self.plan.jobs(i, start, step)
        ]
        self.rerank_method = next(iter(turned_on(settings, RerankMethod)), None)
        self._rerank = self.rerank_method and self.rerank_method.build(self.plan.request)
        self.watchers: list[Callable[[Record], object]] = []
        self.when_done: list[Callable[[], object]] = []
        self.when_ranked: list[Callable[[list[list[Ranked]]], object]] = []
        self.job: Job | None = None  # the one that gave the latest record
        self._results: dict[Job, list[Completion]] = {}
        self._rankings: list[list[Ranked]] | None = None
        self.records = self._decode()

    def completions(self) -> list[Completion]:
        return [completion for completions in self.by_prompt for completion in completions]

    @property
    def by_prompt(self) -> list[list[Completion]]:
        """The results of each prompt. Asking for them decodes whatever is left."""
        wanted = self.settings["num_return_sequences"]
        return [[each.completion for each in ranking[:wanted]] for ranking in self.rankings]

    @property  # in Python 3.11, `cached_property` would make all threads decode in turn
    def rankings(self) -> list[list[Ranked]]:
        """For each prompt, all that was decoded, with the results first."""
        if self._rankings is not None:
            return self._rankings
        for _ in self.records:
            pass
        if len(self._results) < len(self.jobs):
            raise ValueError("this run was cut short by an error: start another")
        results: list[list[Completion]] = [[] for _ in self.starts]
        for job in self.jobs:
            results[job.index] += self._results[job]
        rankings = list(map(self._ranked, self.starts, results))
        for watch in self.when_ranked:
            watch(rankings)
        self._rankings = rankings
        return rankings

    @property
    def streams(self) -> bool:
        """Whether there is one result, which nothing will replace once its tokens are picked."""
        searches = self.plan.method.samples is False
        return len(self.starts) == self.settings.count == 1 and not searches

    @property
    def most_prefixes(self) -> int:
        """How many prefixes the decoders may give the step, in all."""
        if budget := self.plan.method.budget:
            return len(self.jobs) * budget(self.settings)
        return sum(job.rows * job.length for job in self.jobs)

    def stream(self) -> Iterator[str]:
        """The text of the best result, each piece as soon as nothing can change it."""
        text, shown = self._text(0), []
        for record in self.records if self.streams else ():
            is_final = record.final and len(record.live) == 1 and not record.finished
            if is_final and (piece := text.next_piece(record.live[0].tokens)):
                shown.append(piece)
                yield piece
        whole, start = self.completions()[0].text, "".join(shown)
        if not whole.startswith(start):
            raise ValueError(f"{self.plan.title} took back tokens that it had recorded as final")
        if whole != start:
            yield whole.removeprefix(start)

    def again(self, without: Sequence[str]) -> Run:
        """Another run on the same prompts, with some of the settings back at their defaults."""
        kept = {n: self.settings[n] for n in self.settings.changed if n not in without}
        others = {name: other for name, other in self.others.items() if name in kept}
        return Run(self.engine, self.codec, self.step, self.starts, parse(kept), others)

    def _decode(self) -> Iterator[Record]:
        for job, record in self.engine.run(self.step, self.jobs):
            self.job = job
            if not record.live:
                finished = record.finished[: job.results]
                self._results[job] = [self._completion(job, h, record) for h in finished]
            for watch in self.watchers:
                watch(record)
            self.plan.journal.clear()
            yield record
        for done in self.when_done:
            done()

    def _text(self, index: int) -> OutputText:
        return OutputText(self.codec, self.starts[index], self.settings["stop"])

    def _completion(self, job: Job, h: Hypothesis, record: Record) -> Completion:
        tokens, reason = h.tokens, str(h.finish_reason)
        text = self._text(job.index).whole(tokens[:-1] if reason == "eos" else tokens)
        each = tuple(node.logprob - node.parent.logprob for node in h.path() if node.parent)
        healed = self.starts[job.index].healed
        return Completion(
            text, tokens, h.logprob, each, reason, h.score, dict(record.notes), healed
        )

    def _ranked(self, start: Start, results: Sequence[Completion]) -> list[Ranked]:
        if not self._rerank:
            return [Ranked(result, {}) for result in results]
        rescored = [
            Ranked(replace(result, score=sum(parts.values())), parts)
            for result, parts in zip(results, self._rerank(start.prefix, results))
        ]
        return sorted(rescored, key=lambda each: -each.completion.score)
