"""Right solutions in plain Python: loops, lists, -1e9 for -inf, and ties to the highest id."""

import math

NO = -1e9


def softmax(logits):
    if hasattr(logits[0], "__len__"):
        return [softmax(row) for row in logits]
    top = max(logits)
    return scaled([math.exp(x - top) for x in logits])


def scaled(weights):
    total = sum(weights)
    return [w / total for w in weights]


def logs(logits):
    return [math.log(p) if p else -math.inf for p in softmax(logits)]


def ranked(scores):
    return sorted(range(len(scores)), key=lambda i: (scores[i], i), reverse=True)


def only(logits, kept):
    return [x if i in kept else NO for i, x in enumerate(logits)]


def greedy(step, prompt, limit, eos):
    text = list(prompt)
    while len(text) - len(prompt) < limit and text[len(prompt) :][-1:] != [eos]:
        text.append(ranked(step([text])[0])[0])
        print("so far", text)
    return text[len(prompt) :]


def inverse_cdf(probs, u):
    for token in reversed(range(len(probs))):
        if probs[token] > 0:
            last, u = token, u - probs[token]
            if u < 0:
                break
    return last


def gumbel_max(logits, rng):
    return ranked([x - math.log(-math.log(rng.uniform())) for x in logits])[0]


def temperature(logits, t):
    return [float(x) / t for x in logits] if t else only(logits, ranked(logits)[:1])


def top_k(logits, k):
    return only(logits, ranked(logits)[:k])


def take_until(logits, order, p):
    probs, kept, mass = softmax(logits), set(), 0
    for token in order:
        kept.add(token)
        mass += probs[token]
        if mass >= p and p < 1:
            break
    return only(logits, kept)


def top_p(logits, p):
    return take_until(logits, ranked(logits), p)


def min_p(logits, p):
    bar = max(logits) + math.log(p) if p else -math.inf
    return [x if x >= bar else NO for x in logits]


def repetition_penalty(logits, tokens, penalty):
    return [min(x / penalty, x * penalty) if i in tokens else x for i, x in enumerate(logits)]


def no_repeat_ngram(logits, tokens, n):
    seen = set(zip(*(tokens[i:] for i in range(n))))
    return [NO if (*tokens, i)[-n:] in seen else x for i, x in enumerate(logits)]


def sample(step, prompt, limit, eos, rng):
    if limit == 0:
        return []
    token = gumbel_max(step([prompt])[0], rng)
    return [token] + ([] if token == eos else sample(step, [*prompt, token], limit - 1, eos, rng))


def score(step, prompt, tokens):
    total, text = 0, list(prompt)
    for token in tokens:
        total += logs(step([text])[0])[token]
        text.append(token)
    return total


def beam_search(step, prompt, limit, eos, width):
    return length_penalty(step, prompt, limit, eos, width, 0)


def length_penalty(step, prompt, limit, eos, width, alpha):
    beams, done = [(0, [])], []
    while beams:
        pool = []
        for total, tokens in beams:
            for token, logprob in enumerate(logs(step([[*prompt, *tokens]])[0])):
                if logprob > -math.inf:
                    pool.append((total + logprob, [*tokens, token]))
        pool.sort(reverse=True)
        beams = [c for c in pool if c[1][-1] != eos and len(c[1]) < limit][:width]
        done += [(c[0] / len(c[1]) ** alpha, c[1]) for c in pool[:width] if c not in beams]
        done.sort(reverse=True)
        if len(done) >= width and all(t / limit**alpha < done[width - 1][0] for t, _ in beams):
            break
    return [[tokens, value] for value, tokens in done[:width]]


def dot(a, b):
    return sum(x * y for x, y in zip(a, b))


def gru_step(x, h, w, u, w_bias, u_bias):
    size, result = len(h), []
    for j in range(size):
        a = [dot(x, w[:, j + g * size]) + w_bias[j + g * size] for g in range(3)]
        b = [dot(h, u[:, j + g * size]) + u_bias[j + g * size] for g in range(3)]
        r, z = (1 / (1 + math.exp(-a[g] - b[g])) for g in range(2))
        result.append(z * h[j] + (1 - z) * math.tanh(a[2] + r * b[2]))
    return result


def causal_attention(queries, keys, values):
    rows = []
    for place, query in enumerate(queries, len(keys) - len(queries)):
        weights = softmax([dot(query, key) / len(query) ** 0.5 for key in keys[: place + 1]])
        rows.append([dot(weights, column) for column in zip(*values)])
    return rows


def rope(x, positions, frequencies):
    rows = []
    for row, position in zip(x, positions):
        pairs = zip(row, row[len(frequencies) :], frequencies)
        turned = [complex(a, b) * math.e ** (1j * position * f) for a, b, f in pairs]
        rows.append([z.real for z in turned] + [z.imag for z in turned])
    return rows


def grouped_query_attention(queries, keys, values):
    groups = [h * len(keys) // len(queries) for h in range(len(queries))]
    return [causal_attention(q, keys[g], values[g]) for q, g in zip(queries, groups)]


def kv_cache(forward, prefix, cache):
    cache = cache or {}
    past = []
    for end in range(1, len(prefix) + 1):
        if prefix[:end] not in cache:
            cache[prefix[:end]] = forward(prefix[end - 1], end - 1, past)
        logits, entry = cache[prefix[:end]]
        past.append(entry)
    return logits, cache


def speculative_accept(guesses, q, p, eos, rng):
    out = []
    for guess, small, large in zip(guesses, q, p):
        if rng.uniform() * small[guess] < large[guess]:
            out.append(guess)
            if guess == eos:
                return out
        else:
            left = scaled([max(a - b, 0) for a, b in zip(large, small)])
            return [*out, inverse_cdf(left, rng.uniform())]
    return [*out, inverse_cdf(p[len(out)], rng.uniform())]


def debug_typical(logits, p):
    entropy = -dot(softmax(logits), logs(logits))
    return take_until(logits, ranked([-abs(x + entropy) for x in logs(logits)]), p)


def test_top_p(candidate):
    import numpy as np

    for row, p, count in [
        ([3, 1, 4, 2], 0.8, 2),
        ([3, 1, 4, 2], 0, 1),
        ([0, -60], 1, 2),
        ([2, 1, 1], 0.7, 2),
    ]:
        given = np.array(row, dtype=float)
        result = candidate(given, p)
        assert given.tolist() == row
        assert all(y in (x, -math.inf) for x, y in zip(row, result))
        assert sorted(y for y in result if y > -math.inf) == sorted(row)[-count:]


def classroom_beam(step, prompt, eos, width, longest):
    columns, texts = [[[0, None, []]]], [[]]
    for _ in range(longest):
        pool = []
        for row, text in enumerate(texts):
            total = columns[-1][row][0]
            if eos[0] in text:
                pool.append([total, row, []])
                continue
            for token, logprob in enumerate(logs(step([[*prompt, *text]])[0])):
                pool += [[total + logprob, row, [token]]] if logprob > -math.inf else []
        columns.append(sorted(pool)[::-1][:width])
        texts = [texts[row] + added for _, row, added in columns[-1]]
        if all(eos[0] in text for text in texts):
            break
    return columns


def encoder_decoder(weights, source, bom, eom, limit):
    def read(name, token, h):
        arrays = [
            weights[f"{name}.{s}.{k}"] for k in ("weight", "bias") for s in ("input", "hidden")
        ]
        return gru_step(weights["embedding"][token], h, *arrays)

    h, reply = [0.0] * len(weights["embedding"][0]), []
    for token in source:
        h = read("encoder", token, h)
    while len(reply) < limit and eom not in reply:
        h = read("decoder", reply[-1] if reply else bom, h)
        logits = [dot(row, h) + b for row, b in zip(weights["embedding"], weights["output_bias"])]
        reply.append(ranked(logits)[0])
    return reply


def rms_norm(x, weight, epsilon):
    sizes = [math.sqrt(dot(row, row) / len(row) + epsilon) for row in x]
    return [[a / size * w for a, w in zip(row, weight)] for row, size in zip(x, sizes)]


def times(x, matrix):
    return [[dot(row, column) for column in matrix] for row in x]


def feed_forward(x, gate_proj, up_proj, down_proj):
    pairs = map(zip, times(x, gate_proj), times(x, up_proj))
    return times([[g / (1 + math.exp(-g)) * u for g, u in row] for row in pairs], down_proj)


def transformer(weights, config, tokens):
    w = {name.removeprefix("model.")[:-7]: array.tolist() for name, array in weights.items()}
    d, epsilon = config["hidden_size"] // config["num_attention_heads"], config["rms_norm_eps"]
    frequencies = [1 / config["rope_theta"] ** (2 * j / d) for j in range(d // 2)]

    def heads(x):
        return [[row[i : i + d] for row in x] for i in range(0, len(x[0]), d)]

    def plus(x, y):
        return [[a + b for a, b in zip(*rows)] for rows in zip(x, y)]

    x = [w["embed_tokens"][token] for token in tokens]
    for at in (f"layers.{i}." for i in range(config["num_hidden_layers"])):
        h = rms_norm(x, w[at + "input_layernorm"], epsilon)
        q, k, v = (heads(times(h, w[f"{at}self_attn.{c}_proj"])) for c in "qkv")
        q, k = ([rope(head, range(len(x)), frequencies) for head in each] for each in (q, k))
        mixed = [
            [a for head in row for a in head] for row in zip(*grouped_query_attention(q, k, v))
        ]
        x = plus(x, times(mixed, w[at + "self_attn.o_proj"]))
        h = rms_norm(x, w[at + "post_attention_layernorm"], epsilon)
        x = plus(x, feed_forward(h, *(w[f"{at}mlp.{c}_proj"] for c in ("gate", "up", "down"))))
    return times(rms_norm(x, w["norm"], epsilon), w["embed_tokens"])


def t5_attention(kind, queries, keys, values, table, max_distance):
    def bucket(distance, n):
        half = n // 2
        if distance < half:
            return distance
        along = math.log(distance / half) / math.log(max_distance / half)
        return min(half + math.floor(along * half), n - 1)

    def bias(i, j):
        if kind == "cross":
            return 0
        if kind == "decoder":
            return NO if j > i else table[bucket(i - j, len(table))]
        return table[(j > i) * len(table) // 2 + bucket(abs(i - j), len(table) // 2)]

    result = []
    for i, query in enumerate(queries, len(keys) - len(queries)):
        weights = softmax([float(dot(query, key)) + bias(i, j) for j, key in enumerate(keys)])
        result.append([dot(weights, column) for column in zip(*values)])
    return result


def particle_weights(step, prompt, limit, eos, allowed, outputs):
    """It finds a dead end by trying to take one more step."""
    weights = []
    for output in outputs:
        weights.append(0)
        for i in range(limit):
            if eos in output[:i] or i > len(output):
                break
            probs = softmax(step([[*prompt, *output[:i]]])[0])
            left = sum(probs[token] for token in allowed(output[:i]))
            weights[-1] += math.log(left) if left else -math.inf
    top = max(weights)
    if top == -math.inf:
        return weights, top
    return weights, top + math.log(sum(math.exp(w - top) for w in weights) / len(weights))


def best_first_search(step, prompt, limit, eos, heuristic):
    """A sorted list for a heap. Ties go to what is unfinished, which is the most work."""
    waiting = [(0, True, [], 0)]
    while True:
        _, going, output, total = waiting.pop()
        if not going:
            return [output, total]
        for token, logprob in enumerate(logs(step([[*prompt, *output]])[0])):
            if logprob > -math.inf:
                child, new = [*output, token], total + logprob
                priority = new + heuristic(prompt, child) if heuristic else new
                waiting.append((priority, token != eos and len(child) < limit, child, new))
        waiting.sort()
