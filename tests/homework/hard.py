"""The hard exercises as a student might write them. Tests make mistakes by editing this text."""

TRANSFORMER = """\
import numpy as np

def rms_norm(x, weight, eps):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * weight

def rope(x, positions, freqs):
    a, b = np.split(x, 2, axis=-1)
    angles = np.outer(positions, freqs)
    cos, sin = np.cos(angles), np.sin(angles)
    return np.concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1)

def attend(q, k, v):
    k = np.repeat(k, len(q) // len(k), axis=0)
    v = np.repeat(v, len(q) // len(v), axis=0)
    scores = q @ k.transpose(0, 2, 1) / np.sqrt(q.shape[-1])
    scores = scores + np.triu(np.full(scores.shape[1:], -np.inf), 1)
    e = np.exp(scores - scores.max(-1, keepdims=True))
    probs = e / e.sum(-1, keepdims=True)
    return probs @ v

def feed_forward(x, gate_proj, up_proj, down_proj):
    gate = x @ gate_proj.T
    return (gate / (1 + np.exp(-gate)) * (x @ up_proj.T)) @ down_proj.T

def transformer(weights, config, tokens):
    H, G, n = config["num_attention_heads"], config["num_key_value_heads"], len(tokens)
    d, eps = config["hidden_size"] // H, config["rms_norm_eps"]
    freqs = 1 / config["rope_theta"] ** (2 * np.arange(d // 2) / d)
    E = weights["model.embed_tokens.weight"]
    x = E[list(tokens)]
    for i in range(config["num_hidden_layers"]):
        w = lambda name: weights[f"model.layers.{i}.{name}.weight"]
        h = rms_norm(x, w("input_layernorm"), eps)
        q = (h @ w("self_attn.q_proj").T).reshape(n, H, d).transpose(1, 0, 2)
        k = (h @ w("self_attn.k_proj").T).reshape(n, G, d).transpose(1, 0, 2)
        v = (h @ w("self_attn.v_proj").T).reshape(n, G, d).transpose(1, 0, 2)
        q = rope(q, np.arange(n), freqs)
        k = rope(k, np.arange(n), freqs)
        out = attend(q, k, v).transpose(1, 0, 2).reshape(n, H * d)
        x = x + out @ w("self_attn.o_proj").T
        h2 = rms_norm(x, w("post_attention_layernorm"), eps)
        x = x + feed_forward(h2, w("mlp.gate_proj"), w("mlp.up_proj"), w("mlp.down_proj"))
    return rms_norm(x, weights["model.norm.weight"], eps) @ E.T
"""

ENCODER_DECODER = """\
import numpy as np

def sigmoid(z):
    return 1 / (1 + np.exp(-z))

def gru_step(x, h, w, u, w_bias, u_bias):
    a1, a2, a3 = np.split(x @ w + w_bias, 3)
    b1, b2, b3 = np.split(h @ u + u_bias, 3)
    reset, keep = sigmoid(a1 + b1), sigmoid(a2 + b2)
    candidate = np.tanh(a3 + reset * b3)
    return keep * h + (1 - keep) * candidate

def encoder_decoder(weights, source, bom, eom, max_new_tokens):
    E = weights["embedding"]
    kinds = ".input.weight", ".hidden.weight", ".input.bias", ".hidden.bias"
    encoder = [weights["encoder" + kind] for kind in kinds]
    decoder = [weights["decoder" + kind] for kind in kinds]
    h = np.zeros(E.shape[1])
    for token in source:
        h = gru_step(E[token], h, *encoder)
    token, reply = bom, []
    for _ in range(max_new_tokens):
        h = gru_step(E[token], h, *decoder)
        token = np.argmax(h @ E.T + weights["output_bias"])
        reply.append(token)
        if token == eom:
            break
    return reply
"""

BEAM_SEARCH = """\
import numpy as np

def beam_search(step, prompt, max_new_tokens, eos, width):
    live, finished = [((), 0.0)], []
    while live:
        logits = step([prompt + tokens for tokens, _ in live])
        logp = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        pool = []
        for (tokens, total), row in zip(live, logp):
            pool += [(tokens + (t,), total + row[t]) for t in range(len(row)) if row[t] > -np.inf]
        pool.sort(key=lambda c: -c[1])
        live = []
        for rank, (tokens, total) in enumerate(pool):
            if tokens[-1] == eos or len(tokens) == max_new_tokens:
                if rank < width:
                    finished.append((tokens, total))
            elif len(live) < width:
                live.append((tokens, total))
    return sorted(finished, key=lambda c: -c[1])[:width]
"""

SPECULATIVE_ACCEPT = """\
import numpy as np

def speculative_accept(guesses, q, p, eos, rng):
    out = []
    for i, x in enumerate(guesses):
        u = rng.random()
        if u < p[i, x] / q[i, x]:
            out.append(x)
            if x == eos:
                return out
        else:
            left = np.maximum(p[i] - q[i], 0)
            return out + [rng.choice(len(left), p=left / left.sum())]
    return out + [rng.choice(p.shape[1], p=p[-1])]
"""
