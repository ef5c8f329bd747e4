"""A KV cache for many sequences at once. Read models/cache.py first.

Prefixes that start alike share their keys and values, which makes this cache a tree (a trie), with
one slot of storage for each node:

    The(0) - cat(1) - sat(2)        A token's position is its depth, and it attends to the slots
                  `-- ran(3)        on its own path: "ran" to 0, 1 and 3.

A call finds the known part of each prefix, gives slots to the rest, and runs only those, all in one
pass: tokens of different sequences are just more rows, and the mask keeps them apart. Beams,
samples and rejected drafts are all branches, so nothing is ever reordered or rolled back.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from minidecode.fast.eviction import Slots
from minidecode.fast.storage import Storage
from minidecode.step import Array, Tokens

ROOT = -1
CHUNK = 1024  # a long prompt runs in pieces of this many tokens, to bound the memory


class NewToken(NamedTuple):
    id: int
    position: int
    slot: int
    sees: Array  # the slots on its path, its own included


class TrieCache:
    """A `Step`. `computed` counts the tokens that it has run."""

    def __init__(self, storage: Storage) -> None:
        self.storage, self.network, self.computed = storage, storage.network, 0
        self.slots = Slots(storage)
        self.trie: dict[tuple[int, int], int] = {}  # (the parent's slot, a token) -> its slot
        self.last_paths: dict[Tokens, Array] = {}  # the slots along each prefix of the last call

    def __call__(self, prefixes: Sequence[Tokens]) -> Array:
        prefixes = [tuple(prefix) for prefix in prefixes]
        last_paths, self.last_paths = self.last_paths, {}
        self.slots.begin_call(longest=max(map(len, prefixes)))
        # Claim what is known before taking any slot, since that may evict what is unclaimed.
        batch = dict.fromkeys(sorted(prefixes, key=len))
        paths = {p: self._known_path(p, last_paths) for p in batch if not p or p[:-1] not in batch}

        edges: dict[tuple[int, int], int] = {}  # the nodes that this call adds to the trie
        new: list[NewToken] = []
        for prefix in batch:
            known = paths[prefix] if prefix in paths else paths[prefix[:-1]]
            self.network.check(prefix, start=len(known))
            paths[prefix] = path = np.append(known, np.zeros(len(prefix) - len(known), int))
            for position in range(len(known), len(prefix)):
                edge = (int(path[position - 1]) if position else ROOT, prefix[position])
                if (slot := edges.get(edge, self.trie.get(edge))) is None:
                    slot = edges[edge] = self.slots.take(self.trie)
                    sees = path[: position + 1][-self.network.window :]
                    new.append(NewToken(prefix[position], position, slot, sees))
                self.slots.claim(slot)
                path[position] = slot

        for start in range(0, len(new), CHUNK):
            self._run(new[start : start + CHUNK])
        self.trie.update(edges)  # only now, so that Ctrl-C cannot leave a half-computed node
        self.last_paths = paths
        self.computed += len(new)
        return self.storage.logits([int(paths[prefix][-1]) for prefix in prefixes])

    def _known_path(self, prefix: Tokens, last_paths: Mapping[Tokens, Array]) -> Array:
        """The slots of a start of the prefix. Most prefixes add a token to one of the last call."""
        if (path := last_paths.get(prefix[:-1])) is None:
            slots, slot = [], ROOT
            for token in prefix:
                if (slot := self.trie.get((slot, token), ROOT)) == ROOT:
                    break
                slots.append(slot)
            path = np.array(slots, int)
        self.slots.claim(path)
        return path

    def _run(self, new: Sequence[NewToken]) -> None:
        visible = np.zeros((len(new), self.storage.size), dtype=bool)
        for row, token in enumerate(new):
            visible[row, token.sees] = True
        tokens, positions, slots = np.array([(t.id, t.position, t.slot) for t in new]).T
        self.storage.run(tokens, positions, slots, visible)
