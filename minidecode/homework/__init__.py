"""Reimplement each piece of minidecode, and have it graded. docs/homework.md is the manual.

Exercises     exercise.py (the form), inputs.py, exercises/ (built in), custom.py (an instructor's)
Submissions   archives.py, roster.py (whose files), submission.py (which file), parsing.py
Running       program.py loads a function, observe.py calls it, and worker.py isolates both
Marks         judge.py, answers.py (equal or not), feedback.py, tracing.py (where it departs)
Courses       assignment.py, handout.py, recording.py, gradescope.py, gradebook.py
`run`         demo.py
"""

from minidecode.homework.answers import as_distribution
from minidecode.homework.assignment import check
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
