"""Read safetensors files into float32 arrays."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from minidecode.loading.files import Files
from minidecode.loading.hub import repair_advice
from minidecode.step import Array

FORMATS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
ALIGNMENT = 16  # floats: one cache line


class Tensors(Mapping[str, Array]):
    """A checkpoint's tensors, memory-mapped. Nothing is downloaded until the first is used."""

    def __init__(self, files: Files, to_device: Callable[[Array], Array]) -> None:
        self.files, self.to_device = files, to_device

    @cached_property
    def entries(self) -> dict[str, dict[str, Any]]:
        entries = _entries(self.files)
        # One allocation holds them all. It gets huge pages, which fill faster, and it fails at once
        # if the model cannot fit.
        size = sum(math.prod(entry["shape"]) + ALIGNMENT for entry in entries.values())
        try:
            self.free = np.empty(size + ALIGNMENT, np.float32)
        except MemoryError as error:
            needed = f"{size * 4 / 2**30:.1f} GiB"
            raise OSError(
                f"{self.files.name} needs {needed} in float32: there is too little memory"
            ) from error
        return entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __contains__(self, name: object) -> bool:
        return name in self.entries

    def __getitem__(self, name: str) -> Array:
        entry = self.entries[name]
        if (kind := entry["dtype"]) not in FORMATS:
            raise ValueError(f"{self.files.name}: {name} is {kind}, not BF16, F16 or F32")
        return np.memmap(entry["path"], FORMATS[kind], "r", entry["offset"], tuple(entry["shape"]))

    def stack(self, parts: Sequence[Array]) -> Array:
        """Some of the tensors, in float32 and on the device, joined along their first axis."""
        start = -self.free.ctypes.data // 4 % ALIGNMENT
        stop = start + sum(part.size for part in parts)
        joined, self.free = self.free[start:stop].reshape(-1, *parts[0].shape[1:]), self.free[stop:]
        for part, target in zip(parts, np.split(joined, np.cumsum([len(part) for part in parts]))):
            if part.flags.c_contiguous:
                _copy_as_float32(part, target)
            else:  # copy a transpose in bands that fit the processor's cache
                for i in range(0, part.shape[-1], 64):
                    _copy_as_float32(part[:, i : i + 64], target[:, i : i + 64])
        return self.to_device(joined)


def _copy_as_float32(stored: Array, target: Array) -> None:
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
