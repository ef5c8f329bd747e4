"""How a file offers its algorithm to `generate`: by a list `METHODS`, of the classes below.

A method names its settings. The first one turns it on, and the others are refused without that one.
Its `build` then makes what a user could have passed to `generate` by hand. The options, their
checks, the replay page's title and the choice of decoder all follow from these lists. Filters and
penalties are declared in the same way, with the two classes in minidecode/settings.py.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from minidecode.decoders.hypothesis import Adjust, Completion, Record
from minidecode.settings import Setting
from minidecode.step import Step, Tokens

MAX_BEAMS, MAX_SEQUENCES = 1000, 100_000

# Called as decoder(step, prompt, stopping, adjust=adjust). If it has a parameter named `choose` or
# `rng`, that is passed too, and follows the seed.
Decoder = Callable[..., Iterator[Record]]
# From a prompt's results, the named parts of each one's new score. The score is their sum.
Reranker = Callable[[Tokens, Sequence[Completion]], list[dict[str, float]]]


@dataclass(frozen=True)
class Settings:
    """The checked settings of one call. settings["top_p"] is a value, or else its default."""

    values: Mapping[str, Any]
    changed: Sequence[str]  # the names of those that are not at their defaults
    samples: bool  # whether tokens are drawn at random
    count: int  # how many sequences to decode for each prompt, before any reranking

    def __getitem__(self, name: str) -> Any:
        return self.values[name]


class SecondModel(NamedTuple):
    step: Step
    context: int


@dataclass(frozen=True)
class Request(Settings):
    """The settings, and what else a method may need in order to be built."""

    eos: Tokens
    new_step: Callable[[], Step]  # the model, with a cache of its own
    models: Mapping[str, SecondModel]  # those that the settings name, such as "draft"
    # If the model also learnt to write a message from its reply: (prompt, reply) -> the prefix that
    # asks for the message, and the message.
    reverse: Callable[[Tokens, Tokens], tuple[Tokens, Tokens]] | None
    empty_prompt: Tokens


@dataclass(frozen=True, kw_only=True, eq=False)
class Method:
    settings: Sequence[Setting]
    when: str | None = None  # if given, the first setting turns it on only with this value
    check: Callable[[Settings], None] | None = None  # refuses settings that make no sense together

    @property
    def name(self) -> str:
        return self.settings[0].name


@dataclass(frozen=True, kw_only=True, eq=False)
class AdjustMethod(Method):
    """Changes the scores that any decoder sees."""

    build: Callable[[Request], Adjust]


@dataclass(frozen=True, kw_only=True, eq=False)
class DecoderMethod(Method):
    title: str
    build: Callable[[Request, np.random.Generator], Decoder]  # the generator follows the seed
    samples: bool | None = None  # True turns sampling on, False refuses it, and None allows it
    width: Callable[[Settings], int] | None = None  # for a search: how many results one run finds
    budget: Callable[[Settings], int] | None = None  # its most prefixes, if not width * length
    replaces: str | None = None  # a method that must be on too, and whose place this one takes
    batches: bool = True  # False if it sends the step prefixes that its last record did not list
    # For a search, sentences for the replay page: why a likelier candidate can lose, and why a new
    # hypothesis that has not finished may be dropped.
    how_it_ranks: Callable[[Settings], str] | None = None
    why_it_drops: Callable[[Settings], str] | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class RerankMethod(Method):
    """Ranks the finished results anew."""

    rule: str  # how, in a sentence
    build: Callable[[Request], Reranker]
    samples: bool = False  # if True, its first setting says how many samples to draw
