"""The claim: the settings that an engine is said to use, as a distribution at each position.

It is built from the same adjustments as `generate`, so the two cannot drift apart.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from minidecode.decoders.adjustments import chain
from minidecode.decoders.hypothesis import Hypothesis
from minidecode.generation.generate import all_filters, builtin_filters, penalties
from minidecode.generation.keywords import SETTINGS
from minidecode.generation.settings import KEEPS_ALL, Settings, parse
from minidecode.loading.codec import Codec
from minidecode.step import Array, checked, softmax
from minidecode.testing.audit.rivals import OFF, ORDER, Sampler
from minidecode.testing.repeatable import RANDOM_FILTER, is_repeatable

# The settings that only reshape each token's distribution. A search has no such distribution.
CLAIMABLE = (
    *("logit_bias", "repetition_penalty", "frequency_penalty", "presence_penalty"),
    *("no_repeat_ngram_size", "temperature", *KEEPS_ALL),
    *("do_sample", "min_new_tokens", "allowed_tokens", "adjust", "filters"),
)


class Claim:
    """A bare step has no `codec`. `order` names the filters that apply first."""

    def __init__(self, codec: Codec | None, given: Mapping[str, Any], order: Sequence[str]) -> None:
        self.codec = codec
        settings = _settings(codec, given)
        self.own_functions = [*settings["adjust"], *settings["filters"]]

        builtin = builtin_filters(settings)
        if len(set(order)) < len(order) or not set(order) <= {*ORDER, *builtin}:
            raise ValueError(f"order must name filters, each once, such as {', '.join(ORDER)}")
        builtin = {name: builtin[name] for name in order if name in builtin} | builtin
        self.penalties = chain(*(adjust for _, adjust in penalties(settings, codec, {})))
        self.filters = chain(*(adjust for _, adjust in all_filters(settings, builtin)))

        changed = {
            name: settings[name]
            for name in settings.changed
            if name != "do_sample" and settings[name] != KEEPS_ALL.get(name)
        }
        self.extras = {name: value for name, value in changed.items() if name not in OFF}
        self.sampler = Sampler(
            **{name: value for name, value in changed.items() if name in OFF},
            order=tuple(name for name in dict.fromkeys([*order, *ORDER]) if name in ORDER),
            extras=bool(self.extras),
        )

    def apply(self, logits: Array, parent: Hypothesis) -> tuple[Array, Array]:
        """The claimed probabilities (V,), and the logits as they were just before the filters."""
        penalised = checked(self.penalties(logits[None], [parent]))
        return softmax(checked(self.filters(penalised, [parent])))[0], penalised[0]

    def require_not_random(self, logits: Array, parent: Hypothesis) -> None:
        if self.own_functions and not is_repeatable(lambda: self.apply(logits, parent)[0], 8):
            raise ValueError(f"{RANDOM_FILTER}, so there is no one distribution to claim")


def _settings(codec: Codec | None, given: Mapping[str, Any]) -> Settings:
    if others := [name for name in given if name in SETTINGS and name not in CLAIMABLE]:
        raise ValueError(f"{others[0]} cannot be part of a claim, but {', '.join(CLAIMABLE)} can")
    if given.get("do_sample") is False:
        parse(given)  # which refuses a filter that needs sampling
        given = {**given, "temperature": 0}
    settings = parse({**given, "do_sample": True})
    has_text = any(isinstance(key, str) for key in settings["logit_bias"] or {})
    if not codec and (settings["min_new_tokens"] or has_text):
        raise ValueError("min_new_tokens, and text in logit_bias, need a model and not a step")
    return settings
