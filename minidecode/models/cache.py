"""The KV cache: a step that computes each token once.

A token's keys and values depend only on the tokens before it, so they can be kept. Prefixes that
start alike share them, which makes the cache a tree (a trie), with one slot of storage a node:

    The(0) - cat(1) - sat(2)        A token's position is its depth, and it attends to the slots
                  `-- ran(3)        on its own path: "ran" to 0, 1 and 3.

A call finds the known part of each prefix, gives slots to the rest, and runs only those. Beams,
samples and rejected drafts are all just branches, so nothing is ever reordered or rolled back.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from minidecode.models.products import in_row_order
from minidecode.models.tiles import Tile, tiles
from minidecode.models.transformer import Transformer
from minidecode.step import Array, Tokens

ROOT = -1
CHUNK = 512  # a long prompt runs in pieces of this many tokens, to bound the memory
BUDGET = 128 * 2**20  # bytes; past this, old nodes make way before the storage grows


class Storage:
    """The keys, values and last hidden vector of each slot."""

    def __init__(self, network: Transformer, size: int = 64) -> None:
        self.network, self.size = network, size
        # Zeros, because even a masked slot is multiplied, and 0 * NaN is NaN.
        like = network.lm_head.weight
        shape = (network.depth, 2, network.kv_heads, size, network.head_dim)
        self.memory = np.zeros(shape, like.dtype, like=like)
        self.hidden = np.zeros((size, like.shape[1]), like.dtype, like=like)

    def resize(self, size: int) -> None:
        larger = Storage(self.network, size)
        larger.memory[..., : self.size, :] = self.memory
        larger.hidden[: self.size] = self.hidden
        self.memory, self.hidden, self.size = larger.memory, larger.hidden, size

    def run(self, tokens: Array, positions: Array, slots: Array, visible: Array) -> None:
        """Fill the slots of N tokens, each of which sees the slots marked in `visible` (N, S).

        Tiles skip the unmarked parts, to save time. A GPU calls `fill` in its own way.
        """
        self.fill(tokens, positions, slots, tiles(visible))

    def fill(self, tokens: Array, positions: Array, slots: Array, parts: Sequence[Tile]) -> None:
        def attend(layer: int, q: Array, k: Array, v: Array) -> Array:
            memory = self.memory[layer]
            memory[0][:, slots], memory[1][:, slots] = k.transpose(1, 0, 2), v.transpose(1, 0, 2)
            return np.concatenate([tile.attend(q, memory) for tile in parts])

        self.hidden[slots] = self.network.forward(tokens, positions, attend)


class NewToken(NamedTuple):
    id: int
    position: int
    slot: int
    sees: Array  # the slots on its path, its own included


class Cache:
    """A `Step`. `computed` counts the tokens that it has run."""

    def __init__(self, storage: Storage) -> None:
        self.storage, self.network = storage, storage.network
        self.trie: dict[tuple[int, int], int] = {}  # (the parent's slot, a token) -> its slot
        self.last_used = np.zeros(storage.size, dtype=int)  # for each slot; 0 means vacant
        self.clock = self.computed = 0

    def __call__(self, prefixes: Sequence[Tokens]) -> Array:
        last = [path[-1] for path in self.compute(prefixes)]
        return self.logits(last)

    def logits(self, slots: Sequence[int]) -> Array:
        """What follows each slot. Logits are far larger than hidden vectors, so are not stored."""
        return in_row_order(self.network.lm_head(self.storage.hidden[slots]))

    def compute(self, prefixes: Sequence[Tokens]) -> list[list[int]]:
        """Put every prefix in the cache, and return the slots along each."""
        self.clock += 1
        paths = [self._known_path(self.network.check(prefix)) for prefix in prefixes]
        vacant = self._vacant_slots(longest=max(map(len, prefixes)))
        edges: dict[tuple[int, int], int] = {}  # the nodes that this call adds to the trie
        new: list[NewToken] = []
        for prefix, path in zip(prefixes, paths):
            added = []
            for position in range(len(path), len(prefix)):
                edge = (path[-1] if path else ROOT, prefix[position])
                if edge not in edges:  # an earlier prefix of this call may have brought it
                    edges[edge] = next(vacant)
                    added.append(position)
                path.append(edges[edge])
            slots, window = np.array(path), self.network.window
            new += [NewToken(prefix[p], p, path[p], sees=slots[: p + 1][-window:]) for p in added]

        for start in range(0, len(new), CHUNK):
            self._run(new[start : start + CHUNK])
        self.trie.update(edges)  # only now, so that Ctrl-C cannot leave a half-computed node
        self.computed += len(new)
        return paths

    def _known_path(self, prefix: Tokens) -> list[int]:
        path, slot = [], ROOT
        for token in prefix:
            if (slot := self.trie.get((slot, token), ROOT)) == ROOT:
                break
            path.append(slot)
        self.last_used[path] = self.clock
        return path

    def _run(self, new: Sequence[NewToken]) -> None:
        visible = np.zeros((len(new), self.storage.size), dtype=bool)
        for row, token in enumerate(new):
            visible[row, token.sees] = True
        tokens, positions, slots = np.array([(t.id, t.position, t.slot) for t in new]).T
        self.storage.run(tokens, positions, slots, visible)

    def _vacant_slots(self, longest: int) -> Iterator[int]:
        while True:
            for slot in np.flatnonzero(self.last_used == 0):
                self.last_used[slot] = self.clock
                yield int(slot)
            # Forget the older half, but nothing that this call needs. No node was used more lately
            # than its parent, so what stays is still a tree.
            stale = self.last_used <= min(np.median(self.last_used), self.clock - 1)
            if self.storage.memory.nbytes >= BUDGET and stale.mean() > 0.1:
                self.trie = {edge: slot for edge, slot in self.trie.items() if not stale[slot]}
                self.last_used[stale] = 0
            else:
                self.storage.resize(max(2 * self.storage.size, longest + 64))
                self.last_used = np.pad(self.last_used, (0, self.storage.size - len(stale)))
