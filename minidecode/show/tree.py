"""The tree of every hypothesis that a decoder made: when each was made, and when dropped."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from minidecode.decoders.hypothesis import Hypothesis, Record
from minidecode.step import Tokens


@dataclass(eq=False)
class Node:
    id: str  # by which a row of a table links to it
    parent: Node | None
    token: int
    depth: int
    made_at: int  # the step that made it
    kept_until: int  # the last step after which it was live or part of the answer
    score: float | None = None  # a draft's guess has none, unless it is accepted
    finished: bool = False


def goes_back(record: Record) -> bool:
    """Whether it is from a search that proves its answer. That drops no prefix until it ends."""
    return "proved" in record.notes


class Tree:
    """Give `add` each record, in order."""

    def __init__(self) -> None:
        self.root = Node("root", None, -1, depth=0, made_at=0, kept_until=0)
        self.nodes: dict[tuple[Tokens, Node, int], Node] = {}  # parents come before children
        self.prompt: Tokens = ()
        self.steps = 0
        self.prefixes = 0  # how many the decoder gave to the step
        self.waiting: set[Node] = set()  # made, and left for the search to come back to
        self._known: dict[Hypothesis, Node] = {}

    @property
    def size(self) -> int:
        """How many prefixes it holds."""
        return self.prefixes + len(self.waiting)

    def add(self, record: Record) -> None:
        self.prompt = record.parents[0].prompt
        self.steps += 1
        self.prefixes += len(record.parents)
        for hypothesis in record.children:
            node = self.node(hypothesis)
            node.score, node.finished = hypothesis.score, bool(hypothesis.finish_reason)
            if goes_back(record) and not node.finished:
                self.waiting.add(node)
        for hypothesis in record.parents:
            self.waiting.discard(self.node(hypothesis))
        for hypothesis in (*record.live, *record.finished):
            self.node(hypothesis).kept_until = self.steps

    def node(self, h: Hypothesis) -> Node:
        """Hypotheses with the same tokens share a node, as they share a slot of the cache."""
        if not h.parent:
            return self.root
        if h not in self._known:
            parent = self.node(h.parent)
            name, depth = f"node-{len(self.nodes)}", parent.depth + 1
            new = Node(name, parent, h.token, depth, self.steps, self.steps - 1)
            self._known[h] = self.nodes.setdefault((h.prompt, parent, h.token), new)
        return self._known[h]

    def dropped_at(self) -> dict[Node, int]:
        """The step at which a node lost its last live or finished descendant, if it did."""
        for node in self.waiting:  # it is given up only when the search ends
            node.kept_until = self.steps - 1
        for node in reversed(self.nodes.values()):
            assert node.parent
            node.parent.kept_until = max(node.parent.kept_until, node.kept_until)
        nodes = self.nodes.values()
        return {node: node.kept_until + 1 for node in nodes if node.kept_until < self.steps}

    def hypotheses(self) -> Iterable[Hypothesis]:
        """One for each node but the root. Parents come before children."""
        return {node: h for h, node in self._known.items()}.values()

    def followed(self, h: Hypothesis) -> int:
        """How many of a hypothesis's first tokens are a path in the tree."""
        node = self.root
        for token in h.tokens:
            if (h.prompt, node, token) not in self.nodes:
                break
            node = self.nodes[h.prompt, node, token]
        return node.depth

    def costs(self, calls: Iterable[Sequence[Hypothesis]]) -> Iterator[tuple[int, int]]:
        """After each call of the model, the tokens computed so far: with a cache, and with none."""
        in_cache: set[Node | Tokens] = set()
        cached = uncached = 0
        for parents in calls:
            for h in parents:
                node = self.node(h)
                uncached += len(h.prompt) + node.depth
                if h.prompt not in in_cache:
                    in_cache.add(h.prompt)
                    cached += len(h.prompt)
                while node.parent and node not in in_cache:
                    in_cache.add(node)
                    cached, node = cached + 1, node.parent
            yield cached, uncached
