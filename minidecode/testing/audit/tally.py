"""Add up every rival's evidence, token by token, and turn the totals into a verdict."""

import math
from collections.abc import Sequence
from itertools import compress

import numpy as np

from minidecode.step import Array
from minidecode.testing.audit import cells, rivals
from minidecode.testing.audit.claims import Claim
from minidecode.testing.audit.evidence import ceiling, log_ratio
from minidecode.testing.audit.learners import Bands, Repeats
from minidecode.testing.audit.outputs import Draw
from minidecode.testing.audit.reports import AuditReport, describe, faults_caught

MAX_TO_FIT = 1536  # the search for the best fit uses this many positions, from the start


class Tally:
    def __init__(self, claim: Claim, alpha: float, rounding: float, unseen: int) -> None:
        self.claim, self.alpha, self.rounding = claim, alpha, rounding
        # To drop the `unseen` tokens would bias the rest, so each counts as the least ratio can be.
        self.handicap = -unseen * math.log(0.01)
        self.rivals = rivals.listed_rivals(claim.sampler)
        self.learners: list[Bands | Repeats] = []  # made once the size of the vocabulary is known
        self.totals: Array = np.zeros(1)  # the log evidence of the rivals, learners and suspect
        self.if_right = np.zeros(len(self.rivals))  # the totals to expect, were each rival right
        self.curve: list[float] = []  # the log of the mean evidence, after each token
        self.failed_after = 0  # a number of tokens, or 0 until the audit fails
        self.summaries: list[cells.Cells] = []

    def add(self, draws: Sequence[Draw], logits: Array, suspected: Array | None) -> None:
        """Add the evidence of some tokens, given what came before each and both models' logits."""
        size = logits.shape[-1]
        self.learners = self.learners or [Bands(size, 2), Bands(size, size), Repeats()]
        summaries, ratios = [], []
        for i, (_, parent, token) in enumerate(draws):
            if len(self.curve) + i < 16:
                self.claim.require_not_random(logits[i], parent)
            claimed, penalised = self.claim.apply(logits[i], parent)
            ceilings = ceiling(claimed, penalised, self.rounding)
            prefix, codec = parent.prefix, self.claim.codec
            history = codec.history(prefix) if codec else prefix  # what a penalty counts
            summaries.append(cells.summarise(logits[i], history, claimed, ceilings, token))
            ratios.append([learner.ratio(prefix, token, ceilings) for learner in self.learners])
            if suspected is not None:  # one more rival: the other model, with the claimed settings
                other, _ = self.claim.apply(suspected[i], parent)
                ratios[-1].append(float(other[token]) / float(ceilings[token]))

        summary = cells.stacked(summaries)
        if len(self.curve) < MAX_TO_FIT:
            self.summaries.append(summary)
        positions = rivals.Positions(summary, self.claim.sampler)
        listed, expected = zip(*map(positions.log_ratios, self.rivals))
        self.if_right += expected
        steps = np.column_stack([*listed, log_ratio(np.array(ratios), 1.0)])
        running = self.totals + steps.cumsum(axis=0)  # (tokens, rivals and learners)
        self.totals = running[-1]
        curve = np.logaddexp.reduce(running, axis=-1) - math.log(len(self.totals)) - self.handicap
        if not self.failed_after and (reached := curve >= -math.log(self.alpha)).any():
            self.failed_after = len(self.curve) + int(reached.argmax()) + 1
        self.curve += curve.tolist()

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
        needed = math.log(len(self.totals) / self.alpha) + self.handicap  # by one rival alone
        bad_luck = np.sqrt(2 * needed)  # about one standard deviation of its total
        caught = self.if_right >= needed + bad_luck
        return list(faults_caught(self.claim.sampler, list(compress(self.rivals, caught))))

    def _explanation(self) -> tuple[rivals.Sampler | None, str]:
        fit, score = rivals.best_fit(cells.stacked(self.summaries), self.claim.sampler)
        listed, learnt = np.split(self.totals, [len(self.rivals)])
        # The search saw only the first tokens, and a slight fault may need all of them to show.
        whole = listed.max() - rivals.COST_OF_A_CHANGE
        if len(self.curve) > MAX_TO_FIT and whole > score:
            fit, score = self.rivals[listed.argmax()], whole
        if learnt.max() > max(score, 0):
            findings = [learner.finding() for learner in self.learners]
            return None, [*findings, "the suspect model fits far better"][learnt.argmax()]
        if score <= 0:
            return None, f"something unknown went wrong in the first {self.failed_after:,} tokens"
        return fit, f"{describe(fit, list(self.claim.extras))} fits far better"
