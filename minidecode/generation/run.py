"""The loop of `generate`: start a decoder for each job, and turn its records into text."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from minidecode.decoders.constraints import starting_with
from minidecode.decoders.gumbel import seeded_gumbel
from minidecode.decoders.hypothesis import Adjust, Completion, Hypothesis, Record
from minidecode.decoders.own import RandomStreams, random_parameters
from minidecode.decoders.sampling import seeded
from minidecode.fast.batching import Limits, batches, together
from minidecode.generation import generate
from minidecode.generation.answers import steer_to_answers
from minidecode.generation.grammar import grammars_for, require_matches
from minidecode.generation.healing import Start
from minidecode.generation.jobs import Job, jobs_of
from minidecode.generation.log import Log
from minidecode.generation.settings import Settings
from minidecode.generation.texts import OutputText
from minidecode.step import DeadEnd, Step, Tokens

if TYPE_CHECKING:
    from minidecode.model import Model


class Ranked(NamedTuple):
    completion: Completion
    terms: Mapping[str, float]  # if it was reranked, what its score is the sum of


class Run:
    """One call of `generate`, checked but not begun. Reading its `records` does the decoding."""

    def __init__(
        self,
        model: Model,
        step: Step,
        starts: Sequence[Start],
        settings: Settings,
        when_done: Callable[[], object] | None = None,
    ) -> None:
        self.model, self.codec, self.step = model, model.codec, step
        self.starts, self.settings = starts, settings
        self.limits = model.checkpoint.limits if model.fast else Limits(rows=1, tokens=1, samples=1)
        self.second_models = model.second_models(settings)
        self.log, self._when_done = Log(), when_done
        self._records: Generator[Record, None, None] | None = None
        self.watchers: list[Callable[[Job, Record], object]] = []  # each is given every record
        self._results: dict[Job, list[Completion]] = {}
        self._rankings: list[list[Ranked]] | None = None
        self._steering: dict[tuple[int, Tokens], Adjust] = {}
        self._grammars = grammars_for(settings, self.codec, starts) if settings.grammar else []

        # Made here only for their names, and so that a mistake in them shows before decoding.
        random = RandomStreams([0])
        adjustments = self._penalties(0, random)
        adjustments += generate.all_filters(settings, generate.builtin_filters(settings), random)
        self._adjusted_by = ", ".join(name for name, _ in adjustments)

        seed = cast(int, np.random.SeedSequence(settings["seed"]).entropy)
        context = model.context
        if amateur := self.second_models.get("amateur"):
            context = min(context, amateur.context)
        self.jobs = [
            job
            for index, start in enumerate(starts)
            for job in jobs_of(settings, self.codec, start, (seed, index), context, self.limits)
        ]

    @property
    def records(self) -> Generator[Record, None, None]:
        """Each step of each decoder, run as it is read."""
        if self._records is None:
            self._records = self._decode()
        return self._records

    @property
    def has_begun(self) -> bool:
        return self._records is not None

    def completions(self) -> list[Completion]:
        """Decode whatever is left, and return the results of every prompt."""
        return [completion for completions in self.by_prompt() for completion in completions]

    def by_prompt(self) -> list[list[Completion]]:
        """The same results, in a list for each prompt."""
        for _ in self.records:  # this is where the decoders run
            pass
        wanted = self.settings["num_return_sequences"]
        return [[each.completion for each in ranking[:wanted]] for ranking in self.rankings()]

    def _decode(self) -> Generator[Record, None, None]:
        try:
            for batch in self._batches():
                if len(batch) == 1:
                    for record in self._start(batch[0], self.step):
                        yield self._noted(batch[0], record)
                else:
                    decoders = [partial(self._start, job) for job in batch]
                    for i, record in together(self.step, decoders, [job.prompt for job in batch]):
                        yield self._noted(batch[i], record)
        except DeadEnd as error:
            if not self._adjusted_by:
                raise
            raise DeadEnd(f"{error}. The scores came from: {self._adjusted_by}") from None
        if self._when_done:
            self._when_done()

    def _batches(self) -> Iterator[Sequence[Job]]:
        """Jobs can share their calls of the step if their records list what they will ask next."""
        if self.settings.speculates or self.settings["choices"]:
            return ([job] for job in self.jobs)
        return batches(self.jobs, self.limits)

    def _start(self, job: Job, step: Step) -> Iterator[Record]:
        """The decoder of one job, with its adjustments and its random numbers."""
        settings = self.settings
        sampler = seeded_gumbel if settings["sampler"] == "gumbel" else seeded
        for_decoder = RandomStreams((*job.seed, 1), job.first, self.log.choose(sampler(job.seed)))
        for_adjustments = RandomStreams((*job.seed, 2), job.first)

        if job.answers:  # the penalties and the built-in filters act on the whole answers
            adjustments, builtin = [("choices", self._steer(job))], {}
        else:
            adjustments = self._penalties(job.index, for_adjustments)
            builtin = generate.builtin_filters(settings)
            first_tokens = self.starts[job.index].first_tokens
            if first_tokens and not settings.grammar:  # a grammar does its own healing
                adjustments.insert(0, ("token healing", starting_with(first_tokens)))
        adjust = self.log.chain(
            adjustments + generate.all_filters(settings, builtin, for_adjustments)
        )
        draft = self.second_models.get("draft")
        return generate.decode(settings, job, step, adjust, for_decoder, draft)

    def _penalties(self, index: int, random: RandomStreams) -> generate.Named:
        grammar = self._grammars[index] if self._grammars else None
        return generate.penalties(self.settings, self.codec, self.second_models, random, grammar)

    def _steer(self, job: Job) -> Adjust:
        """The adjustment for `choices`. They are scored once for each prompt."""
        if (job.index, job.prompt) not in self._steering:
            penalties = self._penalties(job.index, RandomStreams((*job.seed, 3)))
            self._steering[job.index, job.prompt] = steer_to_answers(
                self.settings,
                self.step,
                job.prompt,
                job.answers,
                self.codec.eos,
                penalties,
                self.log,
            )
        return self._steering[job.index, job.prompt]

    def _noted(self, job: Job, record: Record) -> Record:
        """Keep the results of a job's last record, and tell the watchers."""
        if not record.live:
            finished = self.results_in(record)
            self._results[job] = [self._completion(job, h, record) for h in finished]
        for watch in self.watchers:
            watch(job, record)
        self.log.clear()
        return record

    def results_in(self, record: Record) -> Sequence[Hypothesis]:
        """A random decoder of the user's gives one result a call: its best."""
        own = self.settings["decoder"]
        return record.finished[:1] if own and random_parameters(own) else record.finished

    def _completion(self, job: Job, h: Hypothesis, record: Record) -> Completion:
        start, tokens, reason = self.starts[job.index], h.tokens, str(h.finish_reason)
        output = OutputText(self.codec, start, self.settings["stop"])
        text = output.whole(tokens[:-1] if reason == "eos" else tokens)
        each = tuple(node.logprob - node.parent.logprob for node in h.path() if node.parent)
        notes = dict(record.notes)
        return Completion(text, tokens, h.logprob, each, reason, h.score, notes, start.healed)

    def rankings(self) -> list[list[Ranked]]:
        """Once the records have run out: for each prompt, all that was decoded, best first."""
        if len(self._results) < len(self.jobs):
            raise ValueError("this run was cut short by an error: start another")
        if self._rankings is None:
            results: list[list[Completion]] = [[] for _ in self.starts]
            for job in self.jobs:
                results[job.index] += self._results[job]
            self._rankings = list(map(self._ranked, self.starts, results))
        return self._rankings

    def _ranked(self, start: Start, results: Sequence[Completion]) -> list[Ranked]:
        if self.settings["best_of"] or self.settings["mbr"]:
            results = results[: self.settings.count]  # there may be more beams than that
        terms = generate.rerank(
            self.settings, self.codec, self.second_models, start.prefix, results
        )
        if terms is None:
            return [Ranked(result, {}) for result in results]
        ranked = []
        for result, own in zip(results, terms):
            if not all(hasattr(x, "__float__") and not math.isnan(x) for x in own.values()):
                raise ValueError(
                    f"a result must be scored by a number other than NaN, not by {own}"
                )
            ranked.append(Ranked(replace(result, score=float(sum(own.values()))), own))
        return sorted(ranked, key=lambda each: -each.completion.score)

    @property
    def streams(self) -> bool:
        """Whether there is one result, which nothing will replace once its tokens are picked."""
        settings = self.settings
        picks_at_the_end = settings.searches or settings["particles"]
        return len(self.starts) == settings.count == 1 and not picks_at_the_end

    def stream(self) -> Iterator[str]:
        """The text of the best result, each piece as soon as nothing can change it."""
        text, shown = OutputText(self.codec, self.starts[0], self.settings["stop"]), ""
        with closing(self.records):  # so that a stream that is dropped frees its cache at once
            for record in self.records:
                is_final = self.streams and record.final and len(record.live) == 1
                if is_final and not record.finished:
                    piece = text.next_piece(record.live[0].tokens)
                    shown += piece
                    if piece:
                        yield piece
        whole = self.completions()[0].text
        if not whole.startswith(shown):
            raise ValueError("the decoder took back tokens that it had recorded as final")
        if whole != shown:
            yield whole.removeprefix(shown)

    def checked_stream(self) -> Iterator[str]:
        """`stream`, for a caller who sees no `finish_reason`."""
        yield from self.stream()
        require_matches(self.settings, self.completions())

    @property
    def max_prefixes(self) -> int:
        """How many prefixes the decoders may give the step, in all."""
        if budget := self.settings.budget:
            return len(self.jobs) * budget
        return sum(job.max_new_tokens for job in self.jobs)
