"""Exercises on choosing tokens."""

import numpy as np
from numpy.random import Generator

from minidecode.step import Array, Step, Tokens, log_softmax, softmax

Beams = list[tuple[Tokens, float]]


def greedy(step: Step, prompt: Tokens, max_new_tokens: int, eos: int) -> Tokens:
    """Take the likeliest token, again and again. Return the new tokens, without the prompt.

        token = argmax of the logits that follow the prompt and the tokens so far

    `step` is the model. A prefix is a tuple of token ids, such as `prompt`. step(prefixes) takes a
    list of B whole prefixes and returns logits (B, V), so step([prefix])[0] scores the next token.

    Stop after the token `eos`, which is part of the result, or after `max_new_tokens` (1 or more).
    The prompt may hold an `eos` too, which stops nothing.

    >>> table = np.array([[0.0, 1.0, 2.0], [2.0, 0.0, 1.0], [0.0, 2.0, 1.0]])
    >>> step = lambda prefixes: table[[prefix[-1] for prefix in prefixes]]
    >>> [int(token) for token in greedy(step, (2,), 5, 0)]
    [1, 0]
    """
    tokens: Tokens = ()
    for _ in range(max_new_tokens):
        token = int(step([prompt + tokens])[0].argmax())
        tokens += (token,)
        if token == eos:
            break
    return tokens


def inverse_cdf(probs: Array, u: float) -> int:
    """Turn a uniform number u, with 0 <= u < 1, into a draw from `probs` (V,). Return the token.

    Lay the probabilities end to end along [0, 1), in any order, and see where u lands. In order:

        token = the first i with  probs[0] + ... + probs[i] > u

    Rounding can leave the total a little under 1, and u above it. Even then, and even at u = 0,
    return a real token, and never one of probability 0.

    >>> [int(inverse_cdf(np.array([0.5, 0.0, 0.3, 0.2]), u)) for u in (0.1, 0.6, 0.9)]
    [0, 2, 3]
    """
    cdf = probs.cumsum(dtype=float)
    point = u * cdf[-1]
    return int((cdf <= point).sum())


def gumbel_max(logits: Array, rng: Generator) -> int:
    """Draw a token from softmax(logits), with no softmax and no running sum. Return its id.

        token = argmax over i of  logits[i] - log(-log(u[i]))

    Each u[i] is its own uniform number from 0 to 1. `logits` is (V,), and may hold -inf. Take all
    randomness from `rng`, a NumPy Generator: rng.random(n) gives n uniform numbers. The grader
    calls you thousands of times, and judges how often each token comes.

    >>> rng = np.random.default_rng(0)
    >>> round(sum(int(gumbel_max(np.log([0.8, 0.2]), rng)) for _ in range(2000)) / 2000, 1)
    0.2
    """
    noise = -np.log(-np.log(rng.random(len(logits))))
    return int((logits + noise).argmax())


def sample(step: Step, prompt: Tokens, max_new_tokens: int, eos: int, rng: Generator) -> Tokens:
    """Draw one token after another. Return the new tokens, without the prompt.

        P(token = i) = exp(logits[i]) / sum over j of exp(logits[j])

    `step` is the model. A prefix is a tuple of token ids, such as `prompt`. step(prefixes) takes a
    list of B whole prefixes and returns logits (B, V), so step([prefix])[0] scores the next token.
    Logits are not normalised, and may hold -inf.

    Stop after the token `eos`, which is part of the result, or after `max_new_tokens` (1 or more).
    The prompt may hold an `eos` too, which stops nothing.
    Draw in any way you like, but take all randomness from `rng`, a NumPy Generator. The grader
    calls you thousands of times, and judges how often each sequence comes.

    >>> step = lambda prefixes: np.zeros((len(prefixes), 2))
    >>> rng = np.random.default_rng(0)
    >>> sorted({tuple(map(int, sample(step, (1,), 2, 0, rng))) for _ in range(100)})
    [(0,), (1, 0), (1, 1)]
    """
    tokens: Tokens = ()
    for _ in range(max_new_tokens):
        probs = softmax(step([prompt + tokens])[0])
        token = inverse_cdf(probs, rng.random())
        tokens += (token,)
        if token == eos:
            break
    return tokens


def score(step: Step, prompt: Tokens, tokens: Tokens) -> float:
    """Find how likely the model is to follow the prompt with `tokens`. Return the natural log:

        sum over i of  log p(tokens[i] | the prompt, then the tokens before i)

    `step` is the model. A prefix is a tuple of token ids, such as `prompt`. step(prefixes) takes a
    list of B whole prefixes and returns logits (B, V), so step([prefix])[0] scores the next token.
    Logits are not normalised: log p = logits - log(sum(exp(logits))).

    Neither tuple is empty. The prompt is given, so its own probability does not count.

    >>> table = np.log([[1.0, 1.0], [1.0, 4.0]])
    >>> step = lambda prefixes: table[[prefix[-1] for prefix in prefixes]]
    >>> round(float(np.exp(score(step, (0,), (1, 1)))), 2)  # 0.5 * 0.8
    0.4
    """
    text = prompt + tokens
    places = range(len(prompt), len(text))
    return sum(float(log_softmax(step([text[:i]])[0])[text[i]]) for i in places)


def beam_search(step: Step, prompt: Tokens, max_new_tokens: int, eos: int, width: int) -> Beams:
    """Search for the likeliest outputs, keeping `width` of them alive at a time.

    `step` is the model. A prefix is a tuple of token ids, such as `prompt`. step(prefixes) takes a
    list of B whole prefixes and returns logits (B, V), which are not normalised:
    log p = logits - log(sum(exp(logits))). A beam's total is the sum of log p over its new tokens.

    Start with one live beam, which has no tokens and a total of 0. While any beam is live:

    1. Extend every live beam by every token. Drop the candidates whose total is -inf, and rank all
       the others together, highest total first.
    2. A candidate has ended if its last token is `eos`, or it has `max_new_tokens` (1 or more).
       Those that have ended and rank in the first `width` join the finished list.
    3. The best `width` candidates that have not ended, whatever their rank, are the live beams.

    Return the best `width` finished beams (or all, if there are fewer), best first, as a list of
    (tokens, total). The tokens leave out the prompt, and include a final `eos`. No totals tie.

    >>> table = np.log([[0.1, 0.5, 0.4], [0.4, 0.3, 0.3], [0.9, 0.05, 0.05]])
    >>> step = lambda prefixes: table[[prefix[-1] for prefix in prefixes]]
    >>> for tokens, total in beam_search(step, (0,), 2, 0, 2):
    ...     print(*tokens, f"with probability {np.exp(total):.2f}")
    2 0 with probability 0.36
    1 0 with probability 0.20
    """
    return length_penalty(step, prompt, max_new_tokens, eos, width, 0)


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
    live: Beams = [((), 0.0)]
    finished: Beams = []
    for length in range(1, max_new_tokens + 1):
        logprobs = log_softmax(step([prompt + tokens for tokens, _ in live]))
        totals = logprobs + np.array([[total] for _, total in live])
        order = np.argsort(-totals, axis=None)
        rows, columns = np.unravel_index(order, totals.shape)
        parents, live = live, []
        for rank, (row, token) in enumerate(zip(rows, columns)):
            tokens, total = (*parents[row][0], int(token)), float(totals[row, token])
            if total == -np.inf or len(live) == width:
                break
            if token != eos and length < max_new_tokens:
                live.append((tokens, total))
            elif rank < width:
                finished.append((tokens, total / length**alpha))
        finished = sorted(finished, key=lambda beam: -beam[1])[:width]
        hope = live[0][1] / max_new_tokens**alpha if live else -np.inf
        if not live or (len(finished) == width and hope <= finished[-1][1]):
            break
    return finished


def speculative_accept(guesses: Tokens, q: Array, p: Array, eos: int, rng: Generator) -> Tokens:
    """Check a small model's k guesses. The output is then distributed as a large model's own.

    guesses[i] was drawn from the small model's probabilities q[i]. The large model's probabilities
    at the same place are p[i]. q is (k, V), and p is (k + 1, V): its last row follows all k
    guesses. Go through the guesses in order:

    - Keep guess x with probability min(1, p[i, x] / q[i, x]).
    - If you do not keep it, draw its replacement in proportion to max(p[i] - q[i], 0), and stop.
    - If you keep it and it is `eos`, stop.

    If you get past all k, draw one more token from p[k]. Return the tokens: 1 to k + 1 of them.
    Take all randomness from `rng`, a NumPy Generator. The grader calls you thousands of times, and
    judges how often each result comes.

    >>> q = np.array([[0.0, 0.5, 0.5]])
    >>> p = np.array([[0.0, 0.25, 0.75], [1.0, 0.0, 0.0]])
    >>> rng = np.random.default_rng(0)
    >>> sorted({tuple(map(int, speculative_accept((1,), q, p, 0, rng))) for _ in range(100)})
    [(1, 0), (2,)]
    """
    for i, guess in enumerate(guesses):
        if rng.random() >= p[i, guess] / q[i, guess]:
            uncovered = np.maximum(p[i] - q[i], 0)
            return (*guesses[:i], inverse_cdf(uncovered / uncovered.sum(), rng.random()))
        if guess == eos:
            return guesses[: i + 1]
    return (*guesses, inverse_cdf(p[-1], rng.random()))
