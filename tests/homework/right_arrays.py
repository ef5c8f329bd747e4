"""Right solutions that are vectorised, in float32, and return log-probabilities or shift logits."""

import heapq

import numpy as np


def logs(x):
    x = np.asarray(x, dtype=np.float32)
    x = x - np.amax(x, -1)[..., None]
    return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)


def softmax(logits):
    return np.exp(logs(logits))


def decode(pick, step, prompt, limit, eos):
    text = np.array(prompt)
    for _ in range(limit):
        text = np.append(text, pick(step([tuple(text)])[0]))
        if text[-1] == eos:
            break
    return text[len(prompt) :]


def greedy(step, prompt, limit, eos):
    return decode(np.argmax, step, prompt, limit, eos)


def inverse_cdf(probs, u):
    order = np.argsort(-probs)[: np.count_nonzero(probs)]
    edges = np.cumsum(probs[order], dtype=np.float32)
    return order[min(np.searchsorted(edges, u), len(order) - 1)]


def gumbel_max(logits, rng):
    return np.argmin(rng.exponential(size=logits.shape) / np.exp(logits - logits.max()))


def temperature(logits, t):
    return logs((logits - logits.max()) / t) if t > 0 else top_k(logits, 1)


def without(logits, tokens):
    result = logits.astype(np.float32) + 100
    result[tokens] = np.finfo(np.float32).min
    return result


def top_k(logits, k):
    return without(logits, np.argpartition(-logits, k - 1)[k:])


def nucleus(logits, order, p):
    size = np.searchsorted(softmax(logits)[order].cumsum(), p) + 1
    return logs(without(logits, order[size:]))


def top_p(logits, p):
    return logits if p >= 1 else nucleus(logits, logits.argsort()[::-1], p)


def min_p(logits, p):
    return without(logits, softmax(logits) / softmax(logits).max() < p)


def repetition_penalty(logits, tokens, penalty):
    seen = np.isin(np.arange(logits.size), tokens)
    return logs(logits * penalty ** -(np.sign(logits) * seen))


def no_repeat_ngram(logits, tokens, n):
    if len(tokens) < n:
        return logits
    windows = np.lib.stride_tricks.sliding_window_view(tokens, n)
    return without(logits, windows[(windows[:, :-1] == windows[-1, 1:]).all(1), -1])


def sample(step, prompt, limit, eos, rng):
    return decode(lambda row: rng.choice(row.size, p=softmax(row)), step, prompt, limit, eos)


def score(step, prompt, tokens):
    rows = logs(step([prompt + tokens[:i] for i in range(len(tokens))]))
    return rows[np.arange(len(tokens)), list(tokens)].sum()


def beam_search(step, prompt, limit, eos, width):
    return length_penalty(step, prompt, limit, eos, width, 0.0)


def length_penalty(step, prompt, limit, eos, width, alpha):
    texts, totals, done = np.array([prompt]), np.zeros(1, np.float32), []
    for length in range(1, limit + 1):
        grid = totals[:, None] + logs(step(texts))
        best = grid.ravel().argsort()[::-1][: min(2 * width, np.isfinite(grid).sum())]
        parents, tokens = np.divmod(best, grid.shape[1])
        texts, totals = np.column_stack([texts[parents], tokens]), grid.ravel()[best]
        ended = (tokens == eos) | (length == limit)
        for i in np.flatnonzero(ended[:width]):
            done.append((texts[i, len(prompt) :], totals[i] / length**alpha))
        done = sorted(done, key=lambda beam: beam[1], reverse=True)[:width]
        texts, totals = texts[~ended][:width], totals[~ended][:width]
        if not totals.size or (len(done) == width and totals[0] / limit**alpha < done[-1][1]):
            return done


def gru_step(x, h, w, u, w_bias, u_bias):
    a, b = (np.float32(v).reshape(3, -1) for v in (w.T @ x + w_bias, u.T @ h + u_bias))
    reset, keep = (1 + np.tanh((a + b)[:2] / 2)) / 2
    new = np.tanh(a[2] + reset * b[2])
    return new + keep * (h - new)


def causal_attention(queries, keys, values):
    scores = np.einsum("...nd,...sd->...ns", queries, keys) * keys.shape[-1] ** -0.5
    n, s = scores.shape[-2:]
    return softmax(scores + np.triu(np.full((n, s), -1e9), s - n + 1)) @ values


def rope(x, positions, frequencies):
    angles = np.tile(np.outer(positions, frequencies), 2).astype(np.float32)
    signs = np.repeat([-1, 1], len(frequencies))
    return x * np.cos(angles) + signs * np.roll(x, len(frequencies), 1) * np.sin(angles)


def grouped_query_attention(queries, keys, values):
    times = len(queries) // len(keys)
    return causal_attention(queries, keys.repeat(times, 0), values.repeat(times, 0))


def kv_cache(forward, prefix, cache):
    tokens, entries = cache = ([], []) if cache is None else cache
    while tokens != list(prefix[:-1][: len(tokens)]):
        del tokens[-1], entries[-1]
    for token in prefix[len(tokens) :]:
        logits, entry = forward(token, len(tokens), tuple(entries))
        tokens.append(token)
        entries.append(entry)
    return logits, cache


def speculative_accept(guesses, q, p, eos, rng):
    rows, guesses = np.arange(len(guesses)), np.array(guesses)
    kept = int(np.cumprod(rng.random(len(rows)) < p[rows, guesses] / q[rows, guesses]).sum())
    left = np.clip(p[kept] - (q[kept] if kept < len(q) else 0), 0, None)
    tokens = [*guesses[:kept], rng.multinomial(1, left / left.sum()).argmax()]
    return tokens[: tokens.index(eos) + 1] if eos in tokens else tokens


def debug_typical(logits, p):
    return nucleus(logits, np.argsort(abs(logs(logits) - softmax(logits) @ logs(logits))), p)


def test_top_p(candidate):
    rng = np.random.default_rng(0)
    for _ in range(100):
        logits, p = rng.integers(-3, 4, size=6).astype(float), rng.choice([0, rng.random()])
        logits.flags.writeable = False
        result, probs = candidate(logits, p), softmax(logits)
        kept = np.isfinite(result)
        np.testing.assert_array_equal(result, np.where(kept, logits, -np.inf))
        assert logits[kept].min() >= logits[~kept].max(initial=-np.inf)
        assert probs[kept].sum() > p - 1e-5
        assert kept.sum() == 1 or probs[kept].sum() - probs[kept].min() < p + 1e-5
    assert np.isfinite(candidate(np.array([-99.0, 5.0]), 1.0)).all()


def classroom_beam(step, prompt, eos, width, longest):
    columns, texts, totals = [[(0.0, None, ())]], [prompt], np.zeros(1, np.float32)
    ended = np.array([False])
    while len(columns) <= longest and not ended.all():
        rows = logs(step(texts))
        staying = np.where(ended, 0, -np.inf)[:, None]
        grid = totals[:, None] + np.hstack([np.where(ended[:, None], -np.inf, rows), staying])
        best = grid.ravel().argsort()[::-1][: min(width, np.isfinite(grid).sum())]
        parents, tokens = np.divmod(best, grid.shape[1])
        added = [() if ended[row] else (token,) for row, token in zip(parents, tokens)]
        totals, ended = grid.ravel()[best], ended[parents] | (tokens == eos[0])
        texts = [texts[row] + new for row, new in zip(parents, added)]
        columns.append(list(zip(totals, parents, added)))
    return columns


def encoder_decoder(weights, source, bom, eom, limit):
    table, parts = (
        weights["embedding"],
        ["input.weight", "hidden.weight", "input.bias", "hidden.bias"],
    )
    h, reply = np.zeros(table.shape[1], np.float32), [bom]
    for x in table[list(source)]:
        h = gru_step(x, h, *(weights[f"encoder.{part}"] for part in parts))
    while len(reply) <= limit and eom not in reply[1:]:
        h = gru_step(table[reply[-1]], h, *(weights[f"decoder.{part}"] for part in parts))
        reply.append(np.argmax(table @ h + weights["output_bias"]))
    return reply[1:]


def rms_norm(x, weight, epsilon):
    return weight * x * (np.einsum("nd,nd->n", x, x)[:, None] / len(weight) + epsilon) ** -0.5


def feed_forward(x, gate_proj, up_proj, down_proj):
    gate = gate_proj @ x.T
    return (down_proj @ (gate * (1 + np.tanh(gate / 2)) / 2 * (up_proj @ x.T))).T


def transformer(weights, config, tokens):
    table, epsilon = weights["model.embed_tokens.weight"], config["rms_norm_eps"]
    n, d = len(tokens), config["hidden_size"] // config["num_attention_heads"]
    frequencies = config["rope_theta"] ** -(np.arange(0, d, 2) / d)
    x = table[list(tokens)]
    for layer in range(config["num_hidden_layers"]):
        at = f"model.layers.{layer}."
        w = {name.split(".")[-2]: array for name, array in weights.items() if name.startswith(at)}
        h = rms_norm(x, w["input_layernorm"], epsilon)
        q, k, v = ((h @ w[f"{c}_proj"].T).reshape(n, -1, d).swapaxes(0, 1) for c in "qkv")
        q, k = (np.float32([rope(one, range(n), frequencies) for one in each]) for each in (q, k))
        x = x + np.hstack(grouped_query_attention(q, k, v)) @ w["o_proj"].T
        h = rms_norm(x, w["post_attention_layernorm"], epsilon)
        x = x + feed_forward(h, w["gate_proj"], w["up_proj"], w["down_proj"])
    return rms_norm(x, weights["model.norm.weight"], epsilon) @ table.T


def t5_attention(kind, queries, keys, values, table, max_distance):
    scores = np.float32(queries) @ np.float32(keys).T
    if kind != "cross":
        ahead = np.arange(len(keys)) - np.arange(len(keys))[-len(queries) :, None]
        n = len(table) // (2 if kind == "encoder" else 1)
        # The smallest distance in each bucket, which needs no logarithm of a distance.
        starts = np.r_[: n // 2, np.geomspace(n // 2, max_distance, n // 2 + 1)[:-1] - 1e-6]
        buckets = np.searchsorted(starts, abs(ahead), "right") - 1
        later = table[n + buckets] if kind == "encoder" else -np.inf
        scores += np.where(ahead > 0, later, table[buckets])
    return softmax(scores) @ values


def particle_weights(step, prompt, limit, eos, allowed, outputs):
    weights = np.full(len(outputs), -np.inf, np.float32)
    for n, output in enumerate(outputs):
        if len(output) == limit or eos in output:
            before = [output[:i] for i in range(len(output))]
            rows = logs(step([prompt + each for each in before]))
            weights[n] = sum(np.logaddexp.reduce(r[allowed(b)]) for r, b in zip(rows, before))
    return weights, np.logaddexp.reduce(weights) - np.log(len(weights))


def best_first_search(step, prompt, limit, eos, heuristic):
    """Finished outputs stay out of the heap, as in the library, and win ties."""
    heap, best = [(0, (), np.float32(0))], (None, -np.inf)
    while heap and -heap[0][0] > best[1]:
        _, output, total = heapq.heappop(heap)
        totals = total + logs(step([prompt + output]))[0]
        for token in np.flatnonzero(totals > best[1]):
            child = (*output, token)
            if token != eos and len(child) < limit:
                estimate = 0 if heuristic is None else heuristic(prompt, child)
                heapq.heappush(heap, (-totals[token] - estimate, child, totals[token]))
            elif totals[token] > best[1]:
                best = np.array(child), totals[token]
    return best
