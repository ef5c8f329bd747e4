"""What to show of a `Run`, whichever decoder its settings chose."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, TextIO

from minidecode.decoders.blame import name_of
from minidecode.decoders.hypothesis import Hypothesis, Record, answer
from minidecode.decoders.methods import DecoderMethod, RerankMethod
from minidecode.generation.engine import Job
from minidecode.generation.run import Ranked, Run
from minidecode.generation.settings import settings_of, turned_on
from minidecode.generation.texts import OutputText
from minidecode.show import choices
from minidecode.show.draws import DrawFrames
from minidecode.show.frames import Frame
from minidecode.show.labels import Labels, isolated, readable, visible
from minidecode.show.results import Outcome, Result, fate
from minidecode.show.searches import SearchFrames, differ, drops_unfinished
from minidecode.step import DeadEnd, Tokens


def explain(run: Run, file: TextIO | None = None) -> None:
    """Print a table for each step, as the run goes. No table is kept, so there is no limit."""
    watcher = RunFrames(run)
    unexplained = watcher.labels.special_tokens()

    def print_frames(frames: Iterable[Frame]) -> None:
        for frame in frames:
            cells = [cell for row in frame.rows for cell in row]
            meanings = [unexplained.pop(cell) for cell in cells if cell in unexplained]
            print(replace(frame, notes=[*frame.notes, *meanings]), file=file, flush=True)

    def print_outcome(rankings: Sequence[Sequence[Ranked]]) -> None:
        if (outcome := watcher.outcome(rankings[0])).notes:  # or else the text says it all
            print_frames([outcome.frame()])

    if run.settings["decoder"]:
        print(readable(run.plan.title), end="\n\n", file=file)
    run.watchers.append(lambda record: print_frames(watcher.frames(record)))
    run.when_ranked.append(print_outcome)


class RunFrames:
    """Give `frames` each record of a run that has not begun, and then ask for its `outcome`."""

    def __init__(self, run: Run) -> None:
        if len(run.starts) != 1:
            raise ValueError(f"a replay or an explanation shows one prompt, not {len(run.starts)}")
        self.run, self.labels, self.journal = run, Labels(run.codec), run.plan.journal
        self.journal.kept = True
        method, settings = run.plan.method, run.settings
        # A user's own decoder may be a search, and a tree suits it even if it is not.
        self.is_search = bool(method.width or settings["decoder"])
        rules = [
            rule(settings) if rule else "" for rule in (method.how_it_ranks, method.why_it_drops)
        ]
        self.search = SearchFrames(self.labels, self.journal, settings.samples, *rules)
        self.draws = DrawFrames(run, self.labels)
        self.steps = Counter[Job]()
        self.finished: dict[Job, Sequence[Hypothesis]] = {}
        self.stopped_early = False
        self.choices: dict[Tokens, float] = {}  # the score of each, as a whole

    def frames(self, record: Record) -> list[Frame]:
        job, frames = self.run.job, list[Frame]()
        assert job
        self.steps[job] += 1
        self.finished[job] = record.finished[: job.results]
        self.stopped_early = drops_unfinished(record)
        if scores := self.journal.choices:
            self.choices = {tokens: whole for tokens, (whole, _) in scores.items()}
            offered, samples = len(set(self.run.settings["choices"])), self.run.settings.samples
            frames.append(choices.choices_frame(scores, self._text, offered, samples))
        if self.is_search:
            step = f"Sample {job.first + 1}, step" if len(self.run.jobs) > 1 else "Step"
            frames.append(self.search.frame(record, f"{step} {self.steps[job]}"))
        else:
            frames += self.draws.frames(record)
        if self.steps.total() == 1 and (healed := self.run.starts[0].healed):
            note = (
                f"Token healing took {isolated(visible(healed))} off the end of the prompt, "
                "so the first token has to start with it."
            )
            frames[0] = replace(frames[0], notes=[note, *frames[0].notes])
        return frames

    def outcome(self, ranking: Sequence[Ranked]) -> Outcome:
        """`ranking` is the run's own, so the order and the texts are those of `generate`."""
        settings = self.run.settings
        several_samples = settings.samples and len(ranking) > 1
        ranked = bool(self.run.rerank_method) or not several_samples
        hypotheses = self._hypotheses_of(ranking)
        rescored = self.is_search and any(self.search.rescored(h) for _, h in hypotheses)
        adjustments = self.search.adjustments_of([h for _, h in hypotheses])

        results = []
        for place, ((completion, parts), (sample, h)) in enumerate(zip(ranking, hypotheses), 1):
            added = self.search.added.get(h, {})
            numbers: dict[str, float] = {"logprob": h.logprob}
            numbers |= {f"+ {name}": added.get(name, 0.0) for name in adjustments}
            numbers |= {"length": len(h.tokens)} if rescored and not settings.samples else {}
            numbers |= {choices.WHOLE: self.choices[h.tokens]} if self._lists_choices(h) else {}
            numbers |= parts if len(parts) > 1 else {}
            numbers |= {"score": completion.score} if parts or rescored or adjustments else {}
            verdict = fate(place, settings["num_return_sequences"], ranked)
            if place == 1 and not completion.notes.get("proved", True):
                verdict = "✓ best found, not proved"
            number = sample if several_samples else None
            results.append(Result(completion.text, h, numbers, verdict, number))
        return Outcome(
            results + self._losing_choices(results), ranked, self._reasons(ranking, rescored)
        )

    def greedy_rival(self) -> Result | None:
        """What greedy decoding finds in place of a search, under the same limits and penalties."""
        settings = self.run.settings
        if settings.samples or not self.is_search:
            return None
        methods = chain(turned_on(settings, DecoderMethod), turned_on(settings, RerankMethod))
        their_settings = [setting.name for method in methods for setting in settings_of(method)]
        greedy = self.run.again(without=[*their_settings, "num_return_sequences"])
        try:
            [h] = answer(greedy.records)
        except DeadEnd:  # a search can get round a dead end, but greedy cannot
            return None
        return Result(greedy.completions()[0].text, h, {"logprob": h.logprob}, "greedy")

    def _hypotheses_of(self, ranking: Sequence[Ranked]) -> list[tuple[int, Hypothesis]]:
        """For each result, its number as a sample and its hypothesis. Two samples may be equal."""
        alike = defaultdict(list)
        for job in self.run.jobs:
            for number, h in enumerate(self.finished[job], job.first):
                alike[h.tokens, h.logprob].append((number, h))
        return [alike[c.tokens, c.logprob].pop(0) for c, _ in ranking]

    def _reasons(self, ranking: Sequence[Ranked], rescored: bool) -> list[str]:
        """Sentences that say why the results are these, in this order."""
        settings, reasons = self.run.settings, []
        if self.choices:
            reasons.append(choices.rule(settings.samples))
        if reranking := self.run.rerank_method:
            reasons += [reranking.rule, "score = " + " + ".join(ranking[0].parts)]
            reasons += ["The tree shows the scores from before reranking."] * self.is_search
        elif len(ranking) > 1 and not settings.samples:
            best = max(each.completion.score for each in ranking)
            if not differ(ranking[0].completion.score, best):
                reasons.append("Of the outputs that finished, the answer scores highest.")
        reasons += [self.search.how_it_ranks] * rescored
        reasons += [self.search.why_it_drops] * (self.is_search and self.stopped_early)
        if any(each.completion.finish_reason == "stop" for each in ranking):
            reasons.append("A stop string ends an output, and is then cut from its text.")
        return reasons

    def _lists_choices(self, h: Hypothesis) -> bool:
        return h.tokens in self.choices and not self.run.settings.samples

    def _losing_choices(self, results: Sequence[Result]) -> list[Result]:
        written = {result.hypothesis.tokens for result in results if result.hypothesis}
        return [
            Result(self._text(tokens), None, {choices.WHOLE: whole}, "✕ outranked")
            for tokens, whole in sorted(self.choices.items(), key=lambda each: -each[1])
            if tokens not in written and not self.run.settings.samples
        ]

    def _text(self, choice: Tokens) -> str:
        """The text of a choice, without the EOS that closes it."""
        return OutputText(self.run.codec, self.run.starts[0], stops=()).whole(choice[:-1])


def details(run: Run) -> list[str]:
    """The model, and the settings that were changed. A function or a model goes by its name."""

    def describe(value: Any) -> str:
        if isinstance(value, tuple):
            return ", ".join(map(describe, value))
        return name_of(value) if callable(value) else repr(getattr(value, "name", value))

    changed = [f"{name}={describe(run.settings[name])}" for name in run.settings.changed]
    return [run.codec.name, *changed]
