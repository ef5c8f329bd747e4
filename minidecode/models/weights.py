"""Hand a checkpoint's tensors to the layers, checking that each is there and has its shape."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from minidecode.models.layers import Linear, Linears, Matmul
from minidecode.step import Array


class Weights:
    """Tensors by name. `stack` joins some of them along their first axis, ready to compute with."""

    def __init__(
        self,
        tensors: Mapping[str, Array],
        name: str = "the checkpoint",
        stack: Callable[[Sequence[Array]], Array] = np.concatenate,
        matmul: Matmul = np.matmul,
    ) -> None:
        self.tensors, self.name, self.stack, self.matmul = tensors, name, stack, matmul
        self.used: set[str] = set()

    def array(self, name: str, *shape: int) -> Array:
        return self.stack([self.stored(name, *shape)])

    def linear(self, inputs: int, outputs: Mapping[str, int], bias: bool) -> Linear:
        """One layer, or several stacked. `outputs` has the name and the width of each."""
        matrices = [self.stored(f"{name}.weight", n, inputs) for name, n in outputs.items()]
        biases = [self.stored(f"{name}.bias", n) for name, n in outputs.items() if bias]
        return Linear(self.stack(matrices), self.stack(biases) if bias else None, self.matmul)

    def linears(self, inputs: int, outputs: Mapping[str, int], bias: bool) -> Linears:
        return Linears(self.linear(inputs, outputs, bias), tuple(outputs.values()))

    def embeddings(self, name: str, shape: tuple[int, int], tied: bool) -> tuple[Array, Linear]:
        """The embedding and lm_head. If they are tied, either may be the one stored, or both."""
        names = [name, "lm_head.weight"]
        found = [self.stored(name, *shape) for name in names if name in self.tensors]
        if tied and found and (len(found) == 1 or np.array_equal(found[0], found[1])):
            embedding = head = self.stack(found[:1])
        else:
            embedding, head = (self.array(name, *shape) for name in names)
        return embedding, Linear(head, matmul=self.matmul)

    def stored(self, name: str, *shape: int) -> Array:
        """A tensor as the checkpoint holds it."""
        if name not in self.tensors:
            raise ValueError(f"{self.name} lacks the tensor {name}, which config.json calls for")
        tensor = self.tensors[name]
        if tensor.shape != shape:
            raise ValueError(
                f"{self.name}: {name} is {tensor.shape}, but config.json calls for {shape}"
            )
        self.used.add(name)
        return tensor

    def refuse_unused(self, apart_from: tuple[str, ...]) -> None:
        """A tensor that no layer took means a different model, unless its name ends as given."""
        for name in self.tensors:
            if name not in self.used and not name.endswith(apart_from):
                raise ValueError(
                    f"{self.name} has a tensor that config.json does not explain: {name}"
                )
