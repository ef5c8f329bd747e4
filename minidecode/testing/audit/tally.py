"""Add up every rival's evidence, token by token, and turn the totals into a verdict."""

import math
from collections.abc import Sequence

import numpy as np

from minidecode.decoders.hypothesis import Hypothesis
from minidecode.step import Array
from minidecode.testing.audit import cells
from minidecode.testing.audit.claims import Claim
from minidecode.testing.audit.evidence import TINY, ceiling, log_mean, log_ratio
from minidecode.testing.audit.learners import Learner, Position, learners
from minidecode.testing.audit.reports import AuditReport, describe, faults_caught
from minidecode.testing.audit.rivals import (
    COST_OF_A_CHANGE,
    Positions,
    Sampler,
    best_fit,
    listed_rivals,
    weight,
)

MAX_TO_FIT = 1536  # the search for the best fit uses this many positions, from the start


class Tally:
    def __init__(self, claim: Claim, alpha: float, rounding: float, has_suspect: bool) -> None:
        self.claim, self.alpha, self.rounding = claim, alpha, rounding
        self.rivals, self.has_suspect = listed_rivals(claim.sampler), has_suspect
        self.learners: list[Learner] = []  # made once the size of the vocabulary is known
        self.totals: Array = np.zeros(1)  # the log evidence of each rival, and then of each learner
        self.if_right = np.zeros(len(self.rivals))  # the totals to expect, were each rival right
        self.curve: list[float] = []  # the log of the mean evidence, after each token
        self.failed_after = 0  # a number of tokens, or 0 until the audit fails
        self.summaries: list[cells.Cells] = []

    @property
    def has_enough(self) -> bool:
        """Whether more tokens would change neither the verdict nor the best fit."""
        return bool(self.failed_after) and len(self.curve) >= MAX_TO_FIT

    @property
    def weights(self) -> Array:
        listed = [weight(rival, self.claim.sampler) for rival in self.rivals]
        return np.array(listed + [1] * len(self.learners))

    def add(
        self, draws: Sequence[tuple[Hypothesis, int]], logits: Array, suspected: Array | None
    ) -> None:
        """Add the evidence of some tokens, given what came before each and both models' logits."""
        self.learners = self.learners or learners(logits.shape[-1], self.has_suspect)
        summaries, ratios = [], []
        for i, (parent, token) in enumerate(draws):
            if len(self.curve) + i < 16:
                self.claim.require_not_random(logits[i], parent)
            claimed, penalised = self.claim.apply(logits[i], parent)
            ceilings = ceiling(claimed, penalised, self.rounding)
            history = self.claim.history(prefix := parent.prefix)
            summaries.append(cells.summarise(logits[i], history, claimed, ceilings, token))
            other = None if suspected is None else self.claim.apply(suspected[i], parent)[0]
            position = Position(prefix, token, ceilings, cells.ranked(summaries[-1]), other)
            ratios.append([learner.ratio(position) for learner in self.learners])

        summary = cells.stacked(summaries)
        if len(self.curve) < MAX_TO_FIT:
            self.summaries.append(summary)
        steps = np.hstack([self._listed_steps(summary), log_ratio(np.array(ratios), 1.0)])
        running = self.totals + steps.cumsum(axis=0)  # (tokens, rivals and learners)
        self.totals, curve = running[-1], log_mean(running, self.weights)
        if not self.failed_after and (reached := curve >= -math.log(self.alpha)).any():
            self.failed_after = len(self.curve) + int(reached.argmax()) + 1
        self.curve += curve.tolist()

    def _listed_steps(self, summary: cells.Cells) -> Array:
        """What each token adds to the log evidence of each listed rival: (tokens, rivals)."""
        positions, steps = Positions(summary, self.claim.sampler), []
        for i, rival in enumerate(self.rivals):
            probs, here = positions.probabilities(rival)
            for_each_cell = log_ratio(probs, np.maximum(here.ceilings, TINY))
            steps.append(for_each_cell[here.drawn])
            self.if_right[i] += (probs * for_each_cell).sum()
        return np.transpose(steps)

    def report(self) -> AuditReport:
        fit, finding = self._explanation() if self.failed_after else (self.claim.sampler, "")
        return AuditReport(
            passed=not self.failed_after,
            tokens=self.failed_after or len(self.curve),
            alpha=self.alpha,
            claim=describe(self.claim.sampler, list(self.claim.extras)),
            best_fit=fit.settings | (self.claim.extras if fit.extras else {}) if fit else None,
            order=fit.active if fit and fit.reordered else None,
            finding=finding,
            would_catch=[] if self.failed_after else self._would_catch(),
            log_evidence=np.array(self.curve),
        )

    def _would_catch(self) -> list[str]:
        shares = (self.weights / self.weights.sum())[: len(self.rivals)]
        needed = -np.log(shares) - math.log(self.alpha)  # by each rival, to fail the claim alone
        bad_luck = np.sqrt(2 * needed)  # about one standard deviation of its total
        caught = self.if_right >= needed + bad_luck
        return faults_caught(self.claim.sampler, dict(zip(self.rivals, caught.tolist())))

    def _explanation(self) -> tuple[Sampler | None, str]:
        fit, score = best_fit(Positions(cells.stacked(self.summaries), self.claim.sampler))
        listed, learnt = np.split(self.totals, [len(self.rivals)])
        # The search saw only the first tokens, and a slight fault may need all of them to show.
        if len(self.curve) > MAX_TO_FIT and listed.max() - COST_OF_A_CHANGE > score:
            fit, score = self.rivals[listed.argmax()], listed.max() - COST_OF_A_CHANGE
        if learnt.max() > score and learnt.max() > 0:
            return None, self.learners[learnt.argmax()].finding()
        if fit == self.claim.sampler:
            return None, f"something unknown went wrong in the first {self.failed_after:,} tokens"
        return fit, f"{describe(fit, list(self.claim.extras))} fits far better"
