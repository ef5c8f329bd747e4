"""Right solutions, model-written from the stubs alone, without sight of the grader."""

import numpy as np


def softmax(logits):
    e = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def greedy(step, prompt, max_new_tokens, eos):
    out = []
    while len(out) < max_new_tokens and eos not in out:
        out.append(step([(*prompt, *out)])[0].argmax())
    return out


def inverse_cdf(probs, u):
    c = 0
    for i, p in enumerate(probs):
        c += p
        if c > u:
            return i
    return np.nonzero(probs)[0][-1]


def gumbel_max(logits, rng):
    return np.argmax(logits + rng.gumbel(size=len(logits)))


def temperature(logits, t):
    if t == 0:
        o = np.full(len(logits), -np.inf)
        o[logits.argmax()] = 0
        return o
    return (logits - logits.max()) / t


def top_k(logits, k):
    o = np.full_like(logits, -np.inf)
    i = np.argpartition(logits, -k)[-k:]
    o[i] = logits[i]
    return o


def top_p(logits, p):
    if p >= 1:
        return logits
    e = np.exp(logits - logits.max())
    e /= e.sum()
    o = np.full_like(logits, -np.inf)
    c = 0
    for i in np.argsort(-logits):
        o[i] = logits[i]
        c += e[i]
        if c >= p:
            break
    return o


def min_p(logits, p):
    e = np.exp(logits) / np.exp(logits).sum()
    return np.where(e >= p * e.max(), logits, -np.inf)


def repetition_penalty(logits, tokens, penalty):
    o = logits.copy()
    for t in set(tokens):
        o[t] = o[t] / penalty if o[t] > 0 else o[t] * penalty
    return o


def no_repeat_ngram(logits, tokens, n):
    o = logits.copy()
    g = {tokens[i : i + n] for i in range(len(tokens) - n + 1)}
    tail = tokens[len(tokens) - n + 1 :]
    for x in range(len(o)):
        if (*tail, x) in g:
            o[x] = -np.inf
    return o


def sample(step, prompt, max_new_tokens, eos, rng):
    out = []
    for _ in range(max_new_tokens):
        row = step([prompt + tuple(out)])[0]
        e = np.exp(row)
        out.append(rng.choice(len(e), p=e / e.sum()))
        if out[-1] == eos:
            break
    return out


def score(step, prompt, tokens):
    L = step([prompt + tokens[:i] for i in range(len(tokens))])
    lp = L - np.log(np.exp(L).sum(1, keepdims=True))
    return sum((lp[i, t] for i, t in enumerate(tokens)))


def beam_search(step, prompt, max_new_tokens, eos, width):
    live = [((), 0.0)]
    done = []
    while live:
        L = np.asarray(step([tuple(prompt) + t for t, _ in live]), float)
        lp = L - np.logaddexp.reduce(L, axis=1, keepdims=True)
        c = [
            ((*t, v), s + lp[b, v])
            for b, (t, s) in enumerate(live)
            for v in range(L.shape[1])
            if lp[b, v] > -np.inf
        ]
        c.sort(key=lambda x: -x[1])
        live = []
        for r, (t, s) in enumerate(c):
            if t[-1] == eos or len(t) == max_new_tokens:
                if r < width:
                    done.append((t, s))
            elif len(live) < width:
                live.append((t, s))
        done = sorted(done, key=lambda x: -x[1])[:width]
    return done


def length_penalty(step, prompt, max_new_tokens, eos, width, alpha):
    live = [((), 0.0)]
    done = []
    while live:
        L = np.asarray(step([tuple(prompt) + t for t, _ in live]), float)
        lp = L - np.logaddexp.reduce(L, axis=1, keepdims=True)
        c = [
            ((*t, v), s + lp[b, v])
            for b, (t, s) in enumerate(live)
            for v in range(L.shape[1])
            if lp[b, v] > -np.inf
        ]
        c.sort(key=lambda x: -x[1])
        live = []
        for r, (t, s) in enumerate(c):
            if t[-1] == eos or len(t) == max_new_tokens:
                if r < width:
                    done.append((t, s / len(t) ** alpha))
            elif len(live) < width:
                live.append((t, s))
        done = sorted(done, key=lambda x: -x[1])[:width]
        if live and len(done) == width and (live[0][1] / max_new_tokens**alpha < done[-1][1]):
            break
    return done


def gru_step(x, h, w, u, w_bias, u_bias):
    a1, a2, a3 = np.split(x @ w + w_bias, 3)
    b1, b2, b3 = np.split(h @ u + u_bias, 3)

    def s(z):
        return 1 / (1 + np.exp(-z))

    k = s(a2 + b2)
    return k * h + (1 - k) * np.tanh(a3 + s(a1 + b1) * b3)


def causal_attention(queries, keys, values):
    N, d = queries.shape
    S = len(keys)
    s = queries @ keys.T / np.sqrt(d) + np.triu(np.full((N, S), -np.inf), S - N + 1)
    e = np.exp(s)
    return e / e.sum(1, keepdims=True) @ values


def rope(x, positions, frequencies):
    a, b = np.split(x, 2, axis=1)
    t = np.outer(positions, frequencies)
    return np.hstack([a * np.cos(t) - b * np.sin(t), a * np.sin(t) + b * np.cos(t)])


def grouped_query_attention(queries, keys, values):
    H, N, d = queries.shape
    G, S, _ = keys.shape
    k = np.repeat(keys, H // G, 0)
    v = np.repeat(values, H // G, 0)
    s = queries @ k.transpose(0, 2, 1) / np.sqrt(d) + np.triu(np.full((N, S), -np.inf), S - N + 1)
    e = np.exp(s - s.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True) @ v


def kv_cache(forward, prefix, cache):
    cache = cache or {}
    for i in range(len(prefix)):
        if prefix[: i + 1] not in cache:
            cache[prefix[: i + 1]] = forward(
                prefix[i], i, [cache[prefix[: j + 1]][1] for j in range(i)]
            )
    return (cache[prefix][0], cache)


def speculative_accept(guesses, q, p, eos, rng):
    out = []
    for i, x in enumerate(guesses):
        if rng.uniform() < p[i, x] / q[i, x]:
            out.append(x)
            if x == eos:
                return out
        else:
            r = np.clip(p[i] - q[i], 0, None)
            return [*out, rng.choice(len(r), p=r / r.sum())]
    return [*out, rng.choice(p.shape[1], p=p[-1])]


def debug_typical(logits, p):
    probs = np.exp(logits - logits.max())
    probs /= probs.sum()
    surprise = -np.log(probs)
    entropy = (probs * surprise).sum()
    order = np.argsort(np.abs(surprise - entropy))
    before = probs[order].cumsum() - probs[order]
    keep = before < p
    keep = keep[np.argsort(order)]
    return np.where(keep, logits, -np.inf)


def test_top_p(top_p):

    def ck(row, p, keep):
        row = np.array(row, float)
        c = row.copy()
        r = top_p(row, p)
        assert np.array_equal(row, c)
        w = np.full(len(row), -np.inf)
        w[keep] = row[keep]
        assert np.array_equal(r, w)

    row = np.log([0.15, 0.5, 0.05, 0.3]) + 3
    ck(row, 0, [1])
    ck(row, 0.4, [1])
    ck(row, 0.7, [1, 3])
    ck(row, 0.9, [0, 1, 3])
    ck(row, 0.99, [0, 1, 2, 3])
    ck([0, -100], 1, [0, 1])
    assert np.isfinite(top_p(np.zeros(4), 0.4)).sum() == 2
