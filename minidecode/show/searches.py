"""A frame for each step of a search: the hypotheses that it made, and the likeliest that it left.

A likelier row can lose for two reasons, and the table gives both. An adjustment may have changed
its score or banned it, which the run's log tells us. Or the decoder may rank by a rule of its
own, such as a length penalty, which wording.py puts into words.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from minidecode.decoders.candidates import by_score
from minidecode.decoders.hypothesis import Hypothesis, Record
from minidecode.generation.log import Log
from minidecode.show import wording
from minidecode.show.frames import MOVES, Frame, largest, on_host, probability
from minidecode.show.labels import Labels
from minidecode.show.tree import goes_back
from minidecode.step import Array, Tokens, log_softmax, logsumexp

MAX_ROWS = 32
NEAR_MISSES = 3


class Effect:
    """What one adjustment did to the candidates of one step."""

    def __init__(self) -> None:
        self.banned = self.changed = 0
        # The log of how far a candidate's probability moved, its token, and the change of score.
        self.moves: list[tuple[float, int, float]] = []

    def add(self, parent: Hypothesis, before: Array, after: Array) -> None:
        """Count the extensions of one parent, from their log-probabilities."""
        self.banned += int(((before > -np.inf) & (after == -np.inf)).sum())
        self.changed += int(((before != after) & (after > -np.inf)).sum())
        moved = abs(np.exp(np.minimum(after, 0)) - np.exp(np.minimum(before, 0)))
        for token in largest(moved, MOVES):
            size = parent.logprob + math.log(moved[token])
            self.moves.append((size, token, float(after[token] - before[token])))

    def note(self, name: str, labels: Labels) -> str:
        counts = {"banned": self.banned, "changed the score of": self.changed}
        done = " and ".join(f"{verb} {count:,}" for verb, count in counts.items() if count)
        if not done:
            return f"{name} changed nothing"
        note = f"{name} {done} of the candidates"
        moves = []
        for _, token, change in sorted(self.moves, reverse=True):
            how = "banned" if change == -np.inf else f"{change:+.2f}"
            moves.append(f"{labels.inline(token)} ({how})")
        distinct = list(dict.fromkeys(moves))[:MOVES]  # several parents may give the same one
        return f"{note}. It moved most: {', '.join(distinct)}" if moves else note


class SearchFrames:
    """Give `frame` each record, in order. If the search `samples`, it renormalises its scores."""

    def __init__(
        self,
        labels: Labels,
        log: Log | None = None,
        samples: bool = False,
        how_it_ranks: str = "",
        why_it_drops: str = "",
        grammar: str = "",
        heuristic: bool = True,
    ) -> None:
        self.labels, self.log, self.samples = labels, log or Log(), samples
        self.how_it_ranks = how_it_ranks or "The decoder ranks by more than the logprob."
        self.order, self.why_it_drops = how_it_ranks, why_it_drops
        self.grammar, self.heuristic = grammar, heuristic
        # For each prefix that a search has visited and may go back to: the tokens tried after it.
        self.tried: WeakKeyDictionary[Hypothesis, set[int]] = WeakKeyDictionary()
        self.on_path: dict[Hypothesis, list[tuple[str, Array, Array]]] = {}  # see `_stages`
        # For each hypothesis: how much each adjustment has added to its total, over all its tokens.
        self.added: WeakKeyDictionary[Hypothesis, dict[str, float]] = WeakKeyDictionary()

    def frame(self, record: Record, heading: str) -> Frame:
        children, parent = by_score(record.children)[:MAX_ROWS], record.parents[0]
        taken = tokens_after([h.prefix for h in record.children])
        if goes_back(record):
            heading += f": visit {self._name(parent)}{' again' if parent in self.tried else ''}"
            tried = self.tried.setdefault(parent, set())
            tried.update(taken.get(parent.prefix, ()))
            taken[parent.prefix] = tried
        else:
            heading += f": {len(record.live)} live, {len(record.finished)} finished"
        misses = near_misses(record, taken)
        notes = self._read_log(record, misses)
        fates = self._fates(record, children, misses)

        worst = min(map(self.total, record.children), default=np.inf)
        if goes_back(record):
            notes += self._what_is_next(record)
        elif any(map(self.rescored, children)) or any(
            exceeds(self.total(h), worst) for h in misses
        ):
            notes.append(self.how_it_ranks)
        notes += self.why_it_stops(record)
        if "✕ outranked" in fates.values():
            notes.append("An outranked hypothesis has ended, but enough others scored higher.")
        notes += [f"{name}: {value}" for name, value in record.notes.items()]
        return self.table(heading, record, fates, notes)

    def why_it_stops(self, record: Record) -> list[str]:
        """A note on the hypotheses that this step gave up, if there are any."""
        if not goes_back(record):
            note = self.why_it_drops or "The decoder dropped hypotheses that had not finished."
            return [note] if drops_unfinished(record) else []
        if record.notes["proved"]:
            return [wording.proof(self.heuristic)]
        return [] if record.live else [self.why_it_drops or f"The budget {wording.NOT_PROVED}"]

    def is_cut_short(self, h: Hypothesis) -> bool:
        """Under a grammar, only an output that ends by itself is a match."""
        return bool(self.grammar) and h.finish_reason != "eos"

    def ending(self, h: Hypothesis) -> str:
        return "■ cut short" if self.is_cut_short(h) else "■ finished"

    def _fates(
        self, record: Record, children: Sequence[Hypothesis], misses: Sequence[Hypothesis]
    ) -> dict[Hypothesis, str]:
        live, left, missed = "✓ kept", "✕ dropped", "✕ passed over"
        if goes_back(record) and record.live:
            live, left, missed = "✓ next", "waiting", "not made"
        # A decoder may record a copy of a child, so go by its parent and its token.
        kept = {(h.parent, h.token): live for h in record.live}
        kept |= {(h.parent, h.token): self.ending(h) for h in record.finished}
        fates = {
            h: kept.get((h.parent, h.token), "✕ outranked" if h.finish_reason else left)
            for h in children
        }
        for miss in misses:
            bans = [name for name, added in self.added.get(miss, {}).items() if added == -np.inf]
            fates[miss] = f"✕ {bans[0]}" if bans else missed
        return fates

    def _what_is_next(self, record: Record) -> list[str]:
        """For a search that goes back: its rule, and the next prefix if no row shows it."""
        notes = [self.order] if self.order and record.live else []
        for h in set(record.live) - set(record.children):
            if h in self.tried:
                notes.append(f"Next it goes back to {self._name(h)}, to make more children.")
            else:
                notes.append(
                    f"Next is {self._name(h)}, which waited with a total of {h.score:z.2f}."
                )
        return notes

    def _name(self, h: Hypothesis) -> str:
        return self.labels.summaries([h.tokens])[h.tokens]

    def table(
        self, heading: str, record: Record, fates: Mapping[Hypothesis, str], notes: Sequence[str]
    ) -> Frame:
        """A row for each hypothesis in `fates`. One that is not a child links to its parent."""
        children, rows = set(record.children), []
        summaries = self.labels.summaries([h.tokens[:-1] for h in fates])
        adjustments = self.adjustments_of(fates)
        has_scores = any(differ(h.score, h.logprob) for h in fates)
        for h, fate in fates.items():
            assert h.parent
            p = probability(math.exp(h.logprob - h.parent.logprob))
            cells = [
                summaries[h.parent.tokens],
                self.labels.inline(h.token),
                p,
                f"{h.logprob:z.2f}",
            ]
            cells += [f"{self.added_by(name, h):z.2f}" for name in adjustments]
            if has_scores:
                cells.append(f"{h.score:z.2f}" if h in children else "")
            rows.append([*cells, fate])
        columns = ["after", "token", "p", "logprob", *(f"+ {name}" for name in adjustments)]
        if has_scores:
            columns.append("score")
        if len(children) > MAX_ROWS:
            notes = [*notes, f"These are the best {MAX_ROWS} of {len(children)} new hypotheses."]
        links = [h if h in children else h.parent for h in fates]
        return Frame(heading, [*columns, ""], rows, notes, record.parents, links)

    def adjustments_of(self, hypotheses: Collection[Hypothesis]) -> list[str]:
        """The names of those that raised or lowered any of these totals. A ban does not count."""
        names = []
        for h in hypotheses:
            for name, added in self.added.get(h, {}).items():
                if name not in names and added > -np.inf and differ(added, 0):
                    names.append(name)
        return names

    def added_by(self, name: str, h: Hypothesis) -> float:
        """How much one adjustment has added to a hypothesis's total."""
        return self.added.get(h, {}).get(name, 0.0)

    def total(self, h: Hypothesis) -> float:
        """The log-probability, plus whatever the adjustments added."""
        return h.logprob + sum(self.added.get(h, {}).values())

    def rescored(self, h: Hypothesis) -> bool:
        """Whether the decoder gave it some other score than its total."""
        return differ(h.score, self.total(h))

    def _read_log(self, record: Record, misses: Sequence[Hypothesis]) -> list[str]:
        """Bring `added` up to date, and return a note on what each adjustment did in this step."""
        extensions = defaultdict(set)
        for h in (*record.children, *record.live, *record.finished, *misses):
            extensions[h.parent].add(h)
        effects: dict[str, Effect] = defaultdict(Effect)
        for parent, logits in zip(record.parents, record.logits):
            for name, before, after in self._stages(parent, logits):
                effects[name].add(parent, before, after)
                self._add(extensions[parent], name, before, after)
        if goes_back(record):  # a depth-first search may make a child of any prefix on its path
            ancestors = {h.parent for h in parent.path()}
            self.on_path = {h: each for h, each in self.on_path.items() if h in ancestors}
            for ancestor, stages in self.on_path.items():
                for stage in stages:
                    self._add(extensions[ancestor], *stage)
            self.on_path[parent] = list(self._stages(parent, logits))
        is_first_step = not record.parents[0].parent
        return [
            effect.note(name, self.labels)
            for name, effect in effects.items()
            if effect.banned or effect.changed or is_first_step
        ]

    def _add(self, children: set[Hypothesis], name: str, before: Array, after: Array) -> None:
        for h in children:
            added = self.added_by(name, h.parent or h)
            if before[h.token] > -np.inf:  # unless an earlier adjustment banned it
                added += float(after[h.token] - before[h.token])
            self.added.setdefault(h, {})[name] = added

    def _stages(self, parent: Hypothesis, logits: Array) -> Iterator[tuple[str, Array, Array]]:
        """Each adjustment's name, and the parent's log-probabilities before and after it."""
        if parent not in self.log.scores:
            return
        logits = on_host(logits)
        normaliser = logsumexp(logits)
        before = logits - normaliser
        for name, scores in self.log.scores[parent].items():
            after = on_host(scores) - normaliser
            if self.samples:
                yield name, log_softmax(before), log_softmax(after)
            else:
                yield name, before, after
            before = after


def near_misses(record: Record, taken: Mapping[Tokens, Collection[int]]) -> list[Hypothesis]:
    """The likeliest extensions of the parents, apart from the tokens `taken` after each prefix."""
    misses: list[Hypothesis] = []
    rows = {h.prefix: (h, row) for h, row in zip(record.parents, on_host(record.logits))}
    for prefix, (parent, logits) in rows.items():
        logprobs = log_softmax(logits)
        logprobs[list(taken.get(prefix, ()))] = -np.inf
        to_beat = misses[-1].logprob if len(misses) == NEAR_MISSES else -np.inf
        for token in largest(logprobs, NEAR_MISSES, to_beat - parent.logprob):
            total = parent.logprob + float(logprobs[token])
            misses.append(Hypothesis(parent.prompt, parent, token, total, total))
        misses = by_score(misses)[:NEAR_MISSES]
    return misses


def tokens_after(sequences: Collection[Tokens]) -> dict[Tokens, set[int]]:
    """For each sequence less its last token, the last tokens that follow it.

    >>> tokens_after([(1, 2), (1, 3)])
    {(1,): {2, 3}}
    """
    following: dict[Tokens, set[int]] = {}
    for *start, last in filter(None, sequences):
        following.setdefault(tuple(start), set()).add(last)
    return following


def drops_unfinished(record: Record) -> bool:
    """Whether the step made a hypothesis that could have gone on, and did not keep it."""
    live = {(h.parent, h.token) for h in record.live}
    return any(not h.finish_reason and (h.parent, h.token) not in live for h in record.children)


def differ(a: float, b: float) -> bool:
    """Whether two scores differ by more than rounding."""
    return not math.isclose(a, b, rel_tol=1e-4, abs_tol=0.005)


def exceeds(a: float, b: float) -> bool:
    return a > b and differ(a, b)
