"""What to show of a `Run`, whichever decoder its settings chose."""

from collections.abc import Callable, Iterable
from itertools import chain, count
from typing import Any, TextIO

from minidecode.decoders.blame import name_of
from minidecode.decoders.hypothesis import Hypothesis, Record, answer
from minidecode.decoders.methods import DecoderMethod, RerankMethod
from minidecode.generation.run import Run
from minidecode.generation.settings import settings_of, turned_on
from minidecode.show.draws import Draws
from minidecode.show.frames import Frame, search_frame
from minidecode.show.labels import Labels
from minidecode.step import DeadEnd

Framer = Callable[[Record], Iterable[Frame]]


def explain(run: Run, file: TextIO | None = None) -> None:
    """Print a table for each step, as the run goes. Nothing is kept, so there is no limit."""
    frames = framer(run, Labels(run.codec))
    run.watchers.append(lambda record: print(*frames(record), sep="\n", file=file, flush=True))


def framer(run: Run, labels: Labels) -> Framer:
    if len(run.starts) != 1:
        raise ValueError(f"a replay or an explanation shows one prompt, not {len(run.starts)}")
    return search_framer(labels) if searches(run) else Draws(run, labels)


def search_framer(labels: Labels) -> Framer:
    steps = count(1)
    return lambda record: [search_frame(next(steps), record, labels)]


def searches(run: Run) -> bool:
    """Whether hypotheses may compete, so that a tree says more than the running text."""
    return bool(run.plan.method.width or run.settings["decoder"])


def details(run: Run) -> list[str]:
    """The model, and the settings that were changed. A function or a model goes by its name."""

    def describe(value: Any) -> str:
        if isinstance(value, tuple) and all(map(callable, value)):
            return ", ".join(map(name_of, value))
        return name_of(value) if callable(value) else repr(getattr(value, "name", value))

    changed = [f"{name}={describe(run.settings[name])}" for name in run.settings.changed]
    return [run.codec.name, *changed]


def greedy_rival(run: Run) -> Hypothesis | None:
    """What greedy decoding finds in place of a search, under the same limits and penalties."""
    if run.settings.samples or not searches(run):
        return None
    methods = turned_on(run.settings, DecoderMethod), turned_on(run.settings, RerankMethod)
    own = [setting.name for method in chain(*methods) for setting in settings_of(method)]
    try:
        return answer(run.again(without=[*own, "num_return_sequences"]).records)[0]
    except DeadEnd:  # a search can get round one
        return None
