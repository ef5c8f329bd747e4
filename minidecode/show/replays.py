"""A `Replay` takes in a decoder's records as they come, and gives a page or a drawing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape
from itertools import accumulate
from pathlib import Path
from typing import Any

from minidecode import saving
from minidecode.decoders.hypothesis import Hypothesis, Record
from minidecode.show import svg
from minidecode.show.frames import Frame
from minidecode.show.labels import Labels, Vocabulary, last, readable, visible
from minidecode.show.results import Outcome, Output, fate
from minidecode.show.searches import SearchFrames, differ, drops_unfinished, exceeds
from minidecode.show.tree import Tree
from minidecode.step import Tokens

MAX_PREFIXES = 10_000


def replay_records(
    records: Iterable[Record],
    model: Vocabulary,
    title: str = "Search",
    greedy: Hypothesis | None = None,
) -> Replay:
    """The tree of any decoder that yields records, with a `greedy` result beside it if given."""
    labels = Labels(model)
    recording, search, record = Replay(labels, title), SearchFrames(labels), None
    for number, record in enumerate(records, 1):
        recording.add(record, [search.frame(record, f"Step {number}")])
    if not record:
        raise ValueError("there are no records to replay: a decoder yields them only once")
    notes = [search.how_it_ranks] if any(map(search.rescored, record.finished)) else []
    if drops_unfinished(record):
        notes.append(search.why_it_drops)
    recording.finish(record.finished, notes)
    if greedy:
        recording.greedy = Output(
            labels.output(greedy), greedy, {"logprob": greedy.logprob}, "greedy"
        )
    return recording


def require_room(prefixes: int) -> None:
    if prefixes > MAX_PREFIXES:
        raise ValueError(
            f"a replay holds at most {MAX_PREFIXES:,} prefixes, and this could need {prefixes:,}: "
            "ask for fewer tokens, beams or samples, or a smaller search budget"
        )


class Replay:
    """Keeps a small frame for each step and a node for each hypothesis, and never the logits."""

    def __init__(self, labels: Labels, title: str, dropped_means: str = "pruned") -> None:
        self.labels, self.title, self.dropped_means = labels, title, dropped_means
        self.details: Sequence[str] = ()  # the model and the settings, to put beside the title
        self.is_search = True  # if not, the page shows the running text in place of the tree
        self.prompt: Tokens = ()
        self.reranking = ""  # the rule, if the results were reranked
        self.healed = ""  # what token healing took off the end of the prompt
        self.tree, self.prefixes = Tree(), 0
        self.frames: list[Frame] = []
        self.outcome: Outcome | None = None
        self.greedy: Output | None = None

    def add(self, record: Record, frames: Iterable[Frame]) -> None:
        if self.is_search:
            self.prefixes += len(record.parents)
            require_room(self.prefixes)
        self.prompt = record.parents[0].prompt
        self.tree.add(record)
        self.frames += frames

    def finish(self, finished: Sequence[Hypothesis], notes: Sequence[str] = ()) -> None:
        """End with these hypotheses: samples if they are numbered as such, or else best first."""
        ranked = len({h.sequence for h in finished}) == 1
        has_scores, results = any(differ(h.score, h.logprob) for h in finished), []
        for place, h in enumerate(finished, 1):
            numbers = {"logprob": h.logprob} | ({"score": h.score} if has_scores else {})
            verdict, sample = fate(place, len(finished), ranked), None if ranked else h.sequence
            results.append(Output(self.labels.output(h), h, numbers, verdict, sample))
        self.outcome = Outcome(results, ranked, notes) if results else None

    @property
    def winner(self) -> Hypothesis | None:
        """The answer. Samples that were not reranked have none."""
        return self.outcome.results[0].hypothesis if self.outcome and self.outcome.ranked else None

    def steps(self) -> list[dict[str, Any]]:
        """What the page shows at each step. It goes through one sample before the next."""
        frames = sorted(self.frames, key=lambda frame: frame.word.sample if frame.word else -1)
        if self.outcome:
            frames.append(self.outcome.frame(self.greedy, self._greedy_notes()))
        costs = self.tree.costs(frame.parents for frame in frames)
        tree_steps = accumulate(int(bool(frame.parents)) for frame in frames)
        shown = "heading", "columns", "rows", "notes", "word", "landing"
        return [
            {name: value for name in shown if (value := getattr(frame, name)) is not None}
            | {"links": list(map(self._link, frame.links)), "cost": cost, "treeStep": tree_step}
            for frame, cost, tree_step in zip(frames, costs, tree_steps)
        ]

    def svg(self) -> str:
        """The finished tree, as a picture that stands alone."""
        title = readable(", ".join([self.title, *self.details]))
        reranked = [self.reranking] if self.reranking else []
        return self._draw([title, self._legend(), *self._special_tokens(), *reranked])

    def html(self) -> str:
        """The whole page. It needs no other file and no network."""
        from jinja2 import Environment, PackageLoader

        words = [frame.word for frame in self.frames if frame.word]
        pages = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
        pages.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
        return pages.get_template("page.html").render(
            title=self.title,
            details=map(readable, self.details),
            prompt=last(self.labels.prompt(self.prompt), 400),
            healed=visible(self.healed),
            tree=self._draw() if self.is_search else None,
            legend=self._legend(),
            special_tokens=self._special_tokens(),
            speculates=any(word.accepted or word.rejected for word in words),
            steps=self.steps(),
        )

    def save_html(self, path: str | Path) -> None:
        saving.write(path, self.html())

    def save_svg(self, path: str | Path) -> None:
        saving.write(path, self.svg())

    def _repr_html_(self) -> str:
        """For Jupyter and Colab. The iframe keeps our style and keys apart from the notebook's."""
        style = "width: 100%; height: 640px; border: 0"
        return f'<iframe title="Replay" style="{style}" srcdoc="{escape(self.html())}"></iframe>'

    def _link(self, h: Hypothesis | None) -> str | None:
        """The id of the element of the page that shows a hypothesis."""
        if not h:
            return None
        if self.greedy and h is self.greedy.hypothesis:
            return f"greedy-{len(h.tokens)}"
        if self.is_search:
            return self.tree.node(h).id
        assert self.outcome
        return next(f"sample-{r.sample or 0}" for r in self.outcome.results if r.hypothesis is h)

    def _greedy_notes(self) -> list[str]:
        greedy = self.greedy.hypothesis if self.greedy else None
        if not (greedy and self.winner and exceeds(greedy.logprob, self.winner.logprob)):
            return []
        followed, length = self.tree.followed(greedy), len(greedy.tokens)
        if followed == length:
            return ["Greedy's output is likelier. The search found it too, but ranked it lower."]
        return [
            f"Greedy's output is likelier, but the search left its path at token {followed + 1}."
        ]

    def _special_tokens(self) -> list[str]:
        """A sentence on each token that begins or ends a sequence, if the replay shows it."""
        shown = {cell for frame in self.frames for row in frame.rows for cell in row}
        prompt, meanings = self.labels.prompt(self.prompt), self.labels.special_tokens()
        return [meanings[label] for label in meanings if label in shown or label in prompt]

    def _draw(self, caption: Sequence[str] = ()) -> str:
        greedy = self.greedy.hypothesis if self.greedy else None
        prompt = self.labels.prompt(self.prompt)
        return svg.draw(self.tree, self.labels, prompt, self.winner, greedy, caption)

    def _legend(self) -> str:
        backpointers = "   ◀ backpointers of the answer" if self.winner else ""
        marks = f"✕ {self.dropped_means}   ■ finished{backpointers}"
        return f"{marks}   Under each token: the score so far"
