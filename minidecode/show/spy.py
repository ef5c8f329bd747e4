"""Show a decoder that yields no records, such as a student's, by what it asks of its step."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from minidecode.decoders.hypothesis import Hypothesis, Record
from minidecode.show.labels import Vocabulary
from minidecode.show.replays import Replay, replay_records, require_room
from minidecode.step import Array, Step, Tokens, logprobs_of


class Spy:
    """A `Step` that answers as the one it wraps, and remembers each question."""

    def __init__(self, step: Step, model: Vocabulary) -> None:
        self.step, self.model = step, model
        self.calls: list[list[Tokens]] = []
        self.prefixes = 0

    def __call__(self, prefixes: Sequence[Tokens]) -> Array:
        require_room(self.prefixes + len(prefixes))
        logits = self.step(prefixes)
        self.calls.append([tuple(map(int, prefix)) for prefix in prefixes])
        self.prefixes += len(prefixes)
        return logits

    def replay(self, *answers: Sequence[int]) -> Replay:
        """The tree of the prefixes. `answers` are what the decoder returned: the new tokens of each
        result, best first. The prompt is taken to be the start that all the prefixes share."""
        if not self.prefixes:
            raise ValueError("nothing has called this spy yet: pass it to the decoder as its step")
        return replay_records(self._records(answers), self.model, "Your decoder")

    def _records(self, answers: Sequence[Sequence[int]]) -> Iterator[Record]:
        """What one call led to is what the next asks about. The logits are asked for again."""
        calls = [call for call in self.calls if call]
        columns = zip(*(prefix for call in calls for prefix in call))
        prompt = tuple(same[0] for same in takewhile(lambda ids: len(set(ids)) == 1, columns))
        ends = dict.fromkeys((*prompt, *map(int, tokens)) for tokens in answers)
        known = {prompt: Hypothesis(prompt)}
        children: list[Hypothesis] = []
        rows: dict[Tokens, Array] = {}

        def find(prefix: Tokens) -> Hypothesis:
            start = next(n for n in range(len(prefix), -1, -1) if prefix[:n] in known)
            for n in range(start, len(prefix)):
                before, token, whole = prefix[:n], prefix[n], prefix[: n + 1]
                row = rows[before] if before in rows else self.step([before])[0]
                total = known[before].logprob + logprobs_of(row[None], [token])[0]
                reason = "stop" if whole in ends else None
                known[whole] = Hypothesis(prompt, known[before], token, total, total, reason)
                children.append(known[whole])
            return known[prefix]

        waiting = list(ends)  # an answer appears once the last token has been parents for
        for call, following in zip(calls, [*calls[1:], []]):
            logits = self.step(call)
            rows = dict(zip(call, logits))
            parents, live = [find(p) for p in call], [find(p) for p in following]
            waiting = [end for end in waiting if following and end[:-1] not in rows]
            finished = [find(end) for end in ends if end not in waiting]
            yield Record(
                parents, logits, children, live if following or ends else parents, finished
            )
            children = []
