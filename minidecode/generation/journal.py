"""What the adjustments and the draws of a step did, written down as they ran, for `show`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from minidecode.decoders.hypothesis import Adjust, Hypothesis
from minidecode.decoders.sampling import Choose
from minidecode.step import Array, Tokens


@dataclass
class Journal:
    """It is empty unless `kept` is set. A run clears it after each record has been read."""

    kept: bool = False
    # For each parent: its row of scores after each adjustment, by name, in the order applied.
    scores: dict[Hypothesis, dict[str, Array]] = field(default_factory=dict)
    # For each sample, by its number: the distribution of its latest draw, and the uniform number.
    probs: dict[int, Array] = field(default_factory=dict)
    uniforms: dict[int, float] = field(default_factory=dict)
    # For each of the `choices`, with its EOS: its score as a whole, and that score once filtered.
    choices: dict[Tokens, tuple[float, float]] = field(default_factory=dict)

    def noting_scores(self, name: str, adjust: Adjust) -> Adjust:
        def noted(scores: Array, hypotheses: Sequence[Hypothesis]) -> Array:
            scores = adjust(scores, hypotheses)
            for hypothesis, row in zip(hypotheses, scores) if self.kept else ():
                self.scores.setdefault(hypothesis, {})[name] = row
            return scores

        return noted

    def noting_draws(self, choose: Choose) -> Choose:
        def noted(probs: Array, sequences: Sequence[int]) -> Sequence[int]:
            if self.kept:
                self.probs.update(zip(sequences, probs))
            return choose(probs, sequences)

        return noted

    def clear(self) -> None:
        for entries in (self.scores, self.probs, self.uniforms, self.choices):
            entries.clear()
