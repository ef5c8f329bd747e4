"""The gated recurrent unit, or GRU: a vector h that sums up a sequence, one input at a time.

A plain RNN rewrites all of its state at each step, so early inputs soon fade from it.
A GRU proposes a new state, the candidate, and a gate chooses for each number how much of the old
one to keep. While that gate is near 1, a memory passes through unchanged. A second gate, `reset`,
chooses how much of the old state the candidate may look at.

Cho et al. 2014, "Learning Phrase Representations using RNN Encoder-Decoder for Statistical Machine
Translation". As in PyTorch, the reset gate acts after the product with h. Papers call `keep` the
update gate.
"""

import numpy as np

from minidecode.step import Array


def gru_step(x: Array, h: Array, w: Array, u: Array, w_bias: Array, u_bias: Array) -> Array:
    """The next hidden state (B, W), from an input x (B, D) and the last hidden state h (B, W).

    w (D, 3W) and u (W, 3W) each hold three matrices side by side: one for each gate, and one for
    the candidate. With all weights zero, the gates are 1/2 and the candidate is 0:

    >>> zeros = np.zeros((1, 3))
    >>> gru_step(np.array([[1.0]]), np.array([[0.8]]), zeros, zeros, zeros[0], zeros[0])
    array([[0.4]])
    """
    x_reset, x_keep, x_candidate = thirds(x @ w + w_bias)
    h_reset, h_keep, h_candidate = thirds(h @ u + u_bias)
    reset = sigmoid(x_reset + h_reset)
    keep = sigmoid(x_keep + h_keep)
    candidate = np.tanh(x_candidate + reset * h_candidate)
    return keep * h + (1 - keep) * candidate


def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x)), written with tanh, which cannot overflow."""
    return 0.5 * np.tanh(0.5 * x) + 0.5


def thirds(x: Array) -> tuple[Array, Array, Array]:
    size = x.shape[-1] // 3
    return x[..., :size], x[..., size : 2 * size], x[..., 2 * size :]
