"""The tree of every hypothesis that a decoder made: when each was born, and how long it lasted."""

from __future__ import annotations

from dataclasses import dataclass

from minidecode.decoders.hypothesis import Hypothesis, Record
from minidecode.step import Tokens


@dataclass(eq=False)
class Node:
    parent: Node | None
    token: int
    depth: int
    born: int  # the step that made it
    needed: int  # the last step after which it was live or part of the answer
    score: float | None = None  # a draft's guess has none, unless it is accepted
    finished: bool = False


class Tree:
    """`cached` and `uncached` count the tokens that the model runs, with a cache and with none."""

    def __init__(self) -> None:
        self.root = Node(None, -1, depth=0, born=0, needed=0)
        self.nodes: dict[tuple[Tokens, Node, int], Node] = {}  # parents come before children
        self.steps = self.cached = self.uncached = 0
        self._known: dict[Hypothesis, Node] = {}
        self._computed: set[Node | Tokens] = set()

    def add(self, record: Record) -> None:
        self.steps += 1
        for hypothesis in record.children:
            node = self.node(hypothesis)
            node.score, node.finished = hypothesis.score, bool(hypothesis.finish_reason)
        for hypothesis in record.parents:
            self._count(hypothesis.prompt, self.node(hypothesis))
        for hypothesis in (*record.live, *record.finished):
            self.node(hypothesis).needed = self.steps

    def node(self, h: Hypothesis) -> Node:
        """Hypotheses with the same tokens share a node, as they share a slot of the cache."""
        if not h.parent:
            return self.root
        if h not in self._known:
            parent = self.node(h.parent)
            new = Node(parent, h.token, parent.depth + 1, self.steps, self.steps - 1)
            self._known[h] = self.nodes.setdefault((h.prompt, parent, h.token), new)
        return self._known[h]

    def dropped_at(self) -> dict[Node, int]:
        """The step at which a node lost its last live or finished descendant, if it did."""
        for node in reversed(self.nodes.values()):
            assert node.parent
            node.parent.needed = max(node.parent.needed, node.needed)
        return {node: node.needed + 1 for node in self.nodes.values() if node.needed < self.steps}

    def _count(self, prompt: Tokens, node: Node) -> None:
        self.uncached += len(prompt) + node.depth
        if prompt not in self._computed:
            self._computed.add(prompt)
            self.cached += len(prompt)
        while node.parent and node not in self._computed:
            self._computed.add(node)
            self.cached, node = self.cached + 1, node.parent
