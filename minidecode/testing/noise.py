"""PyTorch's random draws, turned into choices whose probabilities are known.

`decoder_distribution` can walk every branch of code that calls `choose`. PyTorch code does not, but
each of the three ways in which samplers use chance is a choice in disguise:

- `multinomial` picks an index in proportion to its weight.
- A number from `rand` is known only to lie in an interval, at first (0, 1). Comparing it with t
  picks the part below t or the part above, in proportion to their lengths. It is still uniform in
  that part, so a later comparison with the same number has the right odds too.
- If each q_i is exponential with rate 1, then q_i / w_i is exponential with rate w_i, and is the
  least with probability w_i / sum(w). So argmax(w / q) picks in proportion to w. Afterwards, q is
  no longer exponential given what is known, so it cannot be used again.

Each random number has a symbol, kept by its place in memory, so that every view of a tensor sees
the same symbols. The code learns of the numbers only through the choices, so the walk is exact.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from minidecode.decoders.sampling import Choose
from minidecode.step import Array
from minidecode.testing.inputs import as_floats

Tensor = Any
MAX_CHOICES = 100  # in one run. A loop that retries until it is lucky has no last branch


@dataclass(eq=False)
class Uniform:
    low: float = 0.0
    high: float = 1.0


@dataclass
class Exponential:
    rate: float
    used: bool = False


@dataclass
class Ratio:
    weight: float
    divisor: Exponential


class Noise:
    """The random numbers of one run.

    Each public method takes the result of a PyTorch function and then its arguments, and replaces
    the chance in that result with symbols or choices.
    """

    def __init__(self, choose: Choose) -> None:
        self.choose, self.choices = choose, 0
        self.symbols: dict[Any, Array] = {}  # for each storage, one for each of its elements

    def __contains__(self, value: Any) -> bool:
        try:
            return value.untyped_storage() in self.symbols
        except (AttributeError, NotImplementedError):  # not a tensor, or one that wraps another
            return False

    def rand(self, result: Tensor, *shape: Any, **options: Any) -> None:
        self._write(result, [Uniform() for _ in range(result.numel())])

    def exponential(self, result: Tensor, input: Tensor, lambd: float = 1.0) -> None:
        rate = float(self._known(lambd))
        self._write(result, [Exponential(rate) for _ in range(result.numel())])

    def multinomial(
        self, result: Tensor, input: Tensor, num_samples: int, replacement: bool = False
    ) -> None:
        picks = []
        for weights in np.atleast_2d(self._known(input)):
            for _ in range(num_samples):
                picks.append(self._pick(weights))
                if not replacement:
                    weights[picks[-1]] = 0
        _overwrite(result, picks)

    def compare(self, result: Tensor, a: Any, b: Any, *, relation: Callable[..., Any]) -> None:
        noise, other = (a, b) if a in self else (b, a)
        pairs = list(np.broadcast(self._read(noise, Uniform), self._known(other)))
        cuts = defaultdict(set)
        for number, cut in pairs:
            if number.low < cut < number.high:
                cuts[number].add(cut)
        for number, inside in cuts.items():
            edges = [number.low, *sorted(inside), number.high]
            part = self._pick(np.diff(edges))
            number.low, number.high = edges[part], edges[part + 1]
        # No cut is now inside an interval, so its middle compares as all of it does.
        middles = [((number.low + number.high) / 2, cut) for number, cut in pairs]
        _overwrite(result, [relation(u, t) if noise is a else relation(t, u) for u, t in middles])

    def divide(self, result: Tensor, input: Tensor, other: Tensor) -> None:
        pairs = np.broadcast(self._known(input), self._read(other, Exponential))
        self._write(result, [Ratio(*pair) for pair in pairs])

    def argmax(self, result: Tensor, input: Tensor, dim: Any = None, keepdim: bool = False) -> None:
        ratios = self._read(input, Ratio)
        rows = ratios.ravel() if dim is None else np.moveaxis(ratios, dim, -1)
        for ratio in ratios.flat:
            if ratio.divisor.used:
                raise ValueError("the same exponential noise is used twice")
            ratio.divisor.used = True
        weights = np.vectorize(lambda ratio: ratio.weight * ratio.divisor.rate)(rows)
        _overwrite(result, [self._pick(row) for row in weights.reshape(-1, rows.shape[-1])])

    def _pick(self, weights: Array) -> int:
        if not ((weights >= 0).all() and 0 < weights.sum() < np.inf):
            raise ValueError("the weights are negative, not finite, or all 0 or already drawn")
        self.choices += int(np.count_nonzero(weights) > 1)
        if self.choices > MAX_CHOICES:
            raise ValueError(f"one run makes over {MAX_CHOICES} choices, so has too many branches")
        return self.choose(weights[None] / weights.sum(), [0])[0]

    def _known(self, value: Any) -> Array:
        if value in self:
            raise ValueError("it is given noise where it needs plain numbers")
        return as_floats(value)

    def _read(self, tensor: Tensor, kind: type) -> Array:
        symbols = self.symbols[tensor.untyped_storage()][_places(tensor)]
        if not all(isinstance(symbol, kind) for symbol in symbols):
            raise ValueError("only comparisons of `rand`, and argmax(weights / exponential), work")
        return symbols.reshape(tuple(tensor.shape))

    def _write(self, tensor: Tensor, symbols: list[Any]) -> None:
        storage = tensor.untyped_storage()
        if not storage.resizable():  # which is how PyTorch marks memory that it has lent
            raise ValueError("its memory is shared with NumPy, which could read the numbers unseen")
        blank = np.full(storage.nbytes() // tensor.element_size(), None)
        self.symbols.setdefault(storage, blank)[_places(tensor)] = symbols


def _places(tensor: Tensor) -> Array:
    """Where each element of the tensor is in its storage."""
    steps = (index * stride for index, stride in zip(np.indices(tensor.shape), tensor.stride()))
    return np.ravel(tensor.storage_offset() + sum(steps))


def _overwrite(result: Tensor, values: list[Any]) -> None:
    result.copy_(result.new_tensor(np.array(values)).reshape(result.shape))
