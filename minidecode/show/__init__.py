"""See a decoder work: a page that replays it, its tree as SVG, and a table for each step.

    records -> frames.py, draws.py -> a table a step -> the terminal, or page.html
            -> tree.py -> svg.py                     -> an SVG file, or page.html

The matplotlib figures are in `minidecode.show.figures`.
"""

from minidecode.show.replays import Replay, replay, replay_records
from minidecode.show.runs import explain
from minidecode.show.spy import Spy

__all__ = ["Replay", "Spy", "explain", "replay", "replay_records"]
