"""The exercises in order: for each, its reference, and what about an answer counts."""

import inspect
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from minidecode import filters
from minidecode.decoders.sampling import inverse_cdf
from minidecode.homework import probes, references, standins
from minidecode.homework.exercises import decoding, filtering, networks
from minidecode.homework.mistakes import Function, known_mistakes, planted
from minidecode.homework.probes import Probe
from minidecode.step import Array, log_softmax, softmax

HEADER = """\
# Use NumPy and the standard library, and nothing from minidecode. Do not change the arrays that
# you are given. Lists will do for tuples, and float32 for float64. Add any helpers that you like.
#
# Try the example:  python -m doctest {name}.py
# Get a grade:      minidecode homework check . {name}

import numpy as np


def {name}({parameters}):
    \"""{task}\"""{body}"""


def numbers(answer: Any, probe: Probe) -> Array:
    return np.array(answer, dtype=float)


def distribution(answer: Any, probe: Probe) -> Array:
    """Log-probabilities, so that a shift, -1e9 for -inf and any tie-break all look the same."""
    logits = numbers(answer, probe)
    if logits.min() == logits.max() < -45:
        raise ValueError("no token is left")
    logprobs = np.maximum(log_softmax(logits), -45)
    return logprobs[np.lexsort((logprobs, probe[0]))]


def landing(answer: Any, probe: Probe) -> Array:
    """The tokens may be laid out in any order, so a single u need only land on a possible one."""
    probs, u = probe
    if u is standins.SWEEP:
        return numbers(answer, probe)
    return np.array(dict(enumerate(probs))[answer] > 0, dtype=float)


def beams(answer: Any, probe: Probe) -> Array:
    rows = [[*tokens, -1, total] if total > -np.inf else [-1] for tokens, total in answer]
    return numbers([number for row in rows for number in row], probe)


@dataclass(frozen=True)
class Exercise:
    solution: Function
    reference: Function
    view: Callable[[Any, Probe], Array] = numbers  # two answers agree if their views are close
    drive: Function = operator.call  # drive(function, *probe) -> an answer
    legend: str = ""  # how to show a probe that is not just the solution's arguments

    @property
    def name(self) -> str:
        return self.solution.__name__

    @property
    def summary(self) -> str:
        return str(self.solution.__doc__).splitlines()[0].split(". ")[0].rstrip(".")

    @property
    def is_bug_hunt(self) -> bool:
        return self.name.startswith("debug_")

    def probes(self, seed: int) -> list[Probe]:
        return list(getattr(probes, self.name)(np.random.default_rng(seed)))

    def stub(self) -> str:
        """The file that a student starts from."""
        _, task, body = inspect.getsource(self.solution).split('"""')
        buggy = self.is_bug_hunt and planted(body, known_mistakes(self.name)[:1])
        parameters = ", ".join(inspect.signature(self.solution).parameters)
        body = buggy or "\n    raise NotImplementedError\n"
        return HEADER.format(name=self.name, parameters=parameters, task=task, body=body)


LADDER = {
    exercise.name: exercise
    for exercise in [
        Exercise(filtering.softmax, softmax),
        Exercise(decoding.greedy, references.greedy),
        Exercise(
            decoding.inverse_cdf,
            lambda probs, u: standins.sweep(inverse_cdf, probs, u),
            landing,
            standins.sweep,
        ),
        Exercise(decoding.gumbel_max, references.gumbel_max),
        Exercise(filtering.temperature, filters.temperature, distribution),
        Exercise(filtering.top_k, filters.top_k, distribution),
        Exercise(filtering.top_p, filters.top_p, distribution),
        Exercise(filtering.min_p, filters.min_p, distribution),
        Exercise(filtering.repetition_penalty, filters.repetition_penalty, distribution),
        Exercise(filtering.no_repeat_ngram, filters.no_repeat_ngram, distribution),
        Exercise(decoding.sample, references.sample),
        Exercise(decoding.score, references.score),
        Exercise(decoding.beam_search, references.beam_search, beams),
        Exercise(decoding.length_penalty, references.beam_search, beams),
        Exercise(networks.gru_step, references.gru_step),
        Exercise(networks.causal_attention, references.causal_attention),
        Exercise(networks.rope, references.rope),
        Exercise(networks.grouped_query_attention, references.grouped_query_attention),
        Exercise(
            networks.kv_cache,
            references.kv_cache,
            drive=standins.replay,
            legend="prefixes = {}\n"
            "(one call each, with stand-in logits: [token, position, len(past), checksum of past])",
        ),
        Exercise(decoding.speculative_accept, references.speculative_accept),
        Exercise(filtering.debug_typical, filters.typical, distribution),
        Exercise(
            filtering.test_top_p,
            lambda suspect: "fails" if suspect.mistake else "passes",
            lambda answer, probe: np.array(["fails", "passes"].index(answer)),
            standins.try_suspect,
        ),
    ]
}


def chosen(names: Iterable[str]) -> list[Exercise]:
    """The exercises with these names, in the ladder's order. top-p and Top_P.py mean top_p."""
    wanted = {name.lower().replace("-", "_").removesuffix(".py") for name in names}
    if unknown := wanted - LADDER.keys():
        raise ValueError(f"there is no exercise {min(unknown)!r}. Choose from: {', '.join(LADDER)}")
    return [exercise for name, exercise in LADDER.items() if name in wanted]
