"""Every setting of `generate`, declared once: its type, its default, its range and its help.

Editors read the types. The checks, `help(model.generate)` and the command line read the rest.
"""

import inspect
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, TypedDict, TypeVar

from minidecode.decoders.hypothesis import Completion, Record
from minidecode.generation.kinds import (
    COUNT,
    FLAG,
    FRACTION,
    Biases,
    Function,
    Functions,
    Kind,
    ModelName,
    Number,
    OneOf,
    Pattern,
    Schema,
    Texts,
)
from minidecode.step import Array, Tokens

if TYPE_CHECKING:
    from minidecode.model import Model

MAX_BEAMS, MAX_SEQUENCES = 1000, 100_000


class Setting(NamedTuple):
    default: Any  # passing None means the same
    kind: Kind
    help: str


# fmt: off
class Keywords(TypedDict, total=False):
    """name: Annotated[type, default, kind of value, help]"""

    stop: Annotated[str | Sequence[str], (), Texts(), "End the output just before this text."]
    num_return_sequences: Annotated[
        int, 1, Number(1, MAX_SEQUENCES, whole=True), "How many results to give for each prompt."
    ]
    seed: Annotated[
        int | None, None, Number(0, 2**128, whole=True),
        "The same seed gives the same random draws.",
    ]
    do_sample: Annotated[
        bool, None, FLAG,
        "Draw each token at random. A temperature or a filter turns this on by itself.",
    ]
    choices: Annotated[
        Sequence[str], (), Texts(), "Answer with one of these texts, comparing them whole."
    ]
    token_healing: Annotated[
        bool | None, None, FLAG,
        "Treat the prompt's last token as the start of a longer one. By default, this is done "
        "only for a final space, which would otherwise spoil the result.",
    ]

    # Penalties and constraints, which work under any decoder
    logit_bias: Annotated[
        Mapping[Any, float], None, Biases(), "Add to a token's logit. -inf bans the token."
    ]
    repetition_penalty: Annotated[
        float, 1.0, Number(1e-3, 1e3), "Above 1, avoid tokens already seen."
    ]
    frequency_penalty: Annotated[
        float, 0.0, Number(-1e3, 1e3), "Lower a logit by this for each use."
    ]
    presence_penalty: Annotated[
        float, 0.0, Number(-1e3, 1e3), "Lower a logit by this after any use."
    ]
    no_repeat_ngram_size: Annotated[int, 0, COUNT, "Never repeat a run of this many tokens."]
    min_new_tokens: Annotated[int, 0, COUNT, "Do not end before this many tokens."]
    regex: Annotated[
        str, None, Pattern(), "The whole output must match this regular expression."
    ]
    json_schema: Annotated[
        dict[str, Any], None, Schema(), "The output must be JSON that fits this schema."
    ]
    allowed_tokens: Annotated[
        Callable[[Tokens, Tokens], Iterable[int]], None, Function("prompt, output"),
        "Your own function (prompt ids, output ids) -> the ids that may come next.",
    ]
    amateur: Annotated[
        "Model | str | Path", None, ModelName(),
        "Contrastive decoding: of the plausible tokens, prefer those that this smaller model "
        "likes least.",
    ]
    plausibility: Annotated[
        float, 0.1, FRACTION,
        "With an amateur, keep the tokens at least this many times as likely as the best.",
    ]
    mmi: Annotated[
        Literal["antilm", "bidi"] | None, None, OneOf(("antilm", "bidi")),
        "For the dialogue model: avoid replies that would suit any message, while decoding "
        "(antilm) or by reranking the beams (bidi).",
    ]
    mmi_weight: Annotated[
        float, None, Number(0, 100), "How strongly. By default 0.5 for antilm, and 3 for bidi."
    ]
    adjust: Annotated[
        Sequence[Callable[..., Array]], (), Functions("scores, prompt, output"),
        "Your own function (scores, prompt ids, output ids) -> new scores, for any decoder.",
    ]

    # Filters, which turn sampling on
    temperature: Annotated[float, None, Number(), "Divide the logits by this. 0 is greedy."]
    top_k: Annotated[int, None, COUNT, "Keep only this many of the likeliest tokens. 0 keeps all."]
    top_p: Annotated[
        float, None, FRACTION, "Keep the likeliest tokens, up to this total probability."
    ]
    min_p: Annotated[
        float, None, FRACTION,
        "Keep the tokens with at least this share of the best one's probability.",
    ]
    typical_p: Annotated[
        float, None, FRACTION, "Like top-p, but take tokens of average surprise first."
    ]
    epsilon_cutoff: Annotated[
        float, None, FRACTION, "Keep the tokens with at least this probability."
    ]
    eta_cutoff: Annotated[
        float, None, FRACTION, "Like the epsilon cutoff, but it drops when the model is unsure."
    ]
    filters: Annotated[
        Sequence[Callable[..., Array]], (), Functions("logits"),
        "Your own function logits -> new logits. It applies last, and turns sampling on.",
    ]

    # Decoders
    num_beams: Annotated[
        int, 1, Number(1, MAX_BEAMS, whole=True),
        "Beam search: keep this many outputs at each step, and return the likeliest.",
    ]
    length_penalty: Annotated[
        float, 0.0, Number(-20, 20),
        "Divide a beam's total by its length to this power. Higher favours long outputs.",
    ]
    early_stopping: Annotated[
        bool | Literal["never"], "never", OneOf(("never", True, False)),
        "Once enough beams have finished, stop at once (true), when no other would win if it "
        "ended now (false), or when no other could ever win (never, the default).",
    ]
    num_beam_groups: Annotated[
        int, 1, Number(1, MAX_BEAMS, whole=True),
        "Split the beams into this many groups, which avoid each other's tokens.",
    ]
    diversity_penalty: Annotated[
        float, None, Number(),
        "What it costs to pick the same token as an earlier group. 1 by default.",
    ]
    exact_search: Annotated[
        int, 0, Number(0, 10**7, whole=True),
        "Search for the likeliest output of all, trying at most this many prefixes. Try 1000.",
    ]
    best_first: Annotated[
        int, 0, Number(0, 10**5, whole=True),
        "Like the exact search, but always extend the most promising prefix (A*). Try 1000.",
    ]
    heuristic: Annotated[
        Callable[[Tokens, Tokens], float], None, Function("prompt, output"),
        "Your own function (prompt ids, output ids) -> the highest log-probability that the rest "
        "of the output could have, for best-first search.",
    ]
    particles: Annotated[
        int, 0, Number(0, MAX_BEAMS, whole=True),
        "Sample from the model's distribution given the constraints, with this many weighted "
        "particles (sequential Monte Carlo). Try 32.",
    ]
    sampler: Annotated[
        Literal["inverse-cdf", "gumbel", "stochastic-beam"], "inverse-cdf",
        OneOf(("inverse-cdf", "gumbel", "stochastic-beam")),
        "How to draw. inverse-cdf, the default, and gumbel are two routes to the same "
        "distribution. stochastic-beam gives samples that all differ.",
    ]
    mirostat: Annotated[
        float, None, Number(0, 100),
        "Sample so that the surprise of a token, -log2 p, averages this many bits. Try 3. "
        "It cannot go above the surprise of plain sampling.",
    ]
    draft: Annotated[
        "Model | str | Path", None, ModelName(), "Let this smaller model guess ahead, to save time."
    ]
    num_assistant_tokens: Annotated[
        int, 3, Number(1, 100, whole=True),
        "How many tokens the draft guesses at once. 3 by default.",
    ]
    prompt_lookup_num_tokens: Annotated[
        int, 0, Number(0, 100, whole=True),
        "Guess up to this many tokens ahead by copying from earlier in the text, to save time.",
    ]
    decoder: Annotated[
        Callable[..., Iterator[Record]], None,
        Function("step, prompt, stopping, adjust", may_be_random=True),
        "Your own decoder (step, prompt, stopping, adjust): see docs/extending.md.",
    ]

    # Reranking
    best_of: Annotated[
        int, 0, Number(0, MAX_SEQUENCES, whole=True),
        "Of this many samples, or beams, keep the one whose tokens are likeliest on average.",
    ]
    reward: Annotated[
        Callable[[Completion], float], None, Function("completion"),
        "Your own function completion -> a number, for best-of-n. The highest wins.",
    ]
    mbr: Annotated[
        int, 0, Number(0, 2000, whole=True),
        "Of this many samples, or beams, keep the one most like the rest (minimum Bayes risk).",
    ]
    utility: Annotated[
        Callable[[str, str], float], None, Function("candidate, reference"),
        "Your own function (text, text) -> how alike they are, for minimum Bayes risk.",
    ]


# fmt: on
SETTINGS = {
    "max_new_tokens": Setting(  # not in Keywords, since it can also be given by position
        None,
        Number(1, whole=True),
        "The most tokens to generate. By default 50, or 256 in a chat or under a regex or schema.",
    ),
    **{name: Setting(*hint.__metadata__) for name, hint in Keywords.__annotations__.items()},
}

Decorated = TypeVar("Decorated", bound=Callable[..., Any])


def lists_settings(function: Decorated) -> Decorated:
    """Put the settings in the signature and the docstring of a function that takes `**settings`."""
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=setting.default)
        for name, setting in SETTINGS.items()
        if name not in signature.parameters
    ]
    function.__signature__ = signature.replace(parameters=own + keywords)  # type: ignore[attr-defined]
    helps = [f"{name}: {setting.help}" for name, setting in SETTINGS.items()]
    lines = [textwrap.fill(line, 92, subsequent_indent="    ") for line in helps]
    function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "The settings:", "", *lines])
    return function
