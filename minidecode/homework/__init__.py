"""Reimplement each piece of minidecode, and have it graded. docs/homework.md is the manual.

What is asked      exercise.py (the form), inputs.py, exercises/ (one file each), ladder.py
What came back     roster.py (whose files), handin.py (which file), program.py (its functions)
Grading            observe.py runs a function, child.py isolates that, judge.py gives the marks
For a course       assignment.py, handout.py, gradescope.py
`homework run`     generate.py
"""

from minidecode.homework.assignment import check
from minidecode.homework.compare import as_distribution
from minidecode.homework.exercise import Exercise, Mistake
from minidecode.homework.inputs import Draws, Toy, real_logits, small_logits
from minidecode.homework.judge import Verdict

__all__ = [
    "Draws",
    "Exercise",
    "Mistake",
    "Toy",
    "Verdict",
    "as_distribution",
    "check",
    "real_logits",
    "small_logits",
]
