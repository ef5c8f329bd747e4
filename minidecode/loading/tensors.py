"""Read safetensors files into float32 arrays."""

import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from minidecode.loading.files import Files
from minidecode.loading.hub import repair_advice
from minidecode.step import Array

FORMATS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
ALIGNMENT = 16  # floats: one cache line


class Tensors:
    """A checkpoint's tensors. Taking one removes it, so `finish` can tell what nothing read."""

    def __init__(self, files: Files, to_device: Callable[[Array], Array]) -> None:
        self.name, self.to_device = files.name, to_device
        self.entries = _entries(files)
        # One block holds them all. The system gives a large block large pages, which fill faster
        # and read faster, and refuses at once if the model cannot fit.
        size = sum(math.prod(entry["shape"]) + ALIGNMENT for entry in self.entries.values())
        try:
            self.free = np.empty(size + ALIGNMENT, np.float32)
        except MemoryError as error:
            needed = f"{size * 4 / 2**30:.1f} GiB"
            raise OSError(
                f"{self.name} needs {needed} in float32: there is too little memory"
            ) from error

    def take(self, shapes: Mapping[str, tuple[int, ...]], transpose: bool = False) -> Array:
        """The named tensors, which must have these shapes, stacked along their first axis."""
        parts = [self._stored(name, shape) for name, shape in shapes.items()]
        parts = [part.T if transpose else part for part in parts]
        start = -self.free.ctypes.data // 4 % ALIGNMENT
        stop = start + sum(part.size for part in parts)
        joined, self.free = self.free[start:stop].reshape(-1, *parts[0].shape[1:]), self.free[stop:]
        for part, target in zip(parts, np.split(joined, np.cumsum([len(part) for part in parts]))):
            # A transpose goes in bands, so that what it reads stays in the processor's cache.
            bands = [np.s_[:, i : i + 64] for i in range(0, part.shape[-1], 64)]
            for band in bands if transpose else [np.s_[:]]:
                _widen(part[band], target[band])
        for name in shapes:
            del self.entries[name]
        return self.to_device(joined)

    def embeddings(self, name: str, shape: tuple[int, int], tied: bool) -> tuple[Array, Array]:
        """The input and output embeddings. If they are tied, either may be the one stored."""
        names = [name, "lm_head.weight"]
        stored = [name for name in names if name in self.entries]
        copies = [self._stored(name, shape) for name in stored]
        if len(stored) == 2 and tied and np.array_equal(copies[0], copies[1]):
            del self.entries[stored.pop()]
        if len(stored) == 1 and tied:
            both = self.take({stored[0]: shape})
            return both, both
        return self.take({names[0]: shape}), self.take({names[1]: shape})

    def finish(self, harmless: tuple[str, ...]) -> None:
        """Refuse a tensor that nothing read, unless its name ends as a known buffer's does."""
        if unread := [name for name in self.entries if not name.endswith(harmless)]:
            raise ValueError(
                f"{self.name} has a tensor that config.json does not explain: {unread[0]}"
            )

    def _stored(self, name: str, shape: tuple[int, ...]) -> Array:
        if not (entry := self.entries.get(name)):
            raise ValueError(f"{self.name} lacks the tensor {name}, which config.json calls for")
        if (found := tuple(entry["shape"])) != shape:
            raise ValueError(f"{self.name}: {name} is {found}, but config.json calls for {shape}")
        if entry["dtype"] not in FORMATS:
            raise ValueError(f"{self.name}: {name} is {entry['dtype']}, not BF16, F16 or F32")
        return np.memmap(entry["path"], FORMATS[entry["dtype"]], "r", entry["offset"], shape)


def _widen(stored: Array, target: Array) -> None:
    if stored.dtype == np.uint16:  # a BF16 value is the top half of a float32
        np.left_shift(stored, 16, out=target.view(np.uint32), dtype=np.uint32)
    else:
        target[...] = stored


def _entries(files: Files) -> dict[str, dict[str, Any]]:
    """The tensors in the shards that the index names, or else those in model.safetensors."""
    index, single = "model.safetensors.index.json", "model.safetensors"
    if not files.find(index):
        advice = " (a .bin or .pt file is a pickle, which can run code, so it is never loaded)"
        return header(files.need(single, advice))
    if not isinstance(shard_of := files.json(index).get("weight_map"), dict):
        raise ValueError(f"{files.name}: {index} has no weight_map")
    for shard in shard_of.values():
        if not isinstance(shard, str) or Path(shard).name != shard:
            raise ValueError(f"{files.name}: the shard {shard!r} is not a plain file name")
    shards = sorted(set(shard_of.values()))
    # Saving one file over a sharded checkpoint deletes the shards, but can leave their index.
    if not any(map(files.find, shards)) and (path := files.find(single)):
        return header(path)
    headers = {shard: header(files.need(shard)) for shard in shards}
    for name, shard in shard_of.items():
        if name not in headers[shard]:
            raise ValueError(f"{files.name}: {shard} lacks {name}, which the index puts there")
    return {name: headers[shard][name] for name, shard in shard_of.items()}


def header(path: Path) -> dict[str, dict[str, Any]]:
    """Where each tensor lies. safetensors checks the file, but cannot hand BF16 to NumPy."""
    with path.open("rb") as file:
        try:
            safe_open(path, "numpy")
        except SafetensorError as error:
            if file.read(32).startswith(b"version https://git-lfs"):
                raise ValueError(f"{path} is a Git LFS pointer: run `git lfs pull`") from error
            raise ValueError(
                f"{path} is cut short, or is not safetensors: {error}{repair_advice(path)}"
            ) from error
        listed = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        listed.pop("__metadata__", None)
        return {
            name: entry | {"path": path, "offset": file.tell() + entry["data_offsets"][0]}
            for name, entry in listed.items()
        }
