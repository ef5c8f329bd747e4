"""Wrong solutions as students write them, sharing no code with the grader's own mistakes.

Each of WRONG is (the exercise, the names that the grader must give, the solution).
"""

import heapq
import math

import numpy as np
from homework import right_arrays as right
from homework.right_arrays import logs, softmax


def masked(logits, tokens, fill=-1e9):
    result = np.array(logits)
    result[tokens] = fill
    return result


def in_place_softmax(x):
    x -= x.max(-1, keepdims=True)
    np.exp(x, out=x)
    return x / x.sum(-1, keepdims=True)


def column_softmax(x):
    e = np.exp(x - np.max(x, axis=0))
    return e / np.sum(e, axis=0)


def tempered(formula):
    return lambda x, t: formula(x, t) if t else right.top_k(x, 1)


def nucleus(size, mass=softmax, guarded=True):
    def top_p(x, p):
        order = x.argsort()[::-1]
        return x if p == 1 and guarded else masked(x, order[size(mass(x)[order].cumsum(), p) :])

    return top_p


def ascending_top_p(x, p):
    order = x.argsort()
    return x if p == 1 else masked(x, order[reaching(softmax(x)[order].cumsum(), p) :])


def greedy_until_any_eos(step, prompt, limit, eos):
    text = list(prompt)
    while eos not in text and len(text) < len(prompt) + limit:
        text.append(step([text])[0].argmax())
    return text[len(prompt) :]


def reaching(sums, p):
    return next((i + 1 for i, total in enumerate(sums) if total >= p), len(sums))


def penalise_each(x, tokens, penalty):
    x = list(x)
    for token in tokens:
        x[token] = x[token] * penalty if x[token] < 0 else x[token] / penalty
    return x


def clamped_cdf(probs, u):
    return min(np.searchsorted(np.cumsum(probs), u, side="right"), len(probs) - 1)


def unfinished_cdf(probs, u):
    for token, total in enumerate(np.cumsum(probs)):
        if u < total:
            return token


def sample_with_one_uniform(step, prompt, limit, eos, rng):
    u = rng.uniform()
    return right.decode(lambda row: clamped_cdf(softmax(row), u), step, prompt, limit, eos)


def shifted_score(step, prompt, tokens):
    rows = logs(step([prompt + tokens[: i + 1] for i in range(len(tokens))]))
    return sum(row[token] for row, token in zip(rows, tokens))


def search(slip):
    def beam_search(step, prompt, limit, eos, width, alpha=0):
        beams, done = [(0, ())] * (width if slip == "copies" else 1), []
        while beams:
            pool = []
            for total, tokens in beams:
                row = logs(step([prompt + tokens])[0])
                pool += [(total + row[t], (*tokens, t)) for t in np.flatnonzero(row > -99)]
            pool.sort(reverse=True)
            beams = [c for c in pool if c[1][-1] != eos and len(c[1]) < limit][:width]
            extra = len(prompt) if slip == "prompt" else 0
            ended = [c for c in pool[:width] if c[1][-1] == eos or len(c[1]) == limit]
            done += [(c[1], c[0] / (extra + len(c[1])) ** alpha) for c in ended]
            done = sorted(done, key=lambda d: -d[1])[:width]
            if len(done) == width and "no stop" not in slip:
                hopes = [
                    c[0] / (len(c[1]) if slip == "now" else extra + limit) ** alpha for c in beams
                ]
                if max(hopes, default=-np.inf) < done[-1][1]:
                    break
        return done

    return beam_search


def square_mask_attention(q, k, v):
    scores = q @ k.T / np.sqrt(q.shape[1])
    scores[np.triu(np.ones_like(scores), 1) > 0] = -1e9
    return softmax(scores) @ v


def neighbour_rope(x, positions, frequencies):
    return (x.view(complex) * np.exp(1j * np.outer(positions, frequencies))).view(float)


def cache(position=lambda new, past: len(past), checks=True):
    def kv_cache(forward, prefix, old):
        kept = []
        for token, (was, entry) in zip(prefix[:-1], old or []):
            if checks and token != was:
                break
            kept.append((token, entry))
        for new, token in enumerate(prefix[len(kept) :]):
            logits, entry = forward(token, position(new, kept), [e for _, e in kept])
            kept.append((token, entry))
        return logits, kept

    return kv_cache


def keyed_by_position(forward, prefix, cache):
    cache, past = cache or {}, []
    for key in enumerate(prefix):
        if key not in cache:
            cache[key] = forward(key[1], key[0], past)
        past = [*past, cache[key][1]]
    return cache[key][0], cache


def only_appending(forward, prefix, cache):
    cache = cache or []
    for position in range(min(len(cache), len(prefix) - 1), len(prefix)):
        logits, entry = forward(prefix[position], position, cache)
        cache.append(entry)
    return logits, cache


def mask_times_infinity(q, k, v):
    mask = np.triu(np.ones((len(q), len(k))), len(k) - len(q) + 1)
    return softmax(q @ k.T / np.sqrt(q.shape[1]) + mask * -np.inf) @ v


def rope_in_a_view(x, positions, frequencies):
    x, angles = x.copy(), np.outer(positions, frequencies)
    a, b = np.split(x, 2, axis=1)
    a[:] = a * np.cos(angles) - b * np.sin(angles)
    b[:] = a * np.sin(angles) + b * np.cos(angles)
    return x


def t5(slip):
    def bucket(distance, n, most):
        if distance < n // 2:
            return distance
        far = math.log(2 * distance / n, 2 * most / n) * n / 2
        return min(n // 2 + (round(far) if slip == "rounds" else int(far)), n - 1)

    def t5_attention(kind, q, k, v, table, most):
        scores, half = q @ k.T / (q.shape[1] ** 0.5 if slip == "scales" else 1), len(table) // 2
        for i, j in np.ndindex(scores.shape):
            ahead = j - i - (0 if slip == "from 0" else len(k) - len(q))
            if ahead > 0 and (kind == "decoder" or slip == "always causal"):
                scores[i, j] = -1e9
            elif kind == "decoder":
                scores[i, j] += table[bucket(-ahead, 2 * half, most)]
            elif kind == "encoder" or slip == "always biased":
                second = ahead < 0 if slip == "backwards" else ahead > 0
                second |= ahead == 0 and slip == "not before"
                scores[i, j] += table[half * second + bucket(abs(ahead), half, most)]
        return softmax(scores) @ v

    return t5_attention


def weigher(slip):
    def particle_weights(step, prompt, limit, eos, allowed, outputs):
        weights = []
        for output in outputs:
            weight = 1.0
            for i, token in enumerate(output):
                probs = softmax(step([prompt + output[:i]])[0]).astype(float)
                kept = probs[allowed(output[:i])]
                kept = kept / kept.sum() if slip == "renormalises" else kept
                factor = probs[token] if slip == "token" else kept.sum()
                weight = factor if slip == "assigns" else weight * factor
            if eos in output or len(output) == limit or slip == "no dead ends":
                weights.append(weight)
            else:
                weights.append(0.0)
        counted = [w for w in weights if w or slip != "survivors"] or [0.0]
        mean = np.mean(np.log(counted)) if slip == "logs" else np.log(np.mean(counted))
        return np.log(weights), mean

    return particle_weights


def a_star(slip):
    def best_first_search(step, prompt, limit, eos, heuristic):
        heap, done = [(0, 0, ())], []
        while heap:
            cost, total, output = heapq.heappop(heap)
            if slip == "asks first":
                step([prompt + output])
            if eos in output or len(output) == limit:
                done.append((output, total))
                if slip == "exhaustive":
                    continue
                break
            row = logs(step([prompt + output])[0])
            for token, new in enumerate((-cost if slip == "keeps" else total) + row):
                if token == eos and slip == "on sight":
                    return (*output, token), new
                rest = heuristic(prompt, (*output, token)) if heuristic and slip != "blind" else 0
                cost = -new + rest if slip == "sign" else -new - rest
                heapq.heappush(heap, (cost, new, (*output, token)))
        return done[0]

    return best_first_search


OFF_BY_ONE = "has a length that is off by one"
UNSORTED = "does not map sorted positions back to token ids"
CROSSING = "drops the token that crosses p"
EMPTY = "can leave the nucleus empty"
MASS = "adds up logits, or mass that is not normalised"
WINDOW = "has a window that is off by one"
WEIGHTS = "returns probabilities, not logits"

# fmt: off
WRONG = [
    ("softmax", ["lets exp overflow"],
     lambda x: (np.exp(x).T / np.exp(x).T.sum(0)).T),
    ("softmax", ["works along the wrong axis"], column_softmax),
    ("softmax", ["works along the wrong axis"], lambda x: softmax(x.ravel()).reshape(x.shape)),
    ("softmax", ["overwrites its input"], in_place_softmax),
    ("temperature", ["returns the logits as they came"], tempered(lambda x, t: x)),
    ("temperature", ["multiplies by the temperature"], tempered(lambda x, t: t * x)),
    ("temperature", ["multiplies by the temperature"], np.multiply),
    ("temperature", ["applies the temperature to probabilities"],
     tempered(lambda x, t: softmax(x) / t)),
    ("temperature", ["overflows near 0"], tempered(np.divide)),
    ("temperature", ["overflows near 0"], lambda x, t: x / t),
    ("top_k", ["keeps k + 1 tokens"], lambda x, k: masked(x, x.argsort()[: -k - 1])),
    ("top_k", [UNSORTED], lambda x, k: masked(x, np.argsort(-x) >= k)),
    ("top_k", [UNSORTED], lambda x, k: masked(np.sort(x)[::-1], slice(k, None))),
    ("top_k", ["returns the logits as they came"], lambda x, k: x),
    ("top_k", ["masks with 0"], lambda x, k: masked(x, np.argsort(-x, stable=True)[k:], 0)),
    ("top_k", ["keeps every token that ties for the last place"],
     lambda x, k: masked(x, x < sorted(x)[-k])),
    ("top_p", [CROSSING], nucleus(lambda sums, p: max(1, sum(sums <= p)))),
    ("top_p", [CROSSING], nucleus(lambda sums, p: sum(sums <= p), guarded=False)),
    ("top_p", [EMPTY], nucleus(lambda sums, p: sum(np.r_[0, sums[:-1]] < p))),
    ("top_p", ["loses tokens at p = 1"], nucleus(reaching, guarded=False)),
    ("top_p", [MASS], nucleus(reaching, mass=np.exp)),
    ("top_p", [MASS], nucleus(reaching, mass=np.array)),
    ("top_p", ["keeps the least likely tokens"], ascending_top_p),
    ("top_p", [WEIGHTS], lambda x, p: x if p == 1 else softmax(right.top_p(x, p))),
    ("top_k", [WEIGHTS], lambda x, k: masked(np.exp(x), x.argsort()[:-k], 0)),
    ("min_p", [WEIGHTS], lambda x, p: softmax(x) * (softmax(x) >= p * softmax(x).max())),
    ("temperature", [WEIGHTS], lambda x, t: softmax(right.temperature(x, t))),
    ("temperature", [WEIGHTS], tempered(lambda x, t: softmax(x / t))),
    ("min_p", ["uses an absolute threshold"], lambda x, p: masked(x, softmax(x) < p)),
    ("min_p", ["applies the threshold to logits"], lambda x, p: masked(x, x < p * max(x))),
    ("repetition_penalty", ["divides negative logits"],
     lambda x, seen, penalty: [v / penalty if i in seen else v for i, v in enumerate(x)]),
    ("repetition_penalty", ["penalises once per occurrence"], penalise_each),
    ("no_repeat_ngram", [WINDOW], lambda x, seen, n: right.no_repeat_ngram(x, seen, n + 1)),
    ("gumbel_max", ["gives the noise the wrong sign"],
     lambda x, rng: np.argmax(x + np.log(rng.exponential(size=x.size)))),
    ("gumbel_max", ["always picks the likeliest token"],
     lambda x, rng: np.argmax(x + rng.gumbel())),
    ("sample", ["runs past EOS"], lambda s, p, n, eos, rng: right.sample(s, p, n, -1, rng)),
    ("greedy", ["runs past EOS"], lambda s, p, n, eos: right.greedy(s, p, n, -1)),
    ("greedy", ["stops at an EOS in the prompt"], greedy_until_any_eos),
    ("greedy", [OFF_BY_ONE], lambda s, p, n, eos: right.greedy(s, p, n + 1, eos)),
    ("greedy", ["counts the prompt"], lambda s, p, n, eos: [*p, *right.greedy(s, p, n, eos)]),
    ("score", ["has scores shifted by one"], shifted_score),
    ("score", ["counts the prompt"], lambda s, p, t: right.score(s, p[:1], p[1:] + t)),
    ("causal_attention", ["does not scale by sqrt(d)"],
     lambda q, k, v: right.causal_attention(q * q.shape[1] ** 0.5, k, v)),
    ("causal_attention", ["misaligns the mask when keys outnumber queries"], square_mask_attention),
    ("grouped_query_attention", ["tiles the key-value heads, rather than repeating each"],
     lambda q, k, v: right.causal_attention(q, *np.tile([k, v], (1, len(q) // len(k), 1, 1)))),
    ("rope", ["pairs neighbours, not halves"], neighbour_rope),
    ("rope", ["restarts the position"], lambda x, _, f: right.rope(x, range(len(x)), f)),
    ("causal_attention", ["multiplies 0 by infinity"], mask_times_infinity),
    ("rope", ["overwrites the first half before the second half has read it"], rope_in_a_view),
    ("rms_norm", ["subtracts the mean"],
     lambda x, w, e: (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + e) * w),
    ("feed_forward", ["uses another activation"],
     lambda x, gate, up, down: (x @ up.T / (1 + np.exp(-x @ gate.T))) @ down.T),
    ("t5_attention", ["divides the scores by sqrt(d)"], t5("scales")),
    ("t5_attention", ["masks the source"], t5("always causal")),
    ("t5_attention", ["adds a position bias in cross-attention"], t5("always biased")),
    ("t5_attention", ["gets the direction from a query to a key wrong"], t5("backwards")),
    ("t5_attention", ["counts a token's own key as after it"], t5("not before")),
    ("t5_attention", ["puts the first query at position 0"], t5("from 0")),
    ("particle_weights", ["weighs by the probability of the token that was drawn"],
     weigher("token")),
    ("particle_weights", ["gives every finished particle a weight of 1"], weigher("renormalises")),
    ("particle_weights", ["leaves factors out of a weight"], weigher("assigns")),
    ("particle_weights", ["lets a particle at a dead end keep its weight"],
     weigher("no dead ends")),
    ("particle_weights", ["leaves the dead ends out of the mean"], weigher("survivors")),
    ("particle_weights", ["takes the mean of the logs"], weigher("logs")),
    ("best_first_search", ["stops at the first finished output that it sees"], a_star("on sight")),
    ("best_first_search", ["ignores the heuristic"], a_star("blind")),
    ("best_first_search", ["gives the heuristic the wrong sign"], a_star("sign")),
    ("best_first_search", ["keeps the estimates in the total"], a_star("keeps")),
]
# For these, the feedback describes the failure itself: (the exercise, its words, the solution).
DESCRIBED = [
    ("inverse_cdf", "it returned None", unfinished_cdf),
    ("inverse_cdf", "of probability 0", lambda p, u: np.argmax(u < p.cumsum())),
    ("inverse_cdf", "of probability 0", clamped_cdf),
    ("inverse_cdf", "which is not a token", lambda p, u: np.searchsorted(p.cumsum(), u, "right")),
    ("sample", "times, observed", sample_with_one_uniform),
    ("beam_search", "You return [2] more than once", search("copies")),
    ("length_penalty", "you should have stopped", search("no stop")),
    ("kv_cache", "token 9 was run at position 0, not 2", cache(lambda new, past: new)),
    ("kv_cache", "token 8 was run at position 2, not 1", cache(lambda new, past: len(past) + new)),
    ("kv_cache", "for (7, 9, 6), the logits came from the tokens (7, 8, 6)", cache(checks=False)),
    ("kv_cache", "is stale: it was computed after (7,)", keyed_by_position),
    ("kv_cache", "for (7, 8), the logits came from the tokens (7, 8, 8)", only_appending),
    ("kv_cache", "3 tokens were run, where 1 would do",
     lambda forward, prefix, _: right.kv_cache(forward, prefix, None)),
    ("t5_attention", "kind = ", t5("rounds")),
    ("particle_weights", "Weights so small that they round to 0", weigher("no logs")),
    ("best_first_search", "whose output is finished", a_star("asks first")),
    ("best_first_search", "whose priority, -", a_star("exhaustive")),
]
# fmt: on
