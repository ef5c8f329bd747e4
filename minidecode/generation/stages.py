"""The adjustments that some settings ask for, by name and in the order that they apply."""

from collections.abc import Callable, Sequence

import numpy as np

from minidecode import filters
from minidecode.decoders import choices
from minidecode.decoders.adjustments import (
    chain,
    each_row,
    on_logprobs,
    one_filter,
    renormalised,
)
from minidecode.decoders.blame import name_of
from minidecode.decoders.chance import Chance
from minidecode.decoders.constraints import starting_with
from minidecode.decoders.hypothesis import Adjust, Hypothesis
from minidecode.decoders.methods import AdjustMethod, Request, Settings
from minidecode.generation.engine import Engine
from minidecode.generation.journal import Journal
from minidecode.generation.settings import decoder_of, turned_on
from minidecode.settings import FilterMethod, PenaltyMethod
from minidecode.step import Array, Step, Tokens

Stage = tuple[str, Adjust]


def builtin_filters(settings: Settings, engine: Engine | None = None) -> dict[str, filters.Filter]:
    """The filters that are on. A temperature of 0 is not among them, since it picks the token."""
    named = {
        method.setting.name: _bound(method.function, settings[method.setting.name], engine)
        for method in turned_on(settings, FilterMethod)
    }
    if settings["temperature"] == 0:
        del named["temperature"]
    return named


def _bound(function: Callable[..., Array], value: object, engine: Engine | None) -> filters.Filter:
    return engine.quick_filter(function, value) if engine else lambda x: function(x, value)


class Stages:
    """penalties and constraints -> the user's adjustments -> filters -> the user's filters"""

    def __init__(
        self, request: Request, engine: Engine | None, history: Callable[[Tokens], Tokens]
    ) -> None:
        self.request, self.engine, self.history = request, engine, history
        self.filters = builtin_filters(request, engine)
        self.picks = request.samples and request["temperature"] == 0
        self.best_only = _of_logits(_bound(filters.top_k, 1, engine))
        self.penalties: list[Stage] = [
            (method.setting.name, self._penalty(method))
            for method in turned_on(request, PenaltyMethod)
        ]
        if decoder_of(request).samples is False and "repetition_penalty" in request.changed:
            # This penalty depends on the sign of a score. In a search, transformers applies it to
            # log-probabilities, and so must we if the beams are to be the same.
            # The penalties after it only add or ban, so they keep stages of their own.
            names = [name for name, _ in self.penalties]
            end = names.index("repetition_penalty") + 1
            together = on_logprobs(_chained(self.penalties[:end]))
            self.penalties[:end] = [(" and ".join(names[:end]), together)]
        self.penalties += [(m.name, m.build(request)) for m in turned_on(request, AdjustMethod)]

    def for_free_text(self, first_tokens: Tokens, chance: Chance) -> list[Stage]:
        """`first_tokens` are those that token healing allows, if the prompt was healed."""
        healing = [("token healing", starting_with(first_tokens))] if first_tokens else []
        builtin = [(name, _of_logits(function)) for name, function in self.filters.items()]
        return healing + self._adjustments(chance) + self._filters(builtin, chance)

    def for_choices(self, steer: Adjust, chance: Chance) -> list[Stage]:
        """`steer` comes from `to_answers`, which has applied the other stages already."""
        return [("choices", steer), *self._filters([], chance)]

    def to_answers(
        self, step: Step, prompt: Tokens, answers: Sequence[Tokens], chance: Chance, log: Journal
    ) -> Adjust:
        """Score the whole answers, filter that distribution, and steer the decoder by it."""
        request, adjustments = self.request, self._adjustments(chance)
        wants_one = not (request.samples or request["decoder"] or decoder_of(request).width)
        only_the_best = wants_one and not adjustments
        logprobs = choices.answer_logprobs(
            step, prompt, answers, request.eos, _chained(adjustments), only_the_best
        )
        scores = np.array([list(logprobs.values())])
        for function in self.filters.values():
            scores = function(scores)
        if log.kept:
            log.choices.update(zip(logprobs, zip(logprobs.values(), scores[0].tolist())))
        logprobs = dict(zip(logprobs, scores[0].tolist()))
        return choices.towards(logprobs, sampling=request.samples and not self.picks)

    def _adjustments(self, chance: Chance) -> list[Stage]:
        own = [(name_of(each), each_row(each, chance)) for each in self.request["adjust"]]
        return self.penalties + own

    def _filters(self, builtin: list[Stage], chance: Chance) -> list[Stage]:
        own = [(name_of(each), one_filter(each, chance)) for each in self.request["filters"]]
        # A temperature of 0 leaves one token, so any filter after it would have nothing to do.
        pick = [("temperature 0", self.best_only)] * self.picks
        if self.request["decoder"]:  # it may be a search
            return [(name, renormalised(adjust)) for name, adjust in builtin + own + pick]
        return builtin + own + pick

    def _penalty(self, method: PenaltyMethod) -> Adjust:
        value = self.request[method.setting.name]
        function = self.engine.quick_penalty(method.function) if self.engine else method.function

        def penalise(scores: Array, hypotheses: Sequence[Hypothesis]) -> Array:
            if method.tokens is None:
                return method.function(scores, value)
            rows = []
            for row, h in zip(scores, hypotheses):
                before = () if method.tokens == "output" else self.history(h.prompt)
                rows.append(function(row, before + h.tokens, value))
            return np.stack(rows)

        return penalise


def _of_logits(function: filters.Filter) -> Adjust:
    return lambda scores, hypotheses: function(scores)


def _chained(stages: Sequence[Stage]) -> Adjust:
    return chain(*(adjust for _, adjust in stages))
