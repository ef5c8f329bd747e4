import numpy as np

from minidecode.homework.exercise import EXP_OVERFLOWS, Exercise, Mistake
from minidecode.homework.exercises import beam_search, common
from minidecode.homework.inputs import Inputs
from minidecode.step import Step, Tokens, log_softmax

Entry = tuple[float, int | None, Tokens]


def classroom_beam(
    step: Step, prompt: Tokens, eos: Tokens, width: int, longest: int
) -> list[list[Entry]]:
    """Beam search as on a blackboard, with backpointers. A finished hypothesis keeps its place.

    `step` is the model. A prefix is a tuple of token ids, such as `prompt`. step(prefixes) takes a
    list of B whole prefixes and returns logits (B, V), which are not normalised:
    log p = logits - log(sum(exp(logits))).

    Return a list of columns. A column is a list of hypotheses, best first, and each of those is

        (total log p, its row in the column before, a tuple of the one token that it adds)

    The first column is [(0.0, None, ())]. To make the next, rank all of these candidates by their
    totals, and keep the best `width`:

    - Each unfinished hypothesis, followed by each token whose logit is not -inf.
    - Each finished hypothesis, with the same total. It points to its own row, and adds ().

    A hypothesis is finished if its last new token is the one in the tuple `eos`. Stop when the
    whole last column is finished, or when you have added `longest` columns. No totals tie.

    >>> table = np.log([[0.1, 0.5, 0.4], [0.45, 0.35, 0.2], [0.9, 0.06, 0.04]])
    >>> step = lambda prefixes: table[[prefix[-1] for prefix in prefixes]]
    >>> for column in classroom_beam(step, (1,), (0,), 2, 2)[1:]:
    ...     print([(f"{np.exp(logp):.2f}", int(row), *map(int, new)) for logp, row, new in column])
    [('0.45', 0, 0), ('0.35', 0, 1)]
    [('0.45', 0), ('0.16', 1, 0)]
    """
    # The library's own search sets finished hypotheses aside, so this form has no function there.
    columns: list[list[Entry]] = [[(0.0, None, ())]]
    outputs: list[Tokens] = [()]
    while len(columns) <= longest and any(output[-1:] != eos for output in outputs):
        candidates: list[tuple[float, int, Tokens]] = []
        for row, (output, (total, _, _)) in enumerate(zip(outputs, columns[-1])):
            if output[-1:] == eos:
                candidates.append((total, row, ()))
            else:
                logprobs = enumerate(log_softmax(step([prompt + output])[0]).tolist())
                candidates += [(total + p, row, (token,)) for token, p in logprobs if p > -np.inf]
        best = sorted(candidates, reverse=True)[:width]
        outputs = [outputs[row] + added for _, row, added in best]
        columns.append([*best])
    return columns


def rearranged(inputs: Inputs) -> Inputs:
    return ((step, prompt, (eos,), width, most) for step, prompt, most, eos, width in inputs)


EXERCISE = Exercise(
    classroom_beam,
    aspects=[common.adapted(aspect, rearranged) for aspect in beam_search.EXERCISE.aspects],
    # The first column only starts the search, and its None is not a number to compare.
    compare=lambda columns, *_: columns[1:],
    mistakes=[
        Mistake(
            "extends finished hypotheses",
            "Nothing may follow EOS. Is `eos` a token, or a tuple?",
            lambda step, prompt, eos, *others: classroom_beam(step, prompt, (-1,), *others),
        ),
        Mistake(
            "has a length that is off by one",
            "The first column is not one of the `longest` that you add.",
            lambda step, prompt, eos, width, n: classroom_beam(step, prompt, eos, width, n - 1),
            lambda step, prompt, eos, width, n: classroom_beam(step, prompt, eos, width, n + 1),
        ),
        EXP_OVERFLOWS,
    ],
)
