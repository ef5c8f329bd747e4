"""Figures of what a frequency test or an audit found."""

import numpy as np

from minidecode.show.arguments import require
from minidecode.show.figures.common import BLUE, GREY, MAX_LABELS, RED, Figure, new_figure
from minidecode.testing import AuditReport, Report


def counts(report: Report, top: int = 12) -> Figure:
    """Observed against expected counts: the `top` likeliest outcomes, and as many failures.

    The right panel stretches each band to the same width, so that a narrow one can be read too.
    """
    require(report, Report, "the report of a frequency test", "After a failure, it is error.report")
    if not 0 < top <= MAX_LABELS:
        raise ValueError(f"top must be from 1 to {MAX_LABELS}")
    events = list(report.events[:top])
    events += [event for event in report.failures if event not in events][:top]
    expected, observed, low, high = np.array(
        [(e.expected, e.observed, e.low, e.high) for e in events]
    ).T
    room = np.where(observed > expected, high - expected, expected - low)
    stretched = np.clip((observed - expected) / np.maximum(room, 1e-9), -3, 3)
    rows, passed = np.arange(len(events)), np.array([event.passed for event in events])

    figure, (left, right) = new_figure(1, 2, 10, 1.8 + len(events) / 4, sharex=False)
    views = [(left, low, high, expected, observed), (right, -1, 1, 0 * rows, stretched)]
    for panel, start, end, middle, seen in views:
        panel.use_sticky_edges = False
        handles = [
            panel.barh(rows, end - start, left=start, color=GREY),
            *panel.plot(middle, rows, "k|", markersize=11),
            *panel.plot(seen[passed], rows[passed], "o", color=BLUE, markersize=4),
            *panel.plot(seen[~passed], rows[~passed], "X", color=RED, markersize=8),
        ]
    left.set_yticks(rows, [event.name for event in events], parse_math=False)
    left.invert_yaxis()
    left.set_xlabel(f"count in {report.draws:,} draws")
    right.set_xticks([-3, -1, 0, 1, 3], ["far below", "low", "expected", "high", "far above"])
    figure.legend(
        handles, ["allowed", "expected", "observed", "failed"], loc="outside lower center", ncols=4
    )
    return figure


def evidence(report: AuditReport) -> Figure:
    """An audit's evidence against the claim after each token, and the level at which it fails."""
    require(report, AuditReport, "the report of an audit, which audit_outputs returns")
    powers_of_ten = np.concatenate([[0], report.log_evidence]) / np.log(10)
    level = -np.log10(report.alpha)
    figure, [panel] = new_figure(1, 1, 7, 3.8)
    panel.plot(powers_of_ten, color=BLUE, label="evidence")
    panel.axhline(level, color=RED, linestyle="--", label="1 / alpha: the audit fails")
    if not report.passed:
        label = f"certain after {report.tokens:,} tokens"
        panel.plot(report.tokens, powers_of_ten[report.tokens], "X", color=RED, label=label)
    title = f"Claim: {report.claim}\n{report.finding or 'passed'}"
    panel.set_title(title, loc="left", wrap=True, parse_math=False)
    panel.set(xlabel="tokens read", ylabel="evidence against the claim (log10)")
    figure.legend(loc="outside lower center", ncols=3)
    return figure
