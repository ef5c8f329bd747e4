"""A frame for each token of a decoder that never takes a token back, such as greedy or sampling.

A record holds the model's logits and the token picked. The run's log holds what happened in
between: the scores after each adjustment or filter, and the distribution that was drawn from.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from minidecode.decoders.hypothesis import Hypothesis, Record
from minidecode.decoders.sampling import inverse_cdf, random_streams
from minidecode.generation.jobs import Job
from minidecode.generation.run import Run
from minidecode.show.frames import Frame, Landing, Word, effect, largest, on_host, probability
from minidecode.show.labels import Labels
from minidecode.show.wording import title
from minidecode.step import Array, softmax

LIKELIEST = 8  # how many of the model's likeliest tokens a table lists


@dataclass
class Sample:
    """How far one sample has come."""

    number: int
    stream: np.random.Generator  # a copy of its random stream, to see each uniform number
    tokens: int = 0
    notes: dict[str, float] = field(default_factory=dict)  # those of its last record


class DrawFrames:
    """Give `frames` each record of a run, in order."""

    def __init__(self, run: Run, labels: Labels) -> None:
        self.run, self.log, self.labels = run, run.log, labels
        self.samples: dict[int, Sample] = {}

    def frames(self, job: Job, record: Record) -> Iterator[Frame]:
        speculates = "drafted" in record.notes
        for row, hypothesis in enumerate(record.children):
            number = job.first + hypothesis.sequence
            if number not in self.samples:
                self.samples[number] = Sample(number, random_streams(job.seed)(number))
            sample = self.samples[number]
            sample.tokens += 1
            frame = self._frame(record.logits[row], hypothesis, sample, not speculates)
            yield self._with_guess(frame, record, row, sample) if speculates else frame
            if hypothesis.finish_reason or hypothesis in record.live:
                sample.notes = dict(record.notes)

    def _frame(
        self, logits: Array, hypothesis: Hypothesis, sample: Sample, one_draw: bool
    ) -> Frame:
        """`one_draw` says that the token came from a single draw, if it was drawn at all."""
        assert hypothesis.parent
        settings, picked, label = self.run.settings, hypothesis.token, self.labels.inline
        stages = {"the model": logits} | self.log.scores.get(hypothesis.parent, {})
        scores = {name: on_host(stage) for name, stage in stages.items()}
        drawn_from = self.log.probs.get(sample.number) if one_draw else None
        if drawn_from is not None and drawn_from.shape != logits.shape:  # it was not over tokens
            drawn_from = None
        if drawn_from is not None:
            last = list(scores.values())[-1]
            removed = (on_host(drawn_from) == 0) & (softmax(last) > 1e-30)
            if removed.any():  # the decoder made a cut of its own, as Mirostat does
                scores[title(settings).lower()] = np.where(removed, -np.inf, last)
        before, after = softmax(scores["the model"]), softmax(list(scores.values())[-1])

        # The likeliest tokens before and after, the one picked, and the best that each stage cut.
        shown = {*largest(before, LIKELIEST), *largest(after, LIKELIEST // 2), picked}
        cuts, notes = {}, []
        for (_, old), (name, new) in pairwise(scores.items()):
            cuts[name] = (old > -np.inf) & (new == -np.inf)
            shown.update(largest(before * cuts[name], 1))
            if not np.array_equal(old, new):
                notes.append(effect(name, old, new, label, "token"))
            elif sample.tokens == 1:
                notes.append(f"{name} changed nothing")
        fates = {picked: "✓ drawn" if settings.samples else "✓ picked"}
        for name, cut in cuts.items():
            fates |= {token: f"✕ {name}" for token in shown if cut[token]}

        tokens = sorted(shown, key=lambda token: (-before[token], token))
        probs = {"p model": before}
        if len(scores) > 1:
            probs["p final"] = after
        rows = [
            [label(t), *(probability(p[t]) for p in probs.values()), fates.get(t, "")]
            for t in tokens
        ]
        rest = (np.delete(p, tokens).sum() for p in probs.values())
        rows.append(["all others", *map(probability, rest), ""])

        landing = None
        if drawn_from is not None and settings["sampler"] == "inverse-cdf":
            uniform = sample.stream.random()
            if int(inverse_cdf(drawn_from, uniform)) == picked:  # unless `seeded` has been edited
                landing = self._landing(after, tokens, picked, uniform)
                notes.append(f"The uniform number {landing.uniform:.4f} landed on {label(picked)}")
        bits = abs(hypothesis.parent.logprob - hypothesis.logprob) / math.log(2)
        which = f"Sample {sample.number + 1}, token" if settings.count > 1 else "Token"
        heading = f"{which} {sample.tokens}: {label(picked)} ({bits:.1f} bits of surprise)"
        word = Word(sample.number, self.labels.token(picked), round(bits, 1), False, ())
        columns, parents = ["token", *probs, ""], [hypothesis.parent]
        return Frame(heading, columns, rows, notes, parents, word=word, landing=landing)

    def _landing(self, probs: Array, tokens: list[int], picked: int, uniform: float) -> Landing:
        starts = (probs.cumsum(dtype=np.float64) - probs)[tokens].round(4).tolist()
        spans = [
            (self.labels.token(token), start, round(float(probs[token]), 4), token == picked)
            for token, start in zip(tokens, starts)
            if probs[token] >= 0.002 or token == picked
        ]
        return Landing(round(uniform, 4), spans)

    def _with_guess(self, frame: Frame, record: Record, row: int, sample: Sample) -> Frame:
        """Add what became of the draft's guess at this position."""
        assert frame.word
        drafted, accepted = (
            record.notes[key] - sample.notes.get(key, 0) for key in ("drafted", "accepted")
        )
        word = frame.word
        if row < accepted:
            word, verdict = word._replace(accepted=True), f"Guess {row + 1} of {drafted}: accepted"
        elif row < drafted:
            rejected = [self.labels.inline(h.token) for h in record.parents[row + 1 :]]
            word = word._replace(rejected=rejected)
            verdict = f"Guess {row + 1} of {drafted}: rejected {' '.join(rejected)}".rstrip()
        else:
            verdict = "Every guess was accepted: this token is free" if drafted else "No guess"
        parents = () if row else record.parents  # one pass of the model checked all the guesses
        return replace(frame, word=word, notes=[verdict, *frame.notes], parents=parents)
