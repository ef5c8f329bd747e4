"""Measures of the user's own. Each gives a number for one output, and the table shows the mean."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence

from minidecode.comparing.measures import Outputs, References
from minidecode.comparing.results import is_taken
from minidecode.decoders.hypothesis import Completion

OwnMeasure = Callable[[str, Completion, list[str]], float]  # (prompt, output, references)
OwnMeasures = Mapping[str, OwnMeasure]  # by the name of the column


def checked_measures(measures: OwnMeasures) -> OwnMeasures:
    if not isinstance(measures, Mapping) or not all(isinstance(name, str) for name in measures):
        raise ValueError('measures must map names to functions, as in {"accuracy": accuracy}')
    for name, function in measures.items():
        if is_taken(name):
            raise ValueError(f"compare already reports {name!r}: give your measure another name")
        try:
            inspect.signature(function).bind("prompt", "output", "references")
        except TypeError:
            raise ValueError(
                f"measure {name!r} must be a function of (prompt, output, references)"
            ) from None
    return measures


def values_of(
    name: str,
    function: OwnMeasure,
    prompts: Sequence[str],
    outputs: Outputs,
    references: References,
) -> list[list[float]]:
    """One measure of each output, in a list for each prompt."""
    values: list[list[float]] = [[] for _ in prompts]
    for index, prompt in enumerate(prompts):
        for output in outputs[index]:
            value = function(prompt, output, list(references[index]) if references else [])
            if not hasattr(value, "__float__") or not math.isfinite(value):
                raise ValueError(
                    f"measure {name!r} must return a finite number, True or False, "
                    f"but for prompt {index + 1} it returned {value!r}"
                )
            values[index].append(float(value))
    return values
