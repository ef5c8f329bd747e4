"""Reimplement each piece of minidecode, and have it graded. See docs/homework.md.

exercises/  the tasks          ladder.py  their inputs and references   mistakes.toml
observe.py  runs a solution    judge.py   compares what it returned     child.py  isolates it
"""

from minidecode.homework.judge import Verdict, check

__all__ = ["Verdict", "check"]
