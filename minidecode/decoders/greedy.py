"""Greedy decoding: take the likeliest token, again and again.

    token = argmax p(token | prefix)

Every other decoder is a variation of this loop. Greedy never looks back, so a good first word can
lead it to a poor sentence, and it is prone to repeat itself.

>>> from minidecode.decoders.hypothesis import answer
>>> from minidecode.models.table import GARDEN_PATH as toy
>>> [best] = answer(greedy(toy, (), Stopping(max_new_tokens=5, eos=toy.eos)))
>>> toy.decode(best.tokens)
'the cat .'
"""

from collections.abc import Iterator

from minidecode.decoders.hypothesis import Adjust, Hypothesis, Record, Stopping, unchanged
from minidecode.step import Step, Tokens, checked, log_softmax


def greedy(
    step: Step, prompt: Tokens, stopping: Stopping, adjust: Adjust = unchanged
) -> Iterator[Record]:
    hypothesis = Hypothesis(prompt)  # the prompt, and no output yet
    while not hypothesis.finish_reason:
        parent = hypothesis
        logits = checked(step([parent.prefix]))  # (1, V): a score for each possible next token
        logprobs = log_softmax(logits)[0]
        token = int(checked(adjust(logits, [parent])).argmax())
        hypothesis = parent.extend(token, logprobs[token], stopping)
        yield Record.of([parent], logits, [hypothesis])  # tell whoever is watching
