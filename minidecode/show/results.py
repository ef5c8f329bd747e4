"""The last frame: every output that finished, and why the answer beat its rivals."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from minidecode.decoders.hypothesis import Hypothesis
from minidecode.show.frames import Frame
from minidecode.show.labels import Labels, output_label, shared_length
from minidecode.show.searches import differ

MAX_RIVALS = 100
LONG_START = 40  # a rival leaves out the start that it shares with the answer, past this length


@dataclass
class Output:
    """One row of the last frame."""

    text: str
    hypothesis: Hypothesis | None  # None for a choice that the decoder never wrote
    numbers: dict[str, float] = field(default_factory=dict)  # by the name of their column
    fate: str = ""
    sample: int | None = None  # its number, from 0, if it is one of several samples


@dataclass(frozen=True)
class Outcome:
    """How a run ended. If the results are `ranked`, the first is the answer."""

    results: Sequence[Output]
    ranked: bool
    notes: Sequence[str] = ()

    def frame(self, greedy: Output | None = None, more_notes: Sequence[str] = ()) -> Frame:
        results = list(self.results[:MAX_RIVALS])
        if greedy:
            results.append(greedy)
        texts = [result.text for result in results]
        if self.ranked:
            texts[1:] = [_shortened(text, texts[0]) for text in texts[1:]]

        table: dict[str, list[str]] = {}  # the cells of each column, by its name
        if any(result.sample is not None for result in results):
            table["sample"] = ["" if r.sample is None else str(r.sample + 1) for r in results]
        table["output"] = [output_label(text) or "(empty)" for text in texts]
        for name in dict.fromkeys(name for result in results for name in result.numbers):
            table[name] = _column([result.numbers.get(name) for result in results])
        table[""] = [result.fate for result in results]

        notes = [*self.notes, *more_notes]
        if len(self.results) > MAX_RIVALS:
            notes.append(f"These are the first {MAX_RIVALS} of {len(self.results):,}.")
        heading = "The answer" if self.ranked else "The samples"
        rows, links = [list(row) for row in zip(*table.values())], [r.hypothesis for r in results]
        return Frame(heading, list(table), rows, notes, links=links)


def outcome_of(
    finished: Sequence[Hypothesis], labels: Labels, notes: Sequence[str] = (), score: str = "score"
) -> Outcome | None:
    """From a decoder's last record: samples if they are numbered as such, or else best first."""
    if not finished:
        return None
    ranked = len({h.sequence for h in finished}) == 1
    has_scores = any(differ(h.score, h.logprob) for h in finished)
    results = []
    for place, h in enumerate(finished, 1):
        numbers = {"logprob": h.logprob}
        if has_scores:
            numbers[score] = h.score
        verdict = fate(place, len(finished), ranked)
        results.append(
            Output(labels.output(h), h, numbers, verdict, None if ranked else h.sequence)
        )
    return Outcome(results, ranked, notes)


def fate(place: int, wanted: int, ranked: bool) -> str:
    """What became of the result at this place, from 1, when the first `wanted` are returned."""
    if not ranked:
        return "■ finished"
    if place > wanted:
        return "✕ outranked"
    return "✓ answer" if wanted == 1 else f"{'✓' if place == 1 else '■'} result {place}"


def _column(values: Sequence[float | None]) -> list[str]:
    """Two decimals, or up to four if the first two rows would otherwise seem to tie."""
    first, second, *_ = *values, None
    digits = 2
    if first is not None and second is not None:
        digits = next((d for d in (2, 3, 4) if round(first, d) != round(second, d)), 2)
    return [
        "" if value is None else str(value) if isinstance(value, int) else f"{value:z.{digits}f}"
        for value in values
    ]


def _shortened(text: str, answer: str) -> str:
    """A rival's text, from a word or two before it first differs from the answer."""
    shared = shared_length(text, answer)
    if shared <= LONG_START:
        return text
    space = text.rfind(" ", shared - 20, shared - 6)
    return "…" + text[space if space > 0 else shared - 6 :]
