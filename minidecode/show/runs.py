"""What to show of a `Run`, whichever decoder its settings chose."""

from collections.abc import Callable, Iterable
from itertools import count
from typing import Any, TextIO

from minidecode.decoders.hypothesis import Hypothesis, Record, answer
from minidecode.generation.run import Run
from minidecode.generation.settings import Settings
from minidecode.show.draws import Draws
from minidecode.show.frames import Frame, search_frame
from minidecode.show.labels import Labels
from minidecode.step import DeadEnd

Framer = Callable[[Record], Iterable[Frame]]
SEARCH_SETTINGS = ["num_beams", "length_penalty", "early_stopping", "num_beam_groups"]
SEARCH_SETTINGS += ["diversity_penalty", "exact_search", "num_return_sequences"]


def explain(run: Run, file: TextIO | None = None) -> None:
    """Print a table for each step, as the run goes. Nothing is kept, so there is no limit."""
    frames = framer(run, Labels(run.model))
    run.watchers.append(lambda record: print(*frames(record), sep="\n", file=file, flush=True))


def framer(run: Run, labels: Labels) -> Framer:
    if len(run.prompts) != 1:
        raise ValueError(f"a replay or an explanation shows one prompt, not {len(run.prompts)}")
    return search_framer(labels) if searches(run.settings) else Draws(run, labels)


def search_framer(labels: Labels) -> Framer:
    steps = count(1)
    return lambda record: [search_frame(next(steps), record, labels)]


def searches(s: Settings) -> bool:
    """Whether hypotheses compete, so that a tree says more than the running text."""
    return s.num_beams > 1 or s.exact_search > 0 or s.sampler == "stochastic-beam"


def title(s: Settings) -> str:
    names = {
        "Exact search": s.exact_search,
        "Diverse beam search": s.num_beam_groups > 1,
        "Beam search": s.num_beams > 1,
        "Stochastic beam search": s.sampler == "stochastic-beam",
        "Speculative decoding": s.speculates,
        "Sampling": s.samples,
    }
    return next((name for name, chosen in names.items() if chosen), "Greedy decoding")


def details(run: Run) -> list[str]:
    """The model, and the settings that were changed. A function has no short text to show."""

    def describe(name: str, value: Any) -> str:
        value = getattr(value, "name", value)
        return name if callable(value) or name == "filters" else f"{name}={value!r}"

    changed = [describe(name, getattr(run.settings, name)) for name in run.settings.changed]
    return [run.model.name, *changed]


def greedy_rival(run: Run) -> Hypothesis | None:
    """What greedy decoding finds in place of a search, under the same limits and penalties."""
    s = run.settings
    if s.samples or not searches(s):
        return None
    left_out = SEARCH_SETTINGS + ["mmi", "mmi_weight"] * (s.mmi == "bidi")
    same = {name: getattr(s, name) for name in s.changed if name not in left_out}
    try:
        return answer(run.model.start(run.prompts[0], step=run.step, **same).records)[0]
    except DeadEnd:  # a search can get round one
        return None
