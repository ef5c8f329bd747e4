"""Pick one of a list of answers, comparing them whole.

Masking token by token (constraints.py) lets the first token decide: after "The capital of France
is", " the" is likelier than " Paris", and " the moon" is then the only way to go on. So first score
each whole answer, with the end-of-sequence token that closes it:

    log p(answer) = the sum, over its tokens, of log p(token | the prompt and the tokens before it)

The answers form a tree. Give each node a value from the answers below it, and score a token by how
it changes that value. If the value is the best answer's log-probability, greedy decoding heads
straight for the best answer. If it is the log of their summed probabilities, sampling draws each
answer in proportion to its own. So any decoder can do the picking.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from minidecode.decoders.adjustments import chain, on_logprobs
from minidecode.decoders.candidates import log_probabilities
from minidecode.decoders.constraints import constrain
from minidecode.decoders.hypothesis import Adjust, Hypothesis
from minidecode.step import Array, DeadEnd, Step, Tokens

BATCH = 128  # prefixes in one call of the step


def answer_logprobs(
    step: Step,
    prompt: Tokens,
    answers: Sequence[Tokens],
    eos: Tokens,
    adjust: Adjust,
    only_the_best: bool = False,
) -> dict[Tokens, float]:
    """Each answer, closed by its likeliest EOS, and its log-probability of being closed by any.

    With `only_the_best`, an answer is left out once it falls below one that is already whole.
    """
    following: dict[Tokens, set[int]] = defaultdict(set)  # each node, and the tokens that leave it
    for tokens in answers:
        for i, token in enumerate(tokens):
            following[tokens[:i]].add(token)
        following[tokens].update(eos)
    adjust = chain(constrain(lambda prompt, output: following[output]), adjust)

    nodes: dict[Tokens, Hypothesis] = {(): Hypothesis(prompt)}
    for tokens in sorted(following, key=len)[1:]:
        nodes[tokens] = Hypothesis(prompt, nodes[tokens[:-1]], tokens[-1])

    totals: dict[Tokens, float] = {(): 0.0}
    whole: dict[Tokens, float] = {}
    waiting = list(nodes)  # parents come before their children
    while waiting:
        batch, waiting = waiting[:BATCH], waiting[BATCH:]
        parents = [nodes[tokens] for tokens in batch]
        _, scores = log_probabilities(step([prompt + tokens for tokens in batch]), parents, adjust)
        for tokens, row in zip(batch, scores):
            next_tokens = sorted(following[tokens])
            for token, score in zip(next_tokens, row[next_tokens].tolist()):
                totals[(*tokens, token)] = totals[tokens] + score
            if eos[0] in following[tokens]:
                endings = [(*tokens, token) for token in eos]
                likeliest = max(endings, key=totals.__getitem__)
                whole[likeliest] = np.logaddexp.reduce([totals[ending] for ending in endings])
        if only_the_best and whole:
            best = max(whole.values())
            waiting = [tokens for tokens in waiting if _upper_bound(tokens, totals) >= best]
    return whole


def _upper_bound(tokens: Tokens, totals: Mapping[Tokens, float]) -> float:
    """A total can only fall, so it is at most that of the longest start that has been scored."""
    while tokens not in totals:
        tokens = tokens[:-1]
    return totals[tokens]


def towards(logprobs: Mapping[Tokens, float], sampling: bool) -> Adjust:
    """Steer a decoder to these whole answers: to the best, or to each with its probability."""
    combine = np.logaddexp if sampling else max
    values: dict[Tokens, dict[int, float]] = defaultdict(dict)  # node -> token -> the child's value
    for tokens, logprob in logprobs.items():
        if logprob == -np.inf:
            continue
        for i, token in enumerate(tokens):
            children = values[tokens[:i]]
            children[token] = combine(children.get(token, -np.inf), logprob)
    if not values:
        raise DeadEnd

    def adjust(scores: Array, hypotheses: Sequence[Hypothesis]) -> Array:
        new = np.full_like(scores, -np.inf)
        for row, hypothesis in enumerate(hypotheses):
            tokens = hypothesis.tokens
            if children := values.get(tokens):
                value = values[tokens[:-1]][tokens[-1]] if tokens else 0.0
                changes = np.asarray(list(children.values()), like=scores) - value
                new[row, list(children)] = changes
        return new

    return on_logprobs(adjust)
