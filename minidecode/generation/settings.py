"""Gather the settings that the methods declare, and check those of one call."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from minidecode import filters
from minidecode.decoders.chance import wants_chance
from minidecode.decoders.greedy import GREEDY
from minidecode.decoders.methods import (
    MAX_BEAMS,
    MAX_SEQUENCES,
    AdjustMethod,
    DecoderMethod,
    Method,
    RerankMethod,
    Settings,
)
from minidecode.decoders.sampling import SAMPLING
from minidecode.discovery import modules_with
from minidecode.settings import (
    FLAG,
    FilterMethod,
    Functions,
    Number,
    PenaltyMethod,
    Setting,
    Texts,
)

AnyMethod = Method | FilterMethod | PenaltyMethod
Kind = TypeVar("Kind", bound=AnyMethod)

# The settings that belong to no one method.
GENERAL = [
    Setting(
        "max_new_tokens",
        None,
        Number(1, whole=True),
        "The most tokens to generate. By default 50, or 256 in a chat.",
    ),
    Setting("stop", (), Texts(), "End the output just before this text."),
    Setting(
        "num_return_sequences",
        1,
        Number(1, MAX_SEQUENCES, whole=True),
        "How many results to give for each prompt.",
    ),
    Setting(
        "seed", None, Number(0, 2**128, whole=True), "The same seed gives the same random draws."
    ),
    Setting(
        "do_sample",
        None,
        FLAG,
        "Draw each token at random. A temperature or a filter turns this on by itself.",
    ),
    Setting("choices", (), Texts(), "Answer with one of these texts, comparing them whole."),
    Setting(
        "token_healing",
        None,
        FLAG,
        "Treat the prompt's last token as the start of a longer one. By default, this is done "
        "only for a final space, which would otherwise spoil the result.",
    ),
    Setting(
        "adjust",
        (),
        Functions(),
        "Your own function (scores, prompt ids, output ids) -> new scores, for any decoder.",
    ),
    Setting(
        "filters",
        (),
        Functions(),
        "Your own function logits -> new logits. It applies last, and turns sampling on.",
    ),
]
INCOMPATIBLE = [("choices", "stop"), ("choices", "min_new_tokens")]

METHODS: list[AnyMethod] = [
    method
    for module in (filters, *modules_with("METHODS", "minidecode.decoders"))
    for method in module.METHODS
]
KINDS = [PenaltyMethod, AdjustMethod, FilterMethod, DecoderMethod, RerankMethod]
METHODS.sort(key=lambda method: KINDS.index(type(method)))  # the order in which they act


def settings_of(method: AnyMethod) -> Sequence[Setting]:
    return method.settings if isinstance(method, Method) else [method.setting]


SETTINGS = {
    setting.name: setting
    for setting in [*GENERAL, *(each for method in METHODS for each in settings_of(method))]
}


def parse(given: Mapping[str, Any]) -> Settings:
    """Check what a caller passed. None stands for the default."""
    for name in given.keys() - SETTINGS.keys():
        hint = "".join(f": try {near}" for near in difflib.get_close_matches(name, SETTINGS, 1))
        raise ValueError(f"there is no setting {name}{hint}")
    values = {name: setting.check(given.get(name)) for name, setting in SETTINGS.items()}
    changed = [name for name, setting in SETTINGS.items() if values[name] != setting.default]
    so_far = Settings(values, changed, samples=False, count=values["num_return_sequences"])
    reasons = _reasons_to_sample(so_far)
    drawn = [values[method.name] for method in turned_on(so_far, RerankMethod) if method.samples]
    settings = Settings(values, changed, bool(reasons), max(drawn, default=so_far.count))
    _check_together(settings, reasons)
    return settings


def turned_on(settings: Settings, kind: type[Kind]) -> list[Kind]:
    """The methods of one kind that the settings ask for, in the order declared."""

    def is_on(method: AnyMethod) -> bool:
        name = settings_of(method)[0].name
        return name in settings.changed and getattr(method, "when", None) in (None, settings[name])

    return [method for method in METHODS if isinstance(method, kind) and is_on(method)]


def decoder_of(settings: Settings) -> DecoderMethod:
    methods = turned_on(settings, DecoderMethod)
    replaced = {method.replaces for method in methods}
    methods = [method for method in methods if method.name not in replaced]
    _refuse_several([method.name for method in methods])
    return methods[0] if methods else SAMPLING if settings.samples else GREEDY


def _reasons_to_sample(settings: Settings) -> list[str]:
    """The names of the settings that turn sampling on."""
    names = ["do_sample"] * bool(settings["do_sample"])
    names += [method.setting.name for method in turned_on(settings, FilterMethod)]
    if settings["temperature"] == 0:  # that is greedy decoding
        names.remove("temperature")
    names += [name for name in ("filters", "sampler") if name in settings.changed]
    names += [m.name for m in turned_on(settings, Method) if getattr(m, "samples", False)]
    if settings["decoder"] and wants_chance(settings["decoder"]):
        names.append("decoder")
    return names


def _check_together(settings: Settings, reasons_to_sample: Sequence[str]) -> None:
    """Refuse settings that conflict, and any that would be ignored."""
    if settings.samples and settings["do_sample"] is False:
        raise ValueError(f"{reasons_to_sample[0]} needs sampling, but do_sample is false")
    for pair in INCOMPATIBLE:
        _refuse_several([name for name in pair if name in settings.changed])
    for first, *others in map(settings_of, METHODS):
        for other in others:
            if other.name in settings.changed and first.name not in settings.changed:
                raise ValueError(f"{other.name} would be ignored without {first.name}")
    for method in turned_on(settings, Method):
        if method.check:
            method.check(settings)

    decoder = decoder_of(settings)
    if decoder.samples is False and settings.samples:
        raise ValueError(
            f"{decoder.replaces or decoder.name} and {reasons_to_sample[0]} cannot be used "
            "together, since a search does not sample. To change its scores, use adjust"
        )
    _refuse_several([method.name for method in turned_on(settings, RerankMethod)])
    if decoder.width and decoder.width(settings) > MAX_BEAMS:
        raise ValueError(f"this search returns at most {MAX_BEAMS:,} sequences")
    decoded = settings.count if settings.samples or settings["decoder"] else 1
    decoded = decoder.width(settings) if decoder.width else decoded
    if (wanted := settings["num_return_sequences"]) > decoded:
        raise ValueError(
            f"num_return_sequences is {wanted}, but only {decoded} would be decoded: "
            "set do_sample, or raise num_beams, best_of or mbr"
        )


def _refuse_several(names: Sequence[str]) -> None:
    if len(names) > 1:
        raise ValueError(f"{names[0]} and {names[1]} cannot be used together")
