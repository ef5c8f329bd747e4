"""See a decoder work: a page that replays it, its tree as SVG, and a table for each step.

A decoder yields a record for each step. Each record becomes a frame, which is a small table:

    searches.py   the frames of a search           results.py     the last frame: who won, and why
    draws.py      those of greedy or sampling      runs.py        picks among these, for a run
    choices.py    the frame of `choices`           spy.py         for a decoder with no records
    tree.py       every hypothesis, as a tree      svg.py         draws that tree
    replays.py    puts it all into page.html       labels.py      tokens as text to display
    wording.py    each decoder's name and rules    arguments.py   errors for a wrong argument
    particles.py  the frames of particles

The matplotlib figures are in `minidecode.show.figures`.
"""

from minidecode.show.replays import Replay, replay_records
from minidecode.show.runs import explain, replay
from minidecode.show.spy import Spy

__all__ = ["Replay", "Spy", "explain", "replay", "replay_records"]
