"""A `Replay` takes in a decoder's records as they come, and gives a page or a drawing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import Any

from minidecode import saving
from minidecode.decoders.hypothesis import Hypothesis, Record
from minidecode.generation.run import Run
from minidecode.loading.codec import Prompt
from minidecode.model import Model
from minidecode.show import runs, svg
from minidecode.show.frames import Frame, answer_frame
from minidecode.show.labels import Labels, Vocabulary, last, readable
from minidecode.show.tree import Tree
from minidecode.step import Tokens

MOST_PREFIXES = 10_000


def replay(model: Model, prompt: Prompt, **settings: Any) -> Replay:
    """Decode as `model.generate` would, and keep a replay. A notebook shows it inline."""
    run = model.start(prompt, **settings)
    recording = Replay.watching(run)
    recording.conclude(run)
    return recording


def replay_records(
    records: Iterable[Record],
    model: Vocabulary,
    title: str = "Search",
    greedy: Hypothesis | None = None,
) -> Replay:
    """The tree of any decoder that yields records, with a `greedy` result beside it if given."""
    labels = Labels(model)
    recording = Replay(labels, runs.search_framer(labels), title)
    for record in records:
        recording.add(record)
    recording.answers, recording.greedy = list(recording.finished), greedy
    return recording


def require_room(prefixes: int) -> None:
    if prefixes > MOST_PREFIXES:
        raise ValueError(
            f"a replay holds at most {MOST_PREFIXES:,} prefixes, and this could need {prefixes:,}: "
            "ask for fewer tokens, beams or samples, or a smaller search budget"
        )


class Replay:
    """Keeps a small frame for each step and a node for each hypothesis, and never the logits."""

    def __init__(
        self, labels: Labels, framer: runs.Framer, title: str, details: Sequence[str] = ()
    ) -> None:
        self.labels, self.framer, self.title, self.details = labels, framer, title, details
        self.tree, self.searches, self.prefixes = Tree(), True, 0
        self.prompt: Tokens = ()
        self.frames: list[Frame] = []
        self.costs: list[tuple[int, int]] = []  # for each frame: with a cache, and with none
        self.finished: dict[Hypothesis, None] = {}
        self.answers: Sequence[Hypothesis] = ()
        self.greedy: Hypothesis | None = None

    @classmethod
    def watching(cls, run: Run) -> Replay:
        """Follow a run that has not begun, while other code drives it. Then call `conclude`."""
        labels = Labels(run.codec)
        recording = cls(labels, runs.framer(run, labels), run.plan.title, runs.details(run))
        require_room(run.most_prefixes)
        recording.searches = runs.searches(run)
        run.watchers.append(recording.add)
        return recording

    def add(self, record: Record) -> None:
        if self.searches:  # later hypotheses can push a finished one out
            self.prefixes += len(record.parents)
            require_room(self.prefixes)
            self.finished = {}
        self.finished |= dict.fromkeys(record.finished)
        self.prompt = record.parents[0].prompt
        self.tree.add(record)
        for frame in self.framer(record):
            self.frames.append(frame)
            self.costs.append((self.tree.cached, self.tree.uncached))

    def conclude(self, run: Run) -> None:
        """Decode whatever is left, and take the run's answer, which may have been reranked."""
        completions = run.completions()
        found = {(h.tokens, h.logprob): h for h in self.finished}
        self.answers = [replace(found[c.tokens, c.logprob], score=c.score) for c in completions]
        self.greedy = runs.greedy_rival(run)
        for hypothesis in self.finished:  # a sample that ended in an early batch still counts
            self.tree.node(hypothesis).needed = self.tree.steps

    def svg(self) -> str:
        """The finished tree, as a picture that stands alone."""
        return self._draw([readable(", ".join([self.title, *self.details])), self._legend()])

    def html(self) -> str:
        """The whole page. It needs no other file and no network."""
        from jinja2 import Environment, PackageLoader

        frames = self.frames
        if self.answers:
            frames = [*frames, answer_frame(self.answers, self.greedy, self.labels)]
        steps = [
            {name: value for name, value in vars(frame).items() if value is not None}
            | {"cost": cost}
            for frame, cost in zip(frames, self.costs + self.costs[-1:])
        ]
        pages = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
        pages.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
        return pages.get_template("page.html").render(
            title=self.title,
            details=map(readable, self.details),
            prompt=last(self.labels.prompt(self.prompt), 400),
            tree=self._draw() if self.searches else None,
            legend=self._legend(),
            speculates=any(f.word and (f.word.accepted or f.word.rejected) for f in frames),
            steps=steps,
        )

    def save_html(self, path: str | Path) -> None:
        saving.write(path, self.html())

    def save_svg(self, path: str | Path) -> None:
        saving.write(path, self.svg())

    def _repr_html_(self) -> str:
        """For Jupyter and Colab. The frame keeps our style and keys apart from the notebook's."""
        style = "width: 100%; height: 640px; border: 0"
        return f'<iframe title="Replay" style="{style}" srcdoc="{escape(self.html())}"></iframe>'

    def _draw(self, caption: Sequence[str] = ()) -> str:
        winner = self.answers[0] if self.answers else None
        prompt = self.labels.prompt(self.prompt)
        return svg.draw(self.tree, self.labels, prompt, winner, self.greedy, caption)

    def _legend(self) -> str:
        backpointers = "   ◀ backpointers of the answer" if self.answers else ""
        return f"✕ pruned   ■ finished{backpointers}   Under each token: the score so far"
