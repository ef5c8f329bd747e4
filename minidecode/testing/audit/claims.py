"""The claim: the settings that an engine is said to use, as a distribution at each position.

It is built from the same stages as `generate`, so the two cannot drift apart.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from minidecode.decoders.adjustments import chain
from minidecode.decoders.blame import name_of
from minidecode.decoders.chance import Chance, wants_chance
from minidecode.decoders.hypothesis import Hypothesis
from minidecode.decoders.methods import Request
from minidecode.generation.settings import METHODS, SETTINGS, parse
from minidecode.generation.stages import Stages
from minidecode.model import Model
from minidecode.settings import FilterMethod, PenaltyMethod
from minidecode.step import Array, Step, Tokens, checked, softmax
from minidecode.testing.audit.rivals import OFF, ORDER, Sampler
from minidecode.testing.repeatable import RANDOM_FILTER, is_repeatable

# The settings that only reshape each token's distribution. A search has no such distribution.
CLAIMABLE = (
    *(each.setting.name for each in METHODS if isinstance(each, FilterMethod | PenaltyMethod)),
    *("do_sample", "min_new_tokens", "allowed_tokens", "adjust", "filters"),
)


class Claim:
    """`model` is None if there is only a step. `order` names the filters that apply first."""

    def __init__(
        self, model: Model | None, step: Step, given: Mapping[str, Any], order: Sequence[str]
    ) -> None:
        self.model = model
        request = _request(model, step, given)
        self.own_functions = [*request["adjust"], *request["filters"]]
        if random := [name_of(each) for each in self.own_functions if wants_chance(each)]:
            raise ValueError(f"{random[0]} is random, so it gives no one distribution to claim")

        stages = Stages(request, model.engine if model else None, self.history)
        if len(set(order)) < len(order) or not set(order) <= {*ORDER, *stages.filters}:
            raise ValueError(f"order must name filters, each once, such as {', '.join(ORDER)}")
        first = {name: stages.filters[name] for name in order if name in stages.filters}
        stages.filters = first | stages.filters
        adjustments = [adjust for _, adjust in stages.for_free_text((), Chance([0]))]
        split = len(stages.penalties) + len(request["adjust"])
        self.penalties, self.filters = chain(*adjustments[:split]), chain(*adjustments[split:])

        changed = {name: request[name] for name in request.changed if name != "do_sample"}
        self.extras = {name: value for name, value in changed.items() if name not in OFF}
        self.sampler = Sampler(
            **{name: value for name, value in changed.items() if name in OFF},
            order=tuple(name for name in dict.fromkeys([*order, *ORDER]) if name in ORDER),
            extras=bool(self.extras),
        )

    def history(self, prefix: Tokens) -> Tokens:
        """The tokens that a penalty counts."""
        return self.model.codec.history(prefix) if self.model else prefix

    def apply(self, logits: Array, parent: Hypothesis) -> tuple[Array, Array]:
        """The claimed probabilities (V,), and the logits as they were just before the filters."""
        penalised = checked(self.penalties(logits[None], [parent]))
        return softmax(checked(self.filters(penalised, [parent])))[0], penalised[0]

    def require_not_random(self, logits: Array, parent: Hypothesis) -> None:
        if self.own_functions and not is_repeatable(lambda: self.apply(logits, parent)[0], 8):
            raise ValueError(f"{RANDOM_FILTER}, so there is no one distribution to claim")


def _request(model: Model | None, step: Step, given: Mapping[str, Any]) -> Request:
    for name in given.keys() & SETTINGS.keys() - set(CLAIMABLE):
        raise ValueError(f"{name} cannot be part of a claim, which takes {', '.join(CLAIMABLE)}")
    if given.get("do_sample") is False:
        parse(given)  # which refuses a filter that needs sampling
        given = {**given, "temperature": 0}
    settings = parse({**given, "do_sample": True})
    values, bias = dict(settings.values), settings["logit_bias"] or {}
    if model:
        values["logit_bias"] = {model.codec.token_of(key): bias[key] for key in bias}
    elif values["min_new_tokens"] or any(isinstance(key, str) for key in bias):
        raise ValueError("min_new_tokens, and text in logit_bias, need a model and not a step")
    eos = model.eos if model else ()
    return Request(values, settings.changed, True, 1, eos, lambda: step, {}, None, ())
