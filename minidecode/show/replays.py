"""A `Replay` holds the tree and the frames of a finished decoder, and gives a page or a drawing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

from minidecode import saving
from minidecode.decoders.hypothesis import Hypothesis, Record
from minidecode.show import svg, wording
from minidecode.show.arguments import require
from minidecode.show.frames import Frame
from minidecode.show.labels import (
    NEWLINE,
    Labels,
    Vocabulary,
    last,
    output_label,
    readable,
    shared_length,
    visible,
)
from minidecode.show.particles import ParticleFrames, has_particles
from minidecode.show.results import Outcome, Output, outcome_of
from minidecode.show.searches import SearchFrames, exceeds
from minidecode.show.tree import Tree

MAX_PREFIXES = 10_000
MAX_PROMPT = 2_000  # the page shows this many characters of the prompt's end


def replay_records(
    records: Iterable[Record],
    model: Vocabulary,
    title: str = "Search",
    greedy: Hypothesis | None = None,
) -> Replay:
    """The tree of any decoder that yields records, with a `greedy` result beside it if given."""
    needed = "the records of a decoder, such as beam_search(...) or model.start(...).records"
    require(records, Iterable, needed, "For a model and a prompt, use show.replay")
    labels = Labels(model)
    search, tree, frames, record = SearchFrames(labels), Tree(), list[Frame](), None
    particles = ParticleFrames(search)
    for record in records:
        require(record, Record, needed, "For a decoder that yields none, use show.Spy")
        tree.add(record)
        require_room(tree.size)
        if has_particles(record):
            frames += particles.frames(record, f"Step {tree.steps}")
        else:
            frames.append(search.frame(record, f"Step {tree.steps}"))
    if not record:
        raise ValueError("there are no records to replay: a decoder yields them only once")
    if has_particles(record):
        outcome = outcome_of(record.finished, labels, [wording.DRAWING], score="log weight")
    else:
        notes = [search.how_it_ranks] if any(map(search.rescored, record.finished)) else []
        outcome = outcome_of(record.finished, labels, notes + search.why_it_stops(record))
    rival = None
    if greedy:
        require(greedy, Hypothesis, "one hypothesis as greedy, such as answer(greedy(...))[0]")
        rival = Output(labels.output(greedy), greedy, {"logprob": greedy.logprob}, "greedy")
    return Replay(title, labels, tree, frames, outcome, rival)


def require_room(prefixes: int) -> None:
    if prefixes > MAX_PREFIXES:
        raise ValueError(
            f"a replay holds at most {MAX_PREFIXES:,} prefixes, and this could need {prefixes:,}: "
            "ask for fewer tokens, beams or samples, or a smaller search budget"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Replay:
    """A small frame for each step and a node for each hypothesis. It holds no logits."""

    title: str
    labels: Labels
    tree: Tree
    frames: Sequence[Frame]
    outcome: Outcome | None  # None if no output finished
    greedy: Output | None = None  # what greedy decoding found, to draw beside a search
    details: Sequence[str] = ()  # the model and the settings, to put beside the title
    is_search: bool = True  # if not, the page shows the running text in place of the tree
    remarks: Sequence[str] = ()  # what a drawing must say, such as a rule for reranking
    healed: str = ""  # what token healing took off the end of the prompt
    dropped_means: str = "pruned"  # the legend of ✕ in the tree

    @property
    def prompt(self) -> str:
        return self.labels.prompt(self.tree.prompt)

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
        steps, tree_step = [], 0
        for frame, cost in zip(frames, costs):
            if frame.parents:  # the frames of choices and of the outcome add nothing to the tree
                tree_step += 1
            step = {
                "heading": frame.heading,
                "columns": frame.columns,
                "rows": frame.rows,
                "notes": frame.notes,
                "links": [self._link(h) for h in frame.links],
                "word": frame.word,
                "landing": frame.landing,
                "cost": cost,
                "treeStep": tree_step,
            }
            steps.append(step)
        return steps

    def svg(self) -> str:
        """The finished tree, as a picture that stands alone."""
        title = readable(", ".join([self.title, *self.details]))
        return self._draw([title, *self._legend(), *self._special_tokens(), *self.remarks])

    def html(self) -> str:
        """The whole page. It needs no other file and no network."""
        from jinja2 import Environment, PackageLoader

        words = [frame.word for frame in self.frames if frame.word]
        pages = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
        pages.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
        return pages.get_template("page.html").render(
            title=self.title,
            details=map(readable, self.details),
            prompt_lines=last(self.prompt, MAX_PROMPT).split(NEWLINE),
            healed=visible(self.healed),
            tree=self._draw() if self.is_search else None,
            legend="   ".join(self._legend()),
            special_tokens=self._special_tokens(),
            speculates=any(word.accepted or word.rejected for word in words),
            steps=self.steps(),
            path_texts=self._path_texts() if self.is_search else {},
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

    def _path_texts(self) -> dict[str, tuple[int, str]]:
        """The text of the path to each node, by the node's id.

        The labels of the tokens cannot be joined to give it, since one character may span several.
        To keep the page small, it is stored as an edit of the parent's text: how many characters
        to keep, and what to add.
        """
        hypotheses = {self.tree.node(h).id: h for h in self.tree.hypotheses()}
        if self.greedy and self.greedy.hypothesis:
            hypotheses |= {f"greedy-{len(h.tokens)}": h for h in self.greedy.hypothesis.path()}
        text_of = cache(lambda h: output_label(self.labels.output(h)))
        edits = {}
        for node_id, h in hypotheses.items():
            keep = shared_length(text_of(h.parent), text_of(h))
            edits[node_id] = keep, text_of(h)[keep:]
        return edits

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
        prompt, meanings = self.prompt, self.labels.special_tokens()
        return [meanings[label] for label in meanings if label in shown or label in prompt]

    def _draw(self, footer: Sequence[str] = ()) -> str:
        greedy = self.greedy.hypothesis if self.greedy else None
        captions = {self.tree.node(h): text for f in self.frames for h, text in f.captions.items()}
        return svg.draw(self.tree, self.labels, self.prompt, self.winner, greedy, captions, footer)

    def _legend(self) -> list[str]:
        backpointers = "   ◀ backpointers of the answer" if self.winner else ""
        if any(frame.captions for frame in self.frames):
            return [
                f"✕ dropped, or a dead end   ■ finished{backpointers}",
                "Under each token: how many particles drew it (×), their share of the weight "
                "then, and any copies (→)",
            ]
        marks = f"✕ {self.dropped_means}   ■ finished{backpointers}"
        return [f"{marks}   Under each token: the score so far"]
