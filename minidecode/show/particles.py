"""The frames of sequential Monte Carlo: particles being weighted, copied and dropped."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from decimal import Context, Decimal
from itertools import pairwise

import numpy as np

from minidecode.decoders.hypothesis import Hypothesis, Record
from minidecode.show import wording
from minidecode.show.frames import Frame, effect, on_host, probability
from minidecode.show.labels import output_label
from minidecode.show.searches import MAX_ROWS, SearchFrames

Group = list[Hypothesis]  # particles that are alike
COLUMNS = ["particles", "after", "factor", "token", "weight", "share", ""]


def has_particles(record: Record) -> bool:
    return record.notes.keys() >= {"constraint_logprob", "effective_sample_size", "resamplings"}


class ParticleFrames:
    """Give `frames` each record of one call of the decoder, in order."""

    def __init__(self, search: SearchFrames) -> None:
        self.search, self.labels = search, search.labels
        self.size, self.resamplings = 0, 0.0
        self.finished: Sequence[Hypothesis] = ()  # in earlier steps. They keep their weights.

    def frames(self, record: Record, heading: str) -> Iterator[Frame]:
        self.size = self.size or len(record.parents)
        particles = [*self.finished, *record.children]
        yield self._step(record, particles, heading)
        if not record.live:
            yield self._draws(record, particles)
        self.finished, self.resamplings = record.finished, record.notes["resamplings"]

    def _step(self, record: Record, particles: Group, heading: str) -> Frame:
        resampled = record.notes["resamplings"] > self.resamplings
        copies = Counter(h.tokens for h in (*record.live, *record.finished))
        children, extended = set(record.children), {h.parent for h in record.children}
        groups = _groups(particles, lambda h: h.tokens)
        dead_ends = _groups([h for h in record.parents if h not in extended], lambda h: h.tokens)
        after = self.labels.summaries(
            [h.tokens[:-1] for h, *_ in groups] + [h.tokens for h, *_ in dead_ends]
        )
        rows, captions, total = [], {}, _log_weight(particles)
        for group in groups:
            h, weight = group[0], _log_weight(group)
            share, count = _share(weight, total), copies[h.tokens]
            fate = self.search.ending(h) if h.finish_reason else "✓ kept"
            caption, factor = f"{len(group)}× {share:.0%}", ""
            # The last record holds the draws in place of the copies, which have all finished.
            if resampled and (record.live or not h.finish_reason):
                fate = f"{fate}: {count} {'copy' if count == 1 else 'copies'}"
                fate, caption = fate if count else "✕ dropped", f"{caption} → {count}"
            if h in children:
                factor = _exp(weight - _log_weight([each.parent or each for each in group]))
                captions[h] = caption
            token, each = self.labels.inline(h.token), _exp(weight - math.log(len(group)))
            cells = [after[h.tokens[:-1]], factor, token, each, probability(share), fate]
            rows.append([str(len(group)), *cells])
        rows += [
            [str(len(g)), after[g[0].tokens], "0", "", "0", "0", "✕ dead end"] for g in dead_ends
        ]

        notes = [] if record.parents[0].parent else [wording.WEIGHING]
        notes += self._lowest_factor(record)
        notes.append(wording.resampling(record, self.size, resampled))
        heading += ": weighted and resampled" if resampled else ": weighted"
        links = [h for h, *_ in groups + dead_ends][:MAX_ROWS]
        notes += _rows_left_out(rows)
        return Frame(heading, COLUMNS, rows[:MAX_ROWS], notes, record.parents, links, captions)

    def _lowest_factor(self, record: Record) -> Iterator[str]:
        """What each adjustment did after the prefix whose weight fell most."""
        parents = {h.parent: h.score - h.parent.score for h in record.children if h.parent}
        parent = min(parents, key=parents.__getitem__, default=None)
        if parent and parent in self.search.log.scores:
            logits = record.logits[record.parents.index(parent)]
            stages = {"the model": logits} | self.search.log.scores[parent]
            after = self.labels.summaries([h.tokens for h in parents])[parent.tokens]
            for (_, old), (name, new) in pairwise(stages.items()):
                if (old != new).any():
                    note = effect(name, on_host(old), on_host(new), self.labels.inline, "token")
                    yield f"After {after}, {note}"

    def _draws(self, record: Record, particles: Group) -> Frame:
        """A row for each text, however it was split into tokens."""
        finished, rows = [h for h in particles if h.finish_reason], []
        groups, total = _groups(finished, self.labels.output), _log_weight(finished)
        draws = Counter(map(self.labels.output, record.finished))
        for group in groups:
            text, share = self.labels.output(group[0]), _share(_log_weight(group), total)
            fate = f"✓ drawn {draws[text]}×" if draws[text] else "✕ not drawn"
            if self.search.is_cut_short(group[0]):
                fate = f"✕ {fate[2:]}, cut short"
            rows.append([output_label(text), str(len(group)), probability(share), fate])
        mean = _exp(record.notes["constraint_logprob"])
        notes = [wording.DRAWING, wording.MEAN_WEIGHT.format(mean), *_rows_left_out(rows)]
        columns, links = ["output", "particles", "share", ""], [h for h, *_ in groups[:MAX_ROWS]]
        return Frame("The final particles", columns, rows[:MAX_ROWS], notes, links=links)


def _groups(particles: Group, key: Callable[[Hypothesis], Hashable]) -> list[Group]:
    """The particles with each key, the heaviest group first."""
    groups = defaultdict(list)
    for particle in particles:
        groups[key(particle)].append(particle)
    return sorted(groups.values(), key=_log_weight, reverse=True)


def _log_weight(particles: Group) -> float:
    return float(np.logaddexp.reduce([particle.score for particle in particles]))


def _share(log_weight: float, log_total: float) -> float:
    """Every weight is 0 if every particle was cut short."""
    return math.exp(log_weight - log_total) if log_weight > -math.inf else 0.0


def _exp(log: float) -> str:
    """e ** log, as text. A weight may be too small for a float."""
    if log == -math.inf:
        return "0"
    value = Context(traps=[]).exp(Decimal(log))
    return f"{value:.3f}" if 0.01 <= value < 1000 else f"{value:.2e}"


def _rows_left_out(rows: Sequence[object]) -> list[str]:
    return [f"These are the heaviest {MAX_ROWS} of {len(rows):,} rows."] if rows[MAX_ROWS:] else []
