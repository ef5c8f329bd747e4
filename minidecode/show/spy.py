"""Show a decoder that yields no records, such as a student's, by what it asks of its step.

A spy records calls of the step, so it cannot tell pruned beams from finished ones. Its replay says
only what was asked and what was returned.
"""

import operator
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby, takewhile
from typing import Any

from minidecode.decoders.candidates import by_score
from minidecode.decoders.hypothesis import Hypothesis, Record
from minidecode.show.labels import Labels, Vocabulary
from minidecode.show.replays import Replay, require_room
from minidecode.show.results import outcome_of
from minidecode.show.searches import MAX_ROWS, SearchFrames, near_misses, tokens_after
from minidecode.show.tree import Tree
from minidecode.step import Array, Step, Tokens, logprobs_of

WHAT_TO_PASS = "pass the token ids of each output, best first, as in spy.replay(best, second)"
NOT_EXTENDED = "nothing longer was asked about"
UNSEEN = "A candidate that was never asked about may have been dropped, or kept as finished."


class Spy:
    """A `Step` that wraps another, and records the prefixes of each call."""

    def __init__(self, step: Step, model: Vocabulary) -> None:
        if not callable(step):
            raise ValueError(f"a spy wraps a step, such as model.step(), not {type(step).__name__}")
        self.step, self.labels = step, Labels(model)
        self.calls: list[list[Tokens]] = []
        self.prefixes = 0

    def __call__(self, prefixes: Sequence[Tokens]) -> Array:
        require_room(self.prefixes + len(prefixes))
        logits = self.step(prefixes)
        self.calls.append([tuple(map(int, prefix)) for prefix in prefixes])
        self.prefixes += len(prefixes)
        return logits

    def replay(self, *answers: Any) -> Replay:
        """The tree of the prefixes. `answers` are what the decoder returned, best first: the token
        ids of each, with or without the prompt. The prompt is the start that all prefixes share."""
        if not self.prefixes:
            raise ValueError("nothing has called this spy yet: pass it to the decoder as its step")
        asked = [prefix for call in self.calls for prefix in call]
        prompt = tuple(ids[0] for ids in takewhile(lambda ids: len(set(ids)) == 1, zip(*asked)))
        seen = _with_their_starts(asked, prompt)
        ends = list(dict.fromkeys(_with_prompt(each, prompt, seen) for each in _outputs(answers)))
        taken = tokens_after([*seen, *ends])

        labels = self.labels
        search, tree, frames = SearchFrames(labels), Tree(), []
        for record in self._records(prompt, ends):
            tree.add(record)
            children = by_score(record.children)[:MAX_ROWS]
            fates = {h: "■ returned" if h.finish_reason else "✓ asked about" for h in children}
            misses = dict.fromkeys(near_misses(record, taken), "never asked about")
            notes = [UNSEEN] if misses else []
            frames.append(search.table(f"Step {tree.steps}", record, fates | misses, notes))
        outcome = outcome_of(record.finished, labels)
        return Replay("Your decoder", labels, tree, frames, outcome, dropped_means=NOT_EXTENDED)

    def _steps(self) -> list[list[Tokens]]:
        """Calls in a row about prefixes of one length are one step, taken a beam at a time."""
        steps = []
        for lengths, group in groupby(filter(None, self.calls), lambda call: set(map(len, call))):
            calls = list(group)
            steps += [[p for call in calls for p in call]] if len(lengths) == 1 else calls
        return steps

    def _records(self, prompt: Tokens, ends: Sequence[Tokens]) -> Iterator[Record]:
        """A step's children are what the next step asks about. The logits are computed again."""
        known = {prompt: Hypothesis(prompt)}
        children: list[Hypothesis] = []
        rows: dict[Tokens, Array] = {}

        def find(prefix: Tokens) -> Hypothesis:
            """The hypothesis of a prefix. Any that have to be made for it join the `children`."""
            start = next(n for n in range(len(prefix), -1, -1) if prefix[:n] in known)
            for n in range(start, len(prefix)):
                before, token, whole = prefix[:n], prefix[n], prefix[: n + 1]
                row = rows[before] if before in rows else self.step([before])[0]
                total = known[before].logprob + logprobs_of(row[None], [token])[0]
                reason = "stop" if whole in ends else None
                known[whole] = Hypothesis(prompt, known[before], token, total, total, reason)
                children.append(known[whole])
            return known[prefix]

        steps = self._steps()
        waiting = list(ends)  # an answer appears at the step that scored its last token
        for prefixes, following in zip(steps, [*steps[1:], []]):
            logits = self.step(prefixes)
            rows = dict(zip(prefixes, logits))
            parents, live = [find(p) for p in prefixes], [find(p) for p in following]
            waiting = [end for end in waiting if following and end[:-1] not in rows]
            finished = [find(end) for end in ends if end not in waiting]
            # We cannot tell what became of the last step's parents, so do not draw them as dropped.
            yield Record(parents, logits, children, live or parents, finished)
            children = []


def _with_their_starts(prefixes: Iterable[Tokens], prompt: Tokens) -> set[Tokens]:
    """The prefixes, and every start of one that is at least the prompt."""
    starts = {prompt}
    for prefix in prefixes:
        while prefix not in starts:
            starts.add(prefix)
            prefix = prefix[:-1]
    return starts


def _outputs(answers: Sequence[Any]) -> list[Tokens]:
    """Each answer as token ids. One list of answers will do, and so will objects with `tokens`."""
    with suppress(TypeError):
        return list(map(_ids, answers))
    if len(answers) == 1 and not isinstance(answers[0], str):
        with suppress(TypeError):
            return list(map(_ids, answers[0]))
    raise ValueError(f"a spy cannot trace text, scores or bare ids: {WHAT_TO_PASS}")


def _ids(answer: Any) -> Tokens:
    if isinstance(answer, str):
        raise TypeError("text is not token ids")
    return tuple(map(operator.index, getattr(answer, "tokens", answer)))


def _with_prompt(output: Tokens, prompt: Tokens, seen: Collection[Tokens]) -> Tokens:
    """The prompt and the output. Its last token must follow a prefix that the spy has seen."""
    for whole in (prompt + output, output):
        if whole in seen or whole[:-1] in seen:
            return whole
    raise ValueError(
        f"the decoder never asked this spy about the start of {list(output)}: {WHAT_TO_PASS}"
    )
