"""A KV cache for many sequences at once, as a tree. Read models/cache.py first.

Prefixes that start alike have the same keys and values there, so those need storing only once. Give
each stored token a numbered slot, and let a prefix be a path of slots:

    The(0) - cat(1) - sat(2)        "The cat sat" is the path 0, 1, 2
                  `-- ran(3)        "The cat ran" is the path 0, 1, 3

A call follows each prefix down the tree as far as it goes. The rest of the prefix is a new branch.
The tokens of all the new branches go through the network together, as the rows of one array, so the
weights are read only once. In attention, each branch gathers the keys and values on its own path.
Beams, samples and rejected guesses are all just branches: nothing is reordered or rolled back.

Zheng et al. 2024, "SGLang", serve many users from such a tree.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from minidecode.fast import products, threads
from minidecode.fast.batching import packed
from minidecode.fast.storage import Storage, Tree, as_index
from minidecode.models.layers import grouped_query_attention
from minidecode.models.transformer import Transformer
from minidecode.step import Array, Tokens

ROOT = -1
# These three keep the arrays of a pass small enough for the processor's cache.
BRANCH_TOKENS = 32  # a long prompt is cut into branches, each of which continues the last
PASS_TOKENS = 1024  # in one forward pass
GATHERED_SLOTS = 1024  # for one call of attention


class Branch(NamedTuple):
    tokens: Tokens  # those that are new
    path: list[int]  # the slots from the root to its last token


class TreeCache:
    """A `Step` that remembers many prefixes. `computed` counts the tokens that it has run."""

    def __init__(self, network: Transformer, storage: Storage | None = None) -> None:
        self.network, self.storage, self.computed = network, storage or Storage(network), 0
        self.tree: Tree = {}  # (the parent's slot, a token) -> that token's slot

    def __call__(self, prefixes: Sequence[Tokens]) -> Array:
        prefixes = [tuple(prefix) for prefix in prefixes]
        tree, self.tree = self.tree, {}  # so that an error or Ctrl-C leaves the cache empty

        # Find what is stored already. A prefix that another one continues shares that one's path.
        leaf_of = leaves(prefixes)
        paths = {leaf: follow(tree, ROOT, leaf) for leaf in dict.fromkeys(leaf_of.values())}
        self.storage.begin_call(paths.values())

        # Give slots to the other tokens, and run those through the network.
        branches = []
        for leaf, path in paths.items():
            branches += self.grow(tree, leaf, path)
        for one_pass in packed(branches, lambda branch: len(branch.tokens), PASS_TOKENS):
            self.run(one_pass)
        self.tree = tree
        self.computed += sum(len(branch.tokens) for branch in branches)

        # The logits come from the hidden vector in each prefix's last slot.
        return self.logits([paths[leaf_of[prefix]][len(prefix) - 1] for prefix in prefixes])

    def grow(self, tree: Tree, prefix: Tokens, path: list[int]) -> list[Branch]:
        """Add the rest of a prefix to the tree, and its slots to `path`. Return what is new."""
        self.network.check(prefix)
        # An earlier prefix of this call may have added some of it.
        path += follow(tree, path[-1] if path else ROOT, prefix[len(path) :])
        known = len(path)
        for token, slot in zip(prefix[known:], self.storage.allocate(len(prefix) - known, tree)):
            tree[path[-1] if path else ROOT, token] = slot
            path.append(slot)
        return [
            Branch(prefix[start : start + BRANCH_TOKENS], path[: start + BRANCH_TOKENS])
            for start in range(known, len(prefix), BRANCH_TOKENS)
        ]

    def run(self, branches: Sequence[Branch]) -> None:
        """Call `forward`: once, or if there are many tokens, once in each of several threads."""
        sizes = [len(branch.tokens) for branch in branches]
        with products.strips_for(sum(sizes)):
            threads.run(self.forward, threads.deal(branches, sizes))

    def forward(self, branches: Sequence[Branch], wait: threads.Wait) -> None:
        """Fill the slots of the new tokens: with keys and values, and last with hidden vectors."""
        network, storage = self.network, self.storage
        batches = [Batch(network, alike) for alike in same_lengths(branches)]
        tokens = np.concatenate([batch.tokens for batch in batches])
        positions = np.concatenate([batch.positions for batch in batches])
        slots = np.concatenate([batch.slots for batch in batches])
        bounds = accumulate((len(batch.tokens) for batch in batches), initial=0)
        rows_of_each = [slice(start, end) for start, end in pairwise(bounds)]

        def attend(layer: int, q: Array, k: Array, v: Array) -> Array:
            storage.write(layer, slots, k, v)
            wait()  # until any other threads have stored theirs
            mixed = np.empty_like(q)
            for batch, rows in zip(batches, rows_of_each):
                keys, values = storage.read(layer, batch.paths)  # (B, G, S, d)
                queries = by_sequence(q[:, rows], len(keys))  # (B, H, N, d)
                result = grouped_query_attention(queries, keys, values, batch.mask)
                mixed[:, rows] = by_head(result)
            return mixed

        hidden = network.forward(network.array(tokens), network.array(positions), attend)
        storage.hidden[slots] = hidden

    def logits(self, slots: Sequence[int]) -> Array:
        """Logits are far larger than hidden vectors, so they are worked out each time."""
        shares = np.array_split(self.storage.hidden[list(slots)], threads.count_for(len(slots)))
        with products.strips_for(len(slots)):
            parts = threads.run(lambda hidden, wait: self.network.lm_head(hidden), shares)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


class Batch:
    """B branches that each add N tokens to make S. One call of attention serves them all."""

    def __init__(self, network: Transformer, branches: Sequence[Branch]) -> None:
        new, length = len(branches[0].tokens), len(branches[0].path)
        positions = np.arange(length - new, length)
        paths = np.array([branch.path for branch in branches])  # (B, S)
        self.paths = as_index(paths)
        self.mask = network.mask(network.array(positions), length)  # (N, S)
        # One of each for every new token, branch after branch: (B * N,)
        self.tokens = np.array([branch.tokens for branch in branches]).ravel()
        self.positions = np.tile(positions, len(branches))
        self.slots = paths[:, -new:].ravel()


def follow(tree: Tree, slot: int, tokens: Tokens) -> list[int]:
    """The slots of the tokens that come after a slot, for as long as the tree has them.

    >>> follow({(ROOT, 7): 0, (0, 8): 1, (1, 9): 2, (1, 5): 3}, ROOT, (7, 8, 5, 6))
    [0, 1, 3]
    """
    slots = []
    for token in tokens:
        if (slot, token) not in tree:
            break
        slot = tree[slot, token]
        slots.append(slot)
    return slots


def leaves(prefixes: Sequence[Tokens]) -> dict[Tokens, Tokens]:
    """For each prefix, one that starts with it and that no other continues.

    Scoring asks about every prefix of a text, and this way they need only one path.

    >>> leaves([(7,), (7, 8), (9,)])
    {(7,): (7, 8), (7, 8): (7, 8), (9,): (9,)}
    """
    leaf_of = {prefix: prefix for prefix in prefixes}
    # In this order, a prefix comes just after those that continue it.
    for longer, prefix in pairwise(sorted(leaf_of, reverse=True)):
        if prefix and prefix == longer[: len(prefix)]:
            leaf_of[prefix] = leaf_of[longer]
    return leaf_of


def same_lengths(branches: Sequence[Branch]) -> list[list[Branch]]:
    """The branches in batches with the same N and S."""
    alike = defaultdict(list)
    for branch in branches:
        alike[len(branch.tokens), len(branch.path)].append(branch)
    batches = []
    for (_, length), members in alike.items():
        size = max(1, GATHERED_SLOTS // length)
        batches += [members[i : i + size] for i in range(0, len(members), size)]
    return batches


def by_sequence(q: Array, sequences: int) -> Array:
    """(H, B * N, d) -> (B, H, N, d)"""
    return q.reshape(len(q), sequences, -1, q.shape[-1]).swapaxes(0, 1)


def by_head(x: Array) -> Array:
    """(B, H, N, d) -> (H, B * N, d)"""
    return x.swapaxes(0, 1).reshape(x.shape[1], -1, x.shape[-1])
