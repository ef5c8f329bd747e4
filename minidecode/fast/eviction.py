"""Find a free slot for the trie: by growing its storage, or by forgetting what it used longest ago.

Forgetting is safe, because the trie is only a memo: a prefix that comes back is computed again.
"""

import numpy as np

from minidecode.fast.storage import Storage
from minidecode.step import Array

BUDGET = 128 * 2**20  # bytes; past this, old nodes make way before the storage grows


class Slots:
    def __init__(self, storage: Storage) -> None:
        self.storage, self.call, self.longest = storage, 0, 0
        self.last_used = np.zeros(storage.size, dtype=int)  # a call's number; 0 means free
        self.free: list[int] = []
        self.enough = 0  # the most slots that the work in hand can need, if that is known

    def begin_call(self, longest: int) -> None:
        """`longest` is the length of its longest prefix."""
        self.call, self.longest = self.call + 1, longest

    def claim(self, slots: Array | int) -> None:
        """This call needs these slots, so they must not be forgotten."""
        self.last_used[slots] = self.call

    def take(self, trie: dict[tuple[int, int], int]) -> int:
        """A free slot, the lowest first. Any node that has to make way is removed from the trie."""
        if not self.free:
            if self.last_used.all():
                self._make_room(trie)
            self.free = np.flatnonzero(self.last_used == 0)[::-1].tolist()
        return self.free.pop()

    def _make_room(self, trie: dict[tuple[int, int], int]) -> None:
        # Forget the older half. A node is never used without its parent, so a tree is what stays.
        stale = self.last_used <= min(np.median(self.last_used), self.call - 1)
        if self.storage.memory.nbytes >= BUDGET and stale.mean() > 0.1:
            for edge in [edge for edge, slot in trie.items() if stale[slot]]:
                del trie[edge]
            self.last_used[stale] = 0
        else:
            self.storage.resize(self._larger_size())
            self.last_used = np.pad(self.last_used, (0, self.storage.size - len(stale)))

    def _larger_size(self) -> int:
        """Double it, or go straight to `enough` if that is near. Always fit the longest prefix."""
        size, longest = self.storage.size, min(self.longest, self.storage.network.context)
        is_near = 1.2 * size < self.enough <= 3 * size
        return max(self.enough if is_near else 2 * size, longest + 64)
