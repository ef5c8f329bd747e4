"""Check the settings of one call: each value, and then that they make sense together."""

import difflib
from collections.abc import Mapping
from typing import Any

from minidecode.decoders.own import random_parameters
from minidecode.generation.keywords import MAX_BEAMS, SETTINGS
from minidecode.generation.kinds import validated

# The value at which each of these filters keeps every token.
KEEPS_ALL = dict(top_k=0, top_p=1, min_p=0, typical_p=1, epsilon_cutoff=0, eta_cutoff=0)  # noqa: C408
# Each of these would be ignored without the other.
NEEDS = {
    "plausibility": "amateur",
    "mmi_weight": "mmi",
    "length_penalty": "num_beams",
    "early_stopping": "num_beams",
    "num_beam_groups": "num_beams",
    "diversity_penalty": "num_beam_groups",
    "num_assistant_tokens": "draft",
    "heuristic": "best_first",
    "reward": "best_of",
    "utility": "mbr",
}
# Each of these picks a decoder, as sampler="stochastic-beam" does.
DECODERS = [
    *("num_beams", "exact_search", "best_first", "particles", "mirostat", "decoder"),
    *("draft", "prompt_lookup_num_tokens"),
]
GRAMMARS = ["regex", "json_schema"]
RERANKERS = ["best_of", "mbr"]


def parse(given: Mapping[str, Any]) -> "Settings":
    """Check what a caller passed, and fill in the defaults."""
    if unknown := [name for name in given if name not in SETTINGS]:
        near = difflib.get_close_matches(unknown[0], SETTINGS, 1)
        raise ValueError(": try ".join([f"there is no setting {unknown[0]}", *near]))
    settings = Settings(
        {name: validated(name, given.get(name), s.kind, s.default) for name, s in SETTINGS.items()}
    )
    _refuse_conflicts(settings)
    return settings


class Settings(dict[str, Any]):
    """The value of every setting, by name, and what follows from them."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.changed = [name for name in SETTINGS if self[name] != SETTINGS[name].default]
        self.grammar = next((name for name in GRAMMARS if name in self.changed), "")
        self.budget: int = self["exact_search"] or self["best_first"]  # in prefixes
        self.searches: bool = self["num_beams"] > 1 or self.budget > 0
        self.speculates = "draft" in self.changed or "prompt_lookup_num_tokens" in self.changed
        self.samples = bool(_reasons_to_sample(self))  # whether tokens are drawn at random
        # How many sequences to decode for each prompt, before any reranking.
        self.count: int = self["best_of"] or self["mbr"] or self["num_return_sequences"]
        # How many sequences the decoder holds at once, if one call of it finds all of the results.
        self.width: int | None = None
        if self["num_beams"] > 1:
            self.width = self["num_beams"]
        elif self["particles"]:
            self.width = self["particles"]
        elif self.budget or self["sampler"] == "stochastic-beam":
            self.width = self.count


def _reasons_to_sample(settings: Settings) -> list[str]:
    """The names of the settings that turn sampling on."""
    names = [name for name in ("do_sample", "temperature") if settings[name]]  # 0 is greedy
    # A filter that keeps every token samples like any other, but it conflicts with nothing.
    not_sampling = (
        settings.searches or settings["do_sample"] is False or settings["temperature"] == 0
    )
    for name, keeps_all in KEEPS_ALL.items():
        if name in settings.changed and not (not_sampling and settings[name] == keeps_all):
            names.append(name)
    others = ["filters", "sampler", "mirostat", "particles"]
    if not settings.searches:  # or else they rerank what the search finds
        others += RERANKERS
    names += [name for name in others if name in settings.changed]
    if settings["decoder"] and random_parameters(settings["decoder"]):
        names.append("decoder")
    return names


def _refuse_conflicts(settings: Settings) -> None:
    changed, reasons = settings.changed, _reasons_to_sample(settings)
    if reasons and settings["do_sample"] is False:
        raise ValueError(f"{reasons[0]} needs sampling, but do_sample is false")
    for name, needed in NEEDS.items():
        if name in changed and needed not in changed:
            raise ValueError(f"{name} would be ignored without {needed}")

    decoders = [name for name in DECODERS if name in changed]
    if settings["sampler"] == "stochastic-beam":
        decoders.append("sampler")
    _refuse_several(decoders)
    rerankers = [name for name in RERANKERS if name in changed]
    _refuse_several([*rerankers, "mmi='bidi'"] if settings["mmi"] == "bidi" else rerankers)
    _refuse_several([name for name in (*GRAMMARS, "choices", "stop") if name in changed])
    _refuse_several([name for name in ("choices", "min_new_tokens") if name in changed])
    if settings.searches and reasons:
        raise ValueError(
            f"{decoders[0]} and {reasons[0]} cannot be used together, since a search does not "
            "sample. To change its scores, use adjust"
        )

    if settings["num_beams"] % settings["num_beam_groups"]:
        raise ValueError("num_beams must be a multiple of num_beam_groups")
    if settings["diversity_penalty"] == 0:
        raise ValueError("diversity_penalty must be above 0, or every group finds the same outputs")
    if settings["mmi"] == "bidi" and settings["num_beams"] == 1:
        raise ValueError("mmi='bidi' reranks a list of beams: set num_beams above 1")
    added = [-settings["frequency_penalty"], -settings["presence_penalty"]]
    added += (settings["logit_bias"] or {}).values()
    if settings.budget and (max(added) > 0 or settings["amateur"] or settings["mmi"]):
        raise ValueError(
            f"{decoders[0]} needs scores that only fall, which rules out a positive logit_bias, "
            "a negative penalty, amateur and mmi"
        )

    if settings.width and settings.width > MAX_BEAMS:
        raise ValueError(f"this search returns at most {MAX_BEAMS:,} sequences")
    decoded = settings.count if settings.samples or settings["decoder"] else settings.width or 1
    if rerankers:
        if settings.count > decoded:
            raise ValueError(f"{rerankers[0]} reranks the best beams, so it is at most num_beams")
        decoded = settings.count
    if (wanted := settings["num_return_sequences"]) > decoded:
        raise ValueError(
            f"num_return_sequences is {wanted}, but only {decoded} would be decoded: "
            "set do_sample, or raise num_beams, best_of or mbr"
        )


def _refuse_several(names: list[str]) -> None:
    if len(names) > 1:
        raise ValueError(f"{names[0]} and {names[1]} cannot be used together")
