"""Exact distributions, found by walking every branch: no seeds, no sample size, no flaky test.

>>> from minidecode.decoders.sampling import sample
>>> from minidecode.testing import ToyModel
>>> toy, stopping = ToyModel(), Stopping(max_new_tokens=4, eos=[0])
>>> truth = sequence_distribution(toy, (), stopping)
>>> ours = decoder_distribution(lambda choose: sample(toy, (), stopping, choose))
>>> len(truth), total_variation(ours, truth) < 1e-12
(121, True)
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from minidecode.decoders.adjustments import RowAdjust, chain, each_row, filtered
from minidecode.decoders.hypothesis import Adjust, Hypothesis, Stopping, answer, unchanged
from minidecode.decoders.sampling import Choose
from minidecode.filters import Filter
from minidecode.step import Array, Step, Tokens, checked, softmax
from minidecode.testing.inputs import Distribution, as_floats, probabilities
from minidecode.testing.repeatable import RANDOM_FILTER, is_repeatable

MAX_BRANCHES, MIN_RUNS = 10_000, 100
_UNREPEATABLE = (
    "the same choices led somewhere else: the code keeps state between runs, or has chance that "
    "does not come through `choose` or PyTorch"
)
Branch = tuple[tuple[int, float], ...]  # each choice so far, and its probability


def sequence_distribution(
    step: Step,
    prompt: Tokens,
    stopping: Stopping,
    filters: Sequence[Filter] = (),
    *,
    adjust: Adjust | Sequence[RowAdjust] = unchanged,
    limit: int = MAX_BRANCHES,
) -> dict[Tokens, float]:
    """Each output's probability, by the chain rule.

    `adjust` applies before the filters. It is a decoder's `Adjust` or, as in `generate`, a list of
    functions f(scores, prompt, output).
    """
    first = [adjust] if callable(adjust) else map(each_row, adjust)
    change = chain(*first, filtered(*filters))
    live, finished = deque([(Hypothesis(prompt), 1.0)]), dict[Tokens, float]()

    def next_token_probs(logits: Array, parent: Hypothesis) -> Array:
        return softmax(checked(as_floats(change(logits.copy(), [parent]))))[0]

    repeats = 64  # halved at each prefix: a small tree is checked well, and a large one quickly
    while live:
        parent, mass = live.popleft()
        compute = partial(next_token_probs, as_floats(step([parent.prefix])), parent)
        if not is_repeatable(compute, repeats):
            raise ValueError(f"{RANDOM_FILTER}, so there is no one distribution to compute")
        probs, repeats = compute(), max(1, repeats // 2)
        possible = np.flatnonzero(probs).tolist()
        _require_room(len(finished) + len(live) + len(possible), limit)
        for token in possible:
            child, share = parent.extend(token, 0.0, stopping), mass * float(probs[token])
            if child.finish_reason:
                finished[child.tokens] = share
            else:
                live.append((child, share))
    return finished


def decoder_distribution(
    decode: Callable[[Choose], Any], *, limit: int = MAX_BRANCHES
) -> dict[Any, float]:
    """The distribution of decode(choose), by running it once for each way its choices can fall.

    `decode` returns an outcome or a decoder. A decoder's outcome is its answer's tokens, or a tuple
    of those if it gives several answers.
    """
    distribution: dict[Any, float] = defaultdict(float)
    # Oldest first: a shallow branch uncovers many more, so too large a tree is detected early.
    untried, found = deque[Branch]([()]), 1
    path: Branch = ()

    def pick(probs: Array) -> int:
        """Replay the `script`. Past its end, take one option and save the others for later runs."""
        nonlocal path, found
        if len(path) < len(script):
            index, p = script[len(path)]
            if index >= len(probs) or not math.isclose(probs[index], p, rel_tol=1e-3):
                raise ValueError(_UNREPEATABLE)
        else:
            # The last option, because the first is often EOS, and would uncover nothing.
            *others, index = np.flatnonzero(probs).tolist()
            found += len(others)
            _require_room(found, limit)
            untried.extend((*path, (i, float(probs[i]))) for i in others)
            p = float(probs[index])
        path += ((index, p),)
        return index

    while untried:
        script = untried.popleft()
        outcome = decode(lambda probs, sequences: [pick(probabilities(row)[1]) for row in probs])
        if isinstance(outcome, Iterator):
            answers = tuple(h.tokens for h in answer(outcome))
            outcome = answers[0] if len(answers) == 1 else answers
        outcome = tuple(outcome) if isinstance(outcome, list) else outcome
        if len(path) < len(script):
            raise ValueError(_UNREPEATABLE)
        distribution[outcome] += math.prod(p for _, p in path)
        path = ()
    return dict(distribution)


def torch_distribution(run: Callable[[], Any], *, limit: int = MAX_BRANCHES) -> dict[Any, float]:
    """The distribution of run(), whose chance comes from PyTorch. noise.py says why it is exact."""
    from minidecode.testing.pytorch import Interceptor  # only this needs PyTorch

    code = Interceptor(run)
    first, again = decoder_distribution(code.decode, limit=limit), None
    while again is None or code.runs < MIN_RUNS:  # chance that was not noticed may show this way
        again = decoder_distribution(code.decode, limit=limit)
        if total_variation(first, again) > 1e-6:
            raise ValueError(_UNREPEATABLE)
    return first


def total_variation(first: Distribution, second: Distribution) -> float:
    """The most that two distributions differ on any event: half the sum of |p - q|."""
    p, q = (dict(zip(*probabilities(each, normalise=False))) for each in (first, second))
    return math.fsum(abs(p.get(x, 0.0) - q.get(x, 0.0)) for x in p.keys() | q.keys()) / 2


def _require_room(branches: int, limit: int) -> None:
    if branches > limit:
        raise ValueError(
            f"the tree has more than {limit:,} branches: use fewer tokens, a smaller vocabulary "
            "or a higher `limit`"
        )
