"""From gradients to better weights: Muon for the layers' matrices, and Adam for the rest.

    weight -= learning rate * direction

Both base the direction on a running mean of the gradient, which smooths out the batches' noise.
Some weights get far larger gradients than others, so that no one learning rate would suit them all.
Adam (Kingma and Ba 2015) evens them out by dividing each entry by its own root mean square. Muon
(Jordan et al. 2024) evens out a matrix's singular values instead.
"""

import numpy as np

from minidecode.step import Array

MOMENTUM, SQUARE_MOMENTUM = 0.9, 0.99
MUON_SCALE = 0.15  # the root mean square of a Muon step: near Adam's, so one rate suits both


def orthogonalise(matrix: Array) -> Array:
    """Push every singular value towards 1, by Jordan's Newton-Schulz polynomial."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    x = matrix / (float(np.linalg.norm(matrix)) + 1e-12)
    identity = np.eye(len(x), dtype=x.dtype)
    for _ in range(4):
        gram = x @ x.T
        x = (3.4445 * identity - 4.7750 * gram + 2.0315 * gram @ gram) @ x
    return x


class Optimiser:
    """Updates `weights` in place, and keeps their running `average`, which generalises better."""

    def __init__(self, weights: dict[str, Array], weight_decay: float) -> None:
        self.weights, self.weight_decay, self.steps = weights, weight_decay, 0
        self.average = {name: array.copy() for name, array in weights.items()}
        self.mean = {name: np.zeros_like(array) for name, array in weights.items()}
        self.square = {name: np.zeros_like(array) for name, array in weights.items()}

    def update(self, gradients: dict[str, Array], learning_rate: float) -> None:
        self.steps += 1
        norm = sum(float(np.linalg.norm(gradient)) ** 2 for gradient in gradients.values()) ** 0.5
        if not np.isfinite(norm):
            raise ValueError(
                "training diverged (a gradient is not finite): lower the learning rate"
            )
        clip = 1 / max(norm, 1.0)  # so that one odd batch cannot undo the rest
        for name, weight in self.weights.items():
            if weight.ndim == 2:
                weight *= 1 - learning_rate * self.weight_decay
            weight -= learning_rate * self.direction(name, clip * gradients[name])
            # The average spans roughly the last tenth of the steps so far.
            self.average[name] += (weight - self.average[name]) * (10 / (self.steps + 9))

    def direction(self, name: str, gradient: Array) -> Array:
        mean, square = self.mean[name], self.square[name]
        mean += (1 - MOMENTUM) * (gradient - mean)
        if name.endswith(".weight"):  # Muon
            ahead = mean + (1 - MOMENTUM) * (gradient - mean)  # Nesterov's momentum
            return orthogonalise(ahead) * (MUON_SCALE * max(gradient.shape) ** 0.5)
        square += (1 - SQUARE_MOMENTUM) * (gradient * gradient - square)  # Adam
        # Both averages start at zero, which makes them too small at first.
        correction = (1 - SQUARE_MOMENTUM**self.steps) ** 0.5 / (1 - MOMENTUM**self.steps)
        return correction * mean / (np.sqrt(square) + 1e-9)
