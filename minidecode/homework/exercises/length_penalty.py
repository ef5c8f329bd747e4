import numpy as np  # noqa: F401 (the example in the task uses it)
from numpy.random import Generator

from minidecode.homework.exercise import EXP_OVERFLOWS, Exercise
from minidecode.homework.exercises import beam_search, common
from minidecode.homework.exercises.beam_search import Beams, search
from minidecode.homework.inputs import Inputs, Toy
from minidecode.step import Step, Tokens


def length_penalty(
    step: Step, prompt: Tokens, max_new_tokens: int, eos: int, width: int, alpha: float
) -> Beams:
    """Beam search that is fair to long outputs, and knows when to stop. Build on beam_search.

    Every token lowers a total, so compare finished beams by a score instead (alpha is 0 or more):

        score = total / length ** alpha      where length counts the new tokens, `eos` included

    As before, step(prefixes) takes a list of B tuples of ids and returns logits (B, V), and a
    beam's total is the sum over its new tokens of log p = logits - log(sum(exp(logits))). Start
    with one live beam, which has no tokens and a total of 0. While any beam is live:

    1. Extend every live beam by every token. Drop the candidates whose total is -inf, and rank all
       the others together, highest total first.
    2. A candidate has ended if its last token is `eos`, or it has `max_new_tokens` (1 or more).
       Those that have ended and rank in the first `width` join the finished list.
    3. The best `width` candidates that have not ended, whatever their rank, are the live beams.
    4. Stop if going on cannot change the result: `width` beams have finished, and no live beam
       could ever outscore the last of the best `width`. A total never rises, but a length does.

    Return the best `width` finished beams (or all, if there are fewer), best first, as a list of
    (tokens, score). The tokens leave out the prompt, and include a final `eos`. No scores tie.

    >>> table = np.log([[0.5, 0.4, 0.1], [0.9, 0.06, 0.04], [0.2, 0.3, 0.5]])
    >>> step = lambda prefixes: table[[prefix[-1] for prefix in prefixes]]
    >>> for tokens, score in length_penalty(step, (0,), 2, 0, 2, 1.0):
    ...     print(*tokens, f"scores {score:.2f}")
    1 0 scores -0.51
    0 scores -0.69
    """
    return search(step, prompt, max_new_tokens, eos, width, alpha)


def with_alphas(inputs: Inputs) -> Inputs:
    return ((*each, [1.0, 0.5, 2.0, 0.0][i % 4]) for i, each in enumerate(inputs))


def edge_cases(rng: Generator) -> Inputs:
    """Logits of -inf, fewer possible outputs than `width`, and a search that must stop early."""
    yield from with_alphas(beam_search.edge_cases(rng))
    yield Toy(3), (1,), 100, 0, 2, 0.0


EXERCISE = Exercise(
    length_penalty,
    aspects=[
        common.adapted(beam_search.ordinary_inputs, with_alphas),
        edge_cases,
        common.adapted(beam_search.numerical_range, with_alphas),
    ],
    mistakes=[EXP_OVERFLOWS],
    diagnose=beam_search.diagnose,
)
