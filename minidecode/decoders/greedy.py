"""Greedy decoding: take the likeliest token, again and again.

    token = argmax p(token | prefix)

It never looks back, so a good first word can lead it to a poor sentence, and it is prone to loops.

>>> from minidecode.decoders.hypothesis import answer
>>> from minidecode.models.table import GARDEN_PATH as toy
>>> [best] = answer(greedy(toy, (), Stopping(max_new_tokens=5, eos=toy.eos)))
>>> toy.decode(best.tokens)
'the cat .'
"""

from collections.abc import Iterator

from minidecode.decoders.hypothesis import Adjust, Hypothesis, Record, Stopping, unchanged
from minidecode.step import Step, Tokens, checked, logprobs_of


def greedy(
    step: Step, prompt: Tokens, stopping: Stopping, adjust: Adjust = unchanged
) -> Iterator[Record]:
    hypothesis = Hypothesis(prompt)
    while not hypothesis.finish_reason:
        parents = [hypothesis]
        logits = step([hypothesis.prefix])
        scores = checked(adjust(logits, parents))
        token = int(scores.argmax())
        [logprob] = logprobs_of(logits, [token])
        hypothesis = hypothesis.extend(token, logprob, stopping)
        yield Record.of(parents, logits, [hypothesis])
