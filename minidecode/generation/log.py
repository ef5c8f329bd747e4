"""What the adjustments and the draws of one step did, for `show`. A record does not say."""

from collections.abc import Sequence

from minidecode.decoders.hypothesis import Adjust, Hypothesis, unchanged
from minidecode.decoders.sampling import Choose
from minidecode.step import Array, Tokens


class Log:
    """It keeps no arrays unless `enabled` is set. A run clears it after each record."""

    def __init__(self) -> None:
        self.enabled = False
        self.clear()

    def clear(self) -> None:
        # For each parent: its row of scores after each adjustment, by name, in the order applied.
        self.scores: dict[Hypothesis, dict[str, Array]] = {}
        # For each sample, by its number: the distribution of its latest draw.
        self.probs: dict[int, Array] = {}
        # For each of the `choices`, with its EOS: its score as a whole, and that once filtered.
        self.choices: dict[Tokens, tuple[float, float]] = {}

    def chain(self, adjustments: Sequence[tuple[str, Adjust]]) -> Adjust:
        """Apply the adjustments in order, and log the scores after each."""
        names = [name for name, _ in adjustments]
        names = [  # two of a user's functions may share a name, as every lambda does
            f"{name} {names[:i].count(name) + 1}" if names.count(name) > 1 else name
            for i, name in enumerate(names)
        ]

        def adjust(scores: Array, hypotheses: Sequence[Hypothesis]) -> Array:
            for name, (_, adjustment) in zip(names, adjustments):
                scores = adjustment(scores, hypotheses)
                if self.enabled:
                    for hypothesis, row in zip(hypotheses, scores):
                        self.scores.setdefault(hypothesis, {})[name] = row
            return scores

        return adjust if adjustments else unchanged

    def choose(self, choose: Choose) -> Choose:
        """The same `choose`, which also logs its distributions."""

        def logged(probs: Array, sequences: Sequence[int]) -> Sequence[int]:
            if self.enabled:
                self.probs.update(zip(sequences, probs))
            return choose(probs, sequences)

        return logged
