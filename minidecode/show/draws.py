"""A frame for each token of a decoder that never looks back: greedy, sampling or speculation.

A record holds the model's logits and the token picked. The run's journal has what came in between.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from minidecode.decoders.hypothesis import Hypothesis, Record
from minidecode.generation.run import Run
from minidecode.show.frames import Frame, Landing, Word, largest, on_host, probability
from minidecode.show.labels import Labels
from minidecode.step import Array, softmax

LIKELIEST = 8


@dataclass
class Progress:
    """How far one sequence has come."""

    sequence: int
    tokens: int = 0
    notes: dict[str, float] = field(default_factory=dict)  # those of its last record


class Draws:
    """Call it with each record of a run, in order."""

    def __init__(self, run: Run, labels: Labels) -> None:
        self.run, self.journal, self.labels = run, run.plan.journal, labels
        self.journal.kept = True
        self.progress: dict[int, Progress] = {}

    def __call__(self, record: Record) -> Iterator[Frame]:
        assert self.run.job
        speculates = "drafted" in record.notes
        for row, hypothesis in enumerate(record.children):
            sequence = self.run.job.first + hypothesis.sequence
            progress = self.progress.setdefault(sequence, Progress(sequence))
            progress.tokens += 1
            frame = self._frame(record.logits[row], hypothesis, progress, not speculates)
            yield self._verdict(frame, record, row, progress) if speculates else frame
            if hypothesis.finish_reason or hypothesis in record.live:
                progress.notes = dict(record.notes)

    def _frame(
        self, logits: Array, hypothesis: Hypothesis, progress: Progress, one_draw: bool
    ) -> Frame:
        """`one_draw` says that the token came from a single draw, if it was drawn at all."""
        assert hypothesis.parent
        s, picked, label = self.run.settings, hypothesis.token, self.labels.token
        stages = {"model": logits} | self.journal.scores.get(hypothesis.parent, {})
        scores = {name: on_host(stage) for name, stage in stages.items()}
        if one_draw and (drawn_from := self.journal.probs.get(progress.sequence)) is not None:
            last = list(scores.values())[-1]
            removed = (on_host(drawn_from) == 0) & (softmax(last) > 1e-30)
            if removed.any():  # the decoder made a cut of its own, as Mirostat does
                scores[self.run.plan.title.lower()] = np.where(removed, -np.inf, last)
        first, *later = scores.values()
        before, after = softmax(first), softmax([first, *later][-1])

        # The likeliest tokens before and after, the one picked, and the best that each stage cut.
        shown = {*largest(before, LIKELIEST), *largest(after, LIKELIEST // 2), picked}
        fates, notes = {picked: "✓ drawn" if s.samples else "✓ picked"}, []
        cuts: dict[str, Array] = {}
        for name, old, new in zip(list(scores)[1:], scores.values(), later):
            cuts[name] = cut = (old > -np.inf) & (new == -np.inf)
            shown.update(largest(before * cut, 1))
            notes.append(_effect(name, old, new, cut))
        for name, cut in cuts.items():
            fates |= {token: f"✕ {name}" for token in shown if cut[token]}

        tokens = sorted(shown, key=lambda token: (-before[token], token))
        probs = {"p model": before} | ({"p final": after} if later else {})
        rows = [
            [label(t), *(probability(p[t]) for p in probs.values()), fates.get(t, "")]
            for t in tokens
        ]
        rest = (np.delete(p, tokens).sum() for p in probs.values())
        rows.append(["all others", *map(probability, rest), ""])

        landing = None
        if one_draw and (uniform := self.journal.uniforms.get(progress.sequence)) is not None:
            landing = self._landing(after, tokens, picked, uniform)
            notes.append(f"The uniform number {landing.uniform:.4f} landed on {label(picked)}")
        bits = abs(hypothesis.parent.logprob - hypothesis.logprob) / math.log(2)
        which = f"Sample {progress.sequence + 1}, token" if s.count > 1 else "Token"
        heading = f"{which} {progress.tokens}: {label(picked)} ({bits:.1f} bits of surprise)"
        word = Word(progress.sequence, label(picked), round(bits, 1), False, ())
        return Frame(heading, ["token", *probs, ""], rows, notes, word, landing)

    def _landing(self, probs: Array, tokens: list[int], picked: int, uniform: float) -> Landing:
        starts = (probs.cumsum(dtype=np.float64) - probs)[tokens].round(4).tolist()
        spans = [
            (self.labels.token(token), start, round(float(probs[token]), 4), token == picked)
            for token, start in zip(tokens, starts)
            if probs[token] >= 0.002 or token == picked
        ]
        return Landing(round(uniform, 4), spans)

    def _verdict(self, frame: Frame, record: Record, row: int, progress: Progress) -> Frame:
        """Add what became of the draft's guess at this position."""
        assert frame.word
        drafted, accepted = (
            record.notes[key] - progress.notes.get(key, 0) for key in ("drafted", "accepted")
        )
        word = frame.word
        if row < accepted:
            word, verdict = word._replace(accepted=True), f"Guess {row + 1} of {drafted}: accepted"
        elif row < drafted:
            word = word._replace(
                rejected=[self.labels.token(h.token) for h in record.parents[row + 1 :]]
            )
            verdict = f"Guess {row + 1} of {drafted}: rejected {' '.join(word.rejected)}".rstrip()
        else:
            verdict = "Every guess was accepted: this token is free" if drafted else "No guess"
        return replace(frame, word=word, notes=[verdict, *frame.notes])


def _effect(name: str, old: Array, new: Array, cut: Array) -> str:
    """What one stage did to the distribution that it was given."""
    if cut.any():
        mass, left = softmax(old)[cut].sum(), (new > -np.inf).sum()
        return f"{name} removed {cut.sum():,} tokens ({mass:.1%} of the mass) and left {left:,}"
    tops = (probability(softmax(scores).max()) for scores in (old, new))
    return f"{name} removed nothing; the top probability went from {' to '.join(tops)}"
