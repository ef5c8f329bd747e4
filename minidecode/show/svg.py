"""Draw a tree as it stands at the end. The page hides the parts that are yet to come."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from html import escape
from importlib.resources import files
from itertools import accumulate

from minidecode.decoders.hypothesis import Hypothesis
from minidecode.show.labels import Labels, isolated, last, width
from minidecode.show.tree import Node, Tree

CELL = 9.1  # the width of a character, in pixels
BOX = 38  # the height of a node
PITCH = 46  # from one row to the next
GAP = 34  # between two columns
MARGIN = 16
LINE = 24  # the height of a line of the caption


def rows_of(tree: Tree) -> dict[Node, int]:
    """A row for each node, as near its parent's as there is room for. No two edges cross."""
    columns = defaultdict(list)
    for node in tree.nodes.values():
        columns[node.depth].append(node)
    height = max(map(len, columns.values()), default=1)
    rows: dict[Node, int] = {tree.root: 0}  # at the top, where a page opens
    for column in columns.values():
        wanted = {node: rows[node.parent] for node in column if node.parent}
        row = -1
        for i, node in enumerate(sorted(column, key=wanted.__getitem__)):
            rows[node] = row = min(max(wanted[node], row + 1), height - len(column) + i)
    return rows


def depth_first_rows(tree: Tree) -> dict[Node, int] | None:
    """A new row each time that the search turned back, or None if it did not go depth first."""
    rows, path, row = {tree.root: 0}, [tree.root], 0
    for node in tree.nodes.values():
        if path[node.depth - 1 : node.depth] != [node.parent]:
            return None
        if len(path) > node.depth:
            row += 1
        rows[node] = row
        path[node.depth :] = [node]
    return rows


def draw(
    tree: Tree,
    labels: Labels,
    prompt: str,
    winner: Hypothesis | None,
    greedy: Hypothesis | None,
    captions: Mapping[Node, str],
    footer: Sequence[str] = (),
) -> str:
    """The SVG's text. The path of the `winner` is marked, and that of `greedy` is drawn below.

    Under a node's token is its score, unless it is in `captions`.
    """
    rows, dropped = depth_first_rows(tree) or rows_of(tree), tree.dropped_at()
    parents = {node.parent for node in rows}
    traced = {tree.node(h) for h in winner.path()} if winner else set()
    names = {node: last(labels.token(node.token), 24) for node in tree.nodes.values()}
    names[tree.root] = isolated(last(prompt, 22)) or "(start)"

    lane: dict[Node, float] = {}  # greedy's path has a row of its own, below the rest
    if greedy:
        node, below = Node("greedy-0", None, -1, 0, 0, 0), max(rows.values()) + 1.3
        names[node], lane[node] = "greedy", below
        for depth, h in enumerate(greedy.path(), 1):
            finished = bool(h.finish_reason)
            node = Node(f"greedy-{depth}", node, h.token, depth, 0, 0, h.logprob, finished)
            names[node], lane[node] = last(labels.token(h.token), 24), below

    scores = {node: f"{node.score:.2f}" for node in names if node.score is not None} | {**captions}
    widths = [0] * (1 + max(node.depth for node in names))
    for node, name in names.items():
        cells = max(width(name), 5, 0.8 * len(captions.get(node, "")))  # a caption is smaller
        widths[node.depth] = max(widths[node.depth], round(CELL * cells) + 14)
    lefts = list(accumulate((w + GAP for w in widths), initial=MARGIN))
    tops = {node: MARGIN + round(PITCH * row) for node, row in (rows | lane).items()}

    def shape(node: Node) -> str:
        w, x, y, middle = widths[node.depth], lefts[node.depth], tops[node], BOX // 2
        kinds = {"root": not node.parent, "greedy": node in lane, "winner": node in traced}
        kinds |= {"finished": node.finished, "dropped": node in dropped}
        classes = " ".join(["node", *(kind for kind, applies in kinds.items() if applies)])
        data = f'data-made="{node.made_at}"'
        if node in dropped:
            data += f' data-dropped="{dropped[node]}"'
        if node.parent:
            data += f' data-parent="{node.parent.id}"'
        parts = [f'<g id="{node.id}" class="{classes}" {data} transform="translate({x} {y})">']
        if node.parent:
            back, bend = middle + tops[node.parent] - y, -GAP // 2
            parts.append(
                f'<path d="M0 {middle}C{bend} {middle} {bend} {back} {8 - GAP} {back}h-8"/>'
            )
            if node in traced:
                parts.append(f'<path class="arrow" d="M{-GAP} {back}l11 -7v14z"/>')
        parts.append(f'<rect width="{w}" height="{BOX}" rx="6"/>')
        baseline = 24 if node.score is None else 17
        parts.append(f'<text x="{w // 2}" y="{baseline}">{escape(names[node])}</text>')
        if node.score is not None:
            parts.append(f'<text class="score" x="{w // 2}" y="32">{scores[node]}</text>')
        if node.finished or (node in dropped and node not in parents):
            mark = "■" if node.finished else "✕"
            parts.append(f'<text class="mark" x="{w + 9}" y="24">{mark}</text>')
        return "".join(parts) + "</g>"

    shapes = [shape(node) for node in sorted(names, key=traced.__contains__)]  # the winner on top
    bottom = max(tops.values()) + BOX + MARGIN
    for line in footer:
        shapes.append(f'<text class="caption" x="{MARGIN}" y="{bottom + 12}">{escape(line)}</text>')
        bottom += LINE
    right = max([lefts[-1] - GAP // 4, *(2 * MARGIN + 8 * width(line) for line in footer)])
    style = files(__package__).joinpath("tree.css").read_text(encoding="utf-8")
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="tree traced" width="{right}" '
        f'height="{bottom + 4}" viewBox="0 0 {right} {bottom + 4}" role="img" '
        f'aria-label="The search tree">\n<style>\n{style}</style>\n'
        f'<rect class="paper" width="100%" height="100%" rx="10"/>\n'
        + "\n".join(shapes)
        + "\n</svg>\n"
    )
