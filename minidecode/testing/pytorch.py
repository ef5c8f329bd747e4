"""Run unchanged PyTorch code with its draws sent to `Noise`, and refuse all other chance.

A tensor of noise may go only to the functions listed here. Random functions need no list: a call
that changes a generator's state has drawn from it.
"""

import gc
import operator
import os
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from numpy.random import BitGenerator, SeedSequence
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from minidecode.decoders.sampling import Choose
from minidecode.testing.inputs import plain
from minidecode.testing.noise import Noise

DRAWS: dict[str, Any] = {"multinomial": Noise.multinomial, "exponential_": Noise.exponential}
DRAWS |= {"rand": Noise.rand, "rand_like": Noise.rand}
USES: dict[str, Any] = {"div": Noise.divide, "div_": Noise.divide, "argmax": Noise.argmax}
USES |= {x: partial(Noise.compare, relation=getattr(operator, x)) for x in ("lt", "le", "gt", "ge")}
SHAPES = {"shape", "size", "dim", "ndim", "numel", "__len__", "dtype", "device", "empty_like"}
VIEWS = {"__getitem__", "unbind", "view", "reshape", "squeeze", "unsqueeze", "expand", "T", "to"}
_RESEEDING = "`manual_seed`, `set_rng_state`, or a draw in another thread"


class Interceptor(TorchFunctionMode):
    """Inside a `with` block, PyTorch calls `__torch_function__` in place of its functions."""

    def __init__(self, run: Callable[[], Any]) -> None:
        self.run, self.runs, self.uses_noise = run, 0, False
        self.refused: ValueError | None = None
        self.other_generators = [
            (x, pickle.dumps(x))
            for x in gc.get_objects()
            if issubclass(type(x), BitGenerator | SeedSequence) or type(x) is random.Random
        ]

    def decode(self, choose: Choose) -> Any:
        """Run the code once, with its chance taken from `choose`."""
        self.noise, self.state, self.runs = Noise(choose), torch.get_rng_state(), self.runs + 1
        with torch.compiler.set_stance("force_eager"), _Operators(self), self:
            try:
                sys.setprofile(self._watch_builtins)
                outcome = self.run()
                outcome = plain(list(outcome) if isinstance(outcome, Iterator) else outcome)
            finally:
                sys.setprofile(None)
                if self.refused:
                    raise self.refused
        self._require_same_state(_RESEEDING)
        for generator, state in self.other_generators:
            if pickle.dumps(generator) != state:
                raise self.refusal(f"a generator from `{type(generator).__module__}`")
        return outcome

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        kwargs, inputs = kwargs or {}, tree_leaves((args, kwargs))
        self._require_same_state(_RESEEDING)
        if any(isinstance(x, torch.Generator) for x in inputs):
            raise self.refusal(f"`{name}` with `generator=`, whose seed may be shared: pass None")
        if name in DRAWS and torch._C._are_functorch_transforms_active():
            raise self.refusal(f"`{name}` under `vmap`, where one call stands for several")
        self.uses_noise = uses_noise = any(x in self.noise for x in inputs)
        # `div_` overwrites the weights, which Noise has yet to read.
        overwrites = uses_noise and name == "div_" and args[0] not in self.noise
        before = (args[0].clone(), *args[1:]) if overwrites else args
        result = func(*args, **kwargs)
        tensors = [x for x in inputs + tree_leaves(result) if isinstance(x, torch.Tensor)]
        if not all(x.is_cpu for x in tensors):  # another device has another generator
            raise self.refusal(f"`{name}` on any device but the CPU")
        if name in DRAWS or (uses_noise and name in USES):
            if any(x.dtype in (torch.float16, torch.bfloat16) for x in tensors):
                raise self.refusal(f"`{name}` in 16 bits, which biases a draw: use float32")
            self.state = torch.get_rng_state()
            options = {key: value for key, value in kwargs.items() if key != "generator"}
            try:
                (DRAWS | USES)[name](self.noise, result, *before, **options)
            except (TypeError, ValueError) as error:  # TypeError: an argument that Noise lacks
                raise self.refusal(f"`{name}`: {error}") from None
        elif uses_noise and name not in SHAPES:
            views = all(x in self.noise and x.dtype == tensors[0].dtype for x in tensors)
            if not (name in VIEWS and views):
                raise self.refusal(f"`{name}` of random numbers")
        self._require_same_state(f"the chance in `{name}`")
        return result

    def _watch_builtins(self, frame: Any, event: str, function: Any) -> None:
        """Python calls this around each call. It notices generators that the code itself makes."""
        if event == "c_call" and function is os.urandom:
            self.refusal("`os.urandom`, which also seeds `default_rng()`, `secrets` and `uuid4`")
        if event == "c_call" and isinstance(function.__self__, random.Random):
            self.refusal("a generator from `random`")

    def _require_same_state(self, otherwise: str) -> None:
        if not torch.equal(self.state, torch.get_rng_state()):
            raise self.refusal(otherwise)

    def refusal(self, what: str) -> ValueError:
        """The first refusal is kept, and ends the run even if the code catches it."""
        self.refused = self.refused or ValueError(f"torch_distribution cannot follow {what}")
        return self.refused


class _Operators(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """A safety net below the `Interceptor`, which TorchScript and `vmap` can bypass."""

    def __init__(self, above: Interceptor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.above = above

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        noise, expected = self.above.noise, self.above.uses_noise
        result = func(*args, **(kwargs or {}))
        if noise.symbols and not expected and any(x in noise for x in tree_leaves((args, kwargs))):
            raise self.above.refusal(f"`{func.__name__}` of random numbers")
        return result
