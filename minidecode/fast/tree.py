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
from typing import NamedTuple

import numpy as np

from minidecode.fast import products, threads
from minidecode.fast.storage import Storage, Tree, as_index
from minidecode.models.layers import causal_mask, grouped_query_attention
from minidecode.models.transformer import Transformer
from minidecode.step import Array, Tokens

ROOT = -1
# These three keep the arrays of a pass small. They do not change the result.
BRANCH_TOKENS = 32  # a long prompt is cut into branches, each of which continues the last
PASS_TOKENS = 1024
GATHERED_SLOTS = 1024


class Branch(NamedTuple):
    tokens: Tokens  # those that are new
    path: list[int]  # the slots from the root to its last token


class TreeCache:
    """A `Step` that remembers many prefixes. `computed` counts the tokens that it has run."""

    def __init__(self, network: Transformer, storage: Storage | None = None) -> None:
        self.network, self.storage, self.computed = network, storage or Storage(network), 0
        self.tree: Tree = {}  # (the parent's slot, a token) -> that token's slot

    def __call__(self, prefixes: Sequence[Tokens]) -> Array:
        tree, self.tree = self.tree, {}  # after an error or Ctrl-C, the cache is simply empty
        leaf_of = leaves([tuple(prefix) for prefix in prefixes])
        paths = {leaf: follow(tree, leaf, []) for leaf in dict.fromkeys(leaf_of.values())}
        self.storage.begin_call(paths.values())
        branches = [branch for leaf in paths for branch in self.grow(tree, leaf, paths[leaf])]
        for some in at_most(PASS_TOKENS, branches):
            self.run(some)
        self.tree = tree
        self.computed += sum(len(branch.tokens) for branch in branches)
        return self.logits([paths[leaf_of[tuple(p)]][len(p) - 1] for p in prefixes])

    def grow(self, tree: Tree, prefix: Tokens, path: list[int]) -> list[Branch]:
        """Add the rest of a prefix to the tree, and its slots to the path."""
        self.network.check(prefix)
        follow(tree, prefix, path)  # another prefix of this call may have added part of it
        branches = []
        while tokens := prefix[len(path) : len(path) + BRANCH_TOKENS]:
            for token, slot in zip(tokens, self.storage.allocate(len(tokens), tree)):
                tree[path[-1] if path else ROOT, token] = slot
                path.append(slot)
            branches.append(Branch(tokens, path.copy()))
        return branches

    def run(self, branches: Sequence[Branch]) -> None:
        """Fill the slots of the new tokens. If there are many, each thread takes some."""
        rows = sum(len(branch.tokens) for branch in branches)
        count = min(threads.count_for(rows), len(branches))
        by_size = sorted(branches, key=lambda branch: len(branch.tokens))
        with products.strips_for(rows):
            threads.run(self.forward, [by_size[i::count] for i in range(count)])

    def forward(self, branches: Sequence[Branch], wait: threads.Wait) -> None:
        network, storage = self.network, self.storage
        groups = [Group(network, alike) for alike in same_lengths(branches)]
        tokens = np.concatenate([group.tokens for group in groups])
        positions = np.concatenate([group.positions for group in groups])
        slots = np.concatenate([group.slots for group in groups])

        def attend(layer: int, q: Array, k: Array, v: Array) -> Array:
            storage.write(layer, slots, k, v)
            wait()  # until any other threads have stored theirs
            mixed, start = np.empty_like(q), 0
            for group in groups:
                rows = slice(start, start := start + len(group.tokens))
                keys, values = storage.read(layer, group.paths)  # (B, G, S, d)
                queries = by_sequence(q[:, rows], len(keys))  # (B, H, N, d)
                result = grouped_query_attention(queries, keys, values, group.mask)
                mixed[:, rows] = result.swapaxes(0, 1).reshape(len(q), -1, q.shape[-1])
            return mixed

        hidden = network.forward(network.array(tokens), network.array(positions), attend)
        storage.hidden[slots] = hidden

    def logits(self, slots: Sequence[int]) -> Array:
        """Logits are far larger than hidden vectors, so they are worked out each time."""
        shares = np.array_split(self.storage.hidden[list(slots)], threads.count_for(len(slots)))
        with products.strips_for(len(slots)):
            parts = threads.run(lambda hidden, wait: self.network.lm_head(hidden), shares)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


class Group:
    """B branches that each add N tokens to make S. One call of attention serves them all."""

    def __init__(self, network: Transformer, branches: Sequence[Branch]) -> None:
        new, length = len(branches[0].tokens), len(branches[0].path)
        positions = np.arange(length - new, length)
        paths = np.array([branch.path for branch in branches])  # (B, S)
        self.paths = as_index(paths)
        self.mask = causal_mask(network.array(positions), length, network.window)  # (N, S)
        # One of each for every new token, branch after branch: (B * N,)
        self.tokens = np.array([branch.tokens for branch in branches]).ravel()
        self.positions = np.tile(positions, len(branches))
        self.slots = paths[:, -new:].ravel()


def follow(tree: Tree, prefix: Tokens, path: list[int]) -> list[int]:
    """Extend the path along the prefix, for as long as the tree has its tokens.

    >>> follow({(ROOT, 7): 0, (0, 8): 1, (1, 9): 2, (1, 5): 3}, (7, 8, 5, 6), [])
    [0, 1, 3]
    """
    for token in prefix[len(path) :]:
        edge = (path[-1] if path else ROOT, token)
        if edge not in tree:
            break
        path.append(tree[edge])
    return path


def leaves(prefixes: Sequence[Tokens]) -> dict[Tokens, Tokens]:
    """For each prefix, one that starts with it and that no other continues. Only those need a path.

    >>> leaves([(7,), (7, 8), (9,)])
    {(9,): (9,), (7, 8): (7, 8), (7,): (7, 8)}
    """
    leaf_of: dict[Tokens, Tokens] = {}
    leaf: Tokens = ()
    for prefix in sorted(prefixes, reverse=True):  # so a prefix comes just after its continuations
        if not prefix or prefix != leaf[: len(prefix)]:
            leaf = prefix
        leaf_of[prefix] = leaf
    return leaf_of


def at_most(limit: int, branches: Sequence[Branch]) -> list[list[Branch]]:
    """The branches in order, in lists of at most `limit` new tokens."""
    lists: list[list[Branch]] = []
    room = 0
    for branch in branches:
        if len(branch.tokens) > room:
            lists.append([])
            room = limit
        lists[-1].append(branch)
        room -= len(branch.tokens)
    return lists


def same_lengths(branches: Sequence[Branch]) -> list[list[Branch]]:
    """The branches in groups with the same N and S."""
    alike = defaultdict(list)
    for branch in branches:
        alike[len(branch.tokens), len(branch.path)].append(branch)
    groups = []
    for (_, length), members in alike.items():
        size = max(1, GATHERED_SLOTS // length)
        groups += [members[i : i + size] for i in range(0, len(members), size)]
    return groups


def by_sequence(q: Array, sequences: int) -> Array:
    """(H, B * N, d) -> (B, H, N, d)"""
    return q.reshape(len(q), sequences, -1, q.shape[-1]).swapaxes(0, 1)
