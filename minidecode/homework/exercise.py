"""The form of an exercise. A built-in one and an instructor's own are both one file that sets

EXERCISE = Exercise(solution, aspects=[ordinary_inputs, ...], mistakes=[...])
"""

import inspect
import operator
import pickle
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from numpy.random import Generator

from minidecode.homework.answers import as_given
from minidecode.homework.inputs import Arguments, Function
from minidecode.homework.observe import Observation, holds_arrays, observe_exactly

ORDINARY_SHARE = 0.7
UNCHANGED = "inputs left unchanged"
STUB = '''\
# Use NumPy and the standard library, and add any helpers that you like. You may return lists for
# tuples, and float32 for float64. Here are the marks. The first part must pass for others to count.
#
{marks}
{commands}
import numpy as np


def {name}({parameters}):
    """{task}
    """
{body}
'''
COMMANDS = """\
#
# Try the example:  python -m doctest {name}.py
# Get a grade:      minidecode homework check . {name}
"""


class Mistake:
    """A known mistake, and wrong solutions that make it. Each takes the exercise's arguments.

    The name follows the word "it", as in "it keeps k + 1 tokens". The hint points at the cause.
    """

    def __init__(self, name: str, hint: str, *versions: Function) -> None:
        self.name, self.hint, self.versions = name, hint, versions


@dataclass(frozen=True)
class Symptom:
    """A known mistake that a warning from NumPy proves, if it comes with a wrong answer."""

    name: str
    hint: str
    warning: str  # a regular expression


EXP_OVERFLOWS = Symptom(
    "lets exp overflow",
    "Adding one number to a whole row leaves its softmax as it was. Which number makes exp safe?",
    "overflow encountered in exp",
)


@dataclass(frozen=True, eq=False)
class Case:
    """One set of arguments, with a cache of the solution's and the mistakes' results on them."""

    inputs: Arguments
    call: Function
    hidden: bool
    results: dict[Function, Observation] = field(default_factory=dict)

    def result(self, function: Function) -> Observation:
        if function not in self.results:
            self.results[function] = observe_exactly(function, self.inputs, self.call)
        return self.results[function]


@dataclass(frozen=True)
class Aspect:
    """A part of the marks, which is earned by being right on all of its cases."""

    name: str
    about: str
    cases: Sequence[Case]


@dataclass(frozen=True, eq=False)
class Exercise:
    """A task, its solution, the inputs to try, and the mistakes to recognise."""

    # Its name is the exercise's, and its docstring is the student's task.
    solution: Function
    # Each takes a Generator, and yields tuples of arguments, simplest first. The first function
    # gives the ordinary inputs. Students see each one's name and docstring.
    aspects: Sequence[Callable[[Generator], Iterable[Arguments]]]
    mistakes: Sequence[Mistake | Symptom] = ()
    # compare(answer, *inputs) is the part of an answer that counts.
    compare: Function = as_given
    # The body of the function that a student starts from.
    starter: str = "raise NotImplementedError"
    # call(function, *inputs) is the answer, if one plain call is not enough to get it.
    call: Function = operator.call
    # describe(*inputs) words a case, if its arguments would not make it clear.
    describe: Function | None = None
    # diagnose(observation, expected answer, *inputs) says where a failure first departs.
    diagnose: Function | None = None
    # values(*inputs) yields the right intermediate values, to look for in a failed solution.
    values: Function | None = None

    @property
    def name(self) -> str:
        return self.solution.__name__

    @property
    def task(self) -> str:
        return inspect.getdoc(self.solution) or ""

    @property
    def summary(self) -> str:
        return self.task.splitlines()[0].split(". ")[0].rstrip(".")

    @property
    def parameters(self) -> list[str]:
        return list(inspect.signature(self.solution).parameters)

    @property
    def starter_code(self) -> str:
        return textwrap.dedent(self.starter).strip()

    def graded_on(self, seed: int) -> Sequence[Aspect]:
        """The aspects, each with its public cases and then, unless `seed` is 0, its hidden ones."""
        return [_aspect(make, self.call, seed) for make in self.aspects]

    def shares(self, seed: int = 0) -> dict[str, float]:
        """Each aspect's share of the marks. Where there are arrays, leaving them alone is one."""
        ordinary, *others = aspects = self.graded_on(seed)
        names = [aspect.name for aspect in others]
        if any(holds_arrays(case.inputs) for aspect in aspects for case in aspect.cases):
            names.append(UNCHANGED)
        rest = {name: (1 - ORDINARY_SHARE) / len(names) for name in names}
        return {ordinary.name: ORDINARY_SHARE if rest else 1.0} | rest

    def stub(self, in_notebook: bool = False) -> str:
        """The file that a student starts from."""
        about = {aspect.name: aspect.about for aspect in self.graded_on(0)}
        marks = [
            textwrap.fill(
                f"{share:4.0%}  {name}{': ' + about[name] if about.get(name) else ''}",
                width=100,
                initial_indent="#  ",
                subsequent_indent="#" + " " * 8,
            )
            for name, share in self.shares().items()
        ]
        task = self.task.replace("\\", "\\\\").replace('"""', '\\"""')
        return STUB.format(
            name=self.name,
            marks="\n".join(marks),
            commands="" if in_notebook else COMMANDS.format(name=self.name),
            parameters=", ".join(self.parameters),
            task=textwrap.indent(task, "    ").lstrip(),
            body=textwrap.indent(self.starter_code, "    "),
        )


@cache  # a whole class shares the cases, and so their answers
def _aspect(make: Function, call: Function, seed: int) -> Aspect:
    cases: dict[bytes, Case] = {}
    for each in dict.fromkeys([0, seed]):
        for inputs in make(np.random.default_rng(each)):
            cases.setdefault(pickle.dumps(inputs), Case(inputs, call, hidden=bool(each)))
    name, about = make.__name__.replace("_", " "), " ".join((make.__doc__ or "").split())
    return Aspect(name, about, list(cases.values()))
