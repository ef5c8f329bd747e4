"""What the settings of `generate` mean: which decoder runs, and how its scores are changed.

    penalties -> the user's adjustments -> filters -> the user's filters -> the decoder -> reranking

To add a method, declare its setting in keywords.py, and add its line here.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from minidecode import filters
from minidecode.decoders import mmi
from minidecode.decoders.adjustments import chain, each_row, on_logprobs, one_filter, unshifted
from minidecode.decoders.astar import a_star
from minidecode.decoders.beam import beam_search
from minidecode.decoders.constraints import constrain
from minidecode.decoders.contrastive import contrast
from minidecode.decoders.diverse import diverse_beam_search
from minidecode.decoders.exact import exact_search
from minidecode.decoders.greedy import greedy
from minidecode.decoders.gumbel import stochastic_beam_search
from minidecode.decoders.hypothesis import Adjust, Completion, Hypothesis, Record
from minidecode.decoders.mirostat import mirostat
from minidecode.decoders.own import RandomStreams, checked_records, name_of, random_parameters
from minidecode.decoders.particles import sequential_monte_carlo
from minidecode.decoders.rerank import expected_utilities, mean_logprob, overlap
from minidecode.decoders.sampling import sample
from minidecode.decoders.speculative import draft_model, prompt_lookup, speculate
from minidecode.generation.jobs import Job
from minidecode.generation.settings import KEEPS_ALL, Settings
from minidecode.loading.codec import Codec
from minidecode.step import Array, Step, Tokens

Named = list[tuple[str, Adjust]]  # adjustments in order, with names for errors and for `show`


class SecondModel(NamedTuple):
    """The model that "draft", "amateur" or "mmi" consults, with a cache of its own."""

    step: Step
    context: int


def decode(
    settings: Settings,
    job: Job,
    step: Step,
    adjust: Adjust,
    random: RandomStreams,
    draft: SecondModel | None,
) -> Iterator[Record]:
    """Call the decoder that the settings ask for."""
    prompt, stopping, count = job.prompt, job.stopping, job.count
    beams, groups = settings["num_beams"], settings["num_beam_groups"]
    ranking = settings["length_penalty"], settings["early_stopping"]
    if own := settings["decoder"]:
        arguments = random.arguments(random_parameters(own))
        return checked_records(partial(own, step, prompt, stopping, **arguments), adjust, count)
    if groups > 1:
        width, penalty = beams // groups, settings["diversity_penalty"] or 1.0
        return diverse_beam_search(step, prompt, stopping, width, groups, penalty, adjust, *ranking)
    if beams > 1:
        return beam_search(step, prompt, stopping, beams, adjust, *ranking)
    if settings["exact_search"]:
        return exact_search(step, prompt, stopping, settings["exact_search"], adjust, count)
    if budget := settings["best_first"]:
        return a_star(step, prompt, stopping, budget, adjust, count, settings["heuristic"])
    if size := settings["particles"]:
        choose, must_end = random.choose, bool(settings.grammar)
        return sequential_monte_carlo(step, prompt, stopping, choose, size, adjust, count, must_end)
    if settings["sampler"] == "stochastic-beam":
        rng = np.random.default_rng(job.seed)
        return stochastic_beam_search(step, prompt, stopping, count, rng, adjust)
    if settings["mirostat"] is not None:
        return mirostat(step, prompt, stopping, random.choose, settings["mirostat"], adjust)
    if settings.speculates:
        if not settings.samples:
            adjust = chain(adjust, _best_only)
        if draft:
            most = settings["num_assistant_tokens"]
            propose = draft_model(draft.step, most, adjust, draft.context)
        else:
            propose = prompt_lookup(settings["prompt_lookup_num_tokens"])
        return speculate(step, prompt, stopping, random.choose, propose, adjust)
    if settings.samples:
        return sample(step, prompt, stopping, random.choose, adjust, sequences=range(count))
    return greedy(step, prompt, stopping, adjust)


def penalties(
    settings: Settings,
    codec: Codec | None,
    second_models: Mapping[str, SecondModel],
    random: RandomStreams | None = None,
    grammar: Adjust | None = None,
) -> Named:
    """The adjustments that work under any decoder. A bare step has no `codec`."""
    named: Named = []

    def output(h: Hypothesis) -> Tokens:
        return h.tokens

    def whole_text(h: Hypothesis) -> Tokens:
        return codec.history(h.prefix) if codec else h.prefix

    def add(name: str, penalty: Callable[..., Array], seen: Callable[[Hypothesis], Tokens]) -> None:
        if name in settings.changed:
            named.append((name, _penalise(penalty, seen, settings[name])))

    if bias := settings["logit_bias"]:
        bias = {codec.token_of(key): bias[key] for key in bias} if codec else bias
        named.append(("logit_bias", lambda scores, hypotheses: filters.logit_bias(scores, bias)))
    add("repetition_penalty", filters.repetition_penalty, whole_text)
    if settings.searches and "repetition_penalty" in settings.changed:
        # This penalty depends on the sign of a score. In a search, transformers applies it to
        # log-probabilities, and so must we if the beams are to be the same.
        names, adjustments = zip(*named)
        named = [(" and ".join(names), on_logprobs(chain(*adjustments)))]
    add("frequency_penalty", filters.frequency_penalty, output)
    add("presence_penalty", filters.presence_penalty, output)
    add("no_repeat_ngram_size", filters.no_repeat_ngram, whole_text)
    add("min_new_tokens", partial(filters.min_length, eos=codec.eos if codec else ()), output)
    if grammar:
        named.append((settings.grammar, grammar))
    if settings["allowed_tokens"]:
        named.append(("allowed_tokens", constrain(settings["allowed_tokens"])))
    if amateur := second_models.get("amateur"):
        named.append(("amateur", contrast(amateur.step, plausibility=settings["plausibility"])))
    if codec and settings["mmi"] == "antilm":
        weight = 0.5 if settings["mmi_weight"] is None else settings["mmi_weight"]
        named.append(("mmi", mmi.antilm(second_models["mmi"].step, codec.bos, weight)))
    return named + [(name_of(own), each_row(own, random)) for own in settings["adjust"]]


def builtin_filters(settings: Settings) -> dict[str, filters.Filter]:
    """The filters that are on, in order. A temperature of 0 is not one: it picks the token."""
    functions: dict[str, Callable[[Array, Any], Array]] = {
        "temperature": filters.temperature,
        "top_k": filters.top_k,
        "top_p": filters.top_p,
        "min_p": filters.min_p,
        "typical_p": filters.typical,
        "epsilon_cutoff": filters.epsilon,
        "eta_cutoff": filters.eta,
    }
    off = {"temperature": 0, **KEEPS_ALL}
    return {
        name: partial(_with_value, function, settings[name])
        for name, function in functions.items()
        if settings[name] not in (None, off.get(name))
    }


def all_filters(
    settings: Settings, builtin: Mapping[str, filters.Filter], random: RandomStreams | None = None
) -> Named:
    """The `builtin` filters, then the user's own, and last a temperature of 0."""
    named = [(name, _of_logits(function)) for name, function in builtin.items()]
    named += [(name_of(own), one_filter(own, random)) for own in settings["filters"]]
    if settings.samples and settings["temperature"] == 0:
        named.append(("temperature 0", _best_only))
    if settings["decoder"] or settings["particles"]:  # a total or a weight would count any shift
        return [(name, unshifted(adjust)) for name, adjust in named]
    return named


def rerank(
    settings: Settings,
    codec: Codec,
    second_models: Mapping[str, SecondModel],
    prompt: Tokens,
    results: Sequence[Completion],
) -> list[dict[str, float]] | None:
    """The new score of each result, as the named terms that add up to it. None keeps the order."""
    if settings["best_of"]:
        name = "reward" if settings["reward"] else "mean log-probability"
        reward = settings["reward"] or mean_logprob
        return [{name: reward(result)} for result in results]
    if settings["mbr"]:
        texts, utility = [result.text for result in results], settings["utility"] or overlap
        return [{"expected utility": mean} for mean in expected_utilities(texts, utility)]
    if settings["mmi"] == "bidi":
        weight = 3.0 if settings["mmi_weight"] is None else settings["mmi_weight"]
        replies, message = codec.reverse(prompt, [result.tokens for result in results])
        logprobs = mmi.backward_logprobs(second_models["mmi"].step, replies, message)
        return [
            {"beam score": result.score, f"{weight:g} × log p(message | reply)": weight * logprob}
            for result, logprob in zip(results, logprobs)
        ]
    return None


def _penalise(
    penalty: Callable[..., Array], seen: Callable[[Hypothesis], Tokens], value: Any
) -> Adjust:
    """Each row has seen other tokens, so a penalty is given one at a time, as (1, V)."""
    return lambda scores, hypotheses: np.concatenate(
        [penalty(row[None], seen(h), value) for row, h in zip(scores, hypotheses)]
    )


def _with_value(function: Callable[[Array, Any], Array], value: Any, logits: Array) -> Array:
    return function(logits, value)


def _of_logits(function: filters.Filter) -> Adjust:
    return lambda scores, hypotheses: function(scores)


def _best_only(scores: Array, hypotheses: Sequence[Hypothesis]) -> Array:
    return filters.top_k(scores, 1)
