"""The prompts and tokens to judge, checked and turned into ids."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from minidecode.generation.healing import Start, heal
from minidecode.model import Model
from minidecode.step import Tokens
from minidecode.testing.inputs import plain

NEED_IDS = (
    "`tokens` must hold the ids that were drawn, as numbers. Text will not do, since it need not "
    "encode back to them. `minidecode generate --json` prints them, transformers' `generate` "
    "returns them after the prompt, and llama.cpp's server sends them if asked with "
    '"return_tokens": true'
)


@dataclass(frozen=True)
class Output:
    prompt: str | Tokens
    tokens: Tokens
    healed: str = ""  # the end of a text prompt that the first token rewrites
    where: str = ""  # for messages, such as "line 3"


def parse_output(given: Any, where: str) -> Output:
    """Check what can be checked without a model. `given` is a mapping or (prompt, tokens)."""
    if isinstance(given, Output):
        return given
    if isinstance(given, tuple) and len(given) == 2:
        given = {"prompt": given[0], "tokens": given[1]}
    if not isinstance(given, Mapping):
        raise ValueError(f"{where} must have the fields `prompt` and `tokens`")
    given = {str(key).strip().lower(): value for key, value in given.items()}
    prompt, tokens, healed = (_normalised(given.get(key)) for key in ("prompt", "tokens", "healed"))
    if not _are_ids(tokens):
        fields = ", ".join(map(repr, given))[:200]
        problem = (
            f"no `tokens` among {fields}" if tokens is None else f"found {given['tokens']!r:.60}"
        )
        raise ValueError(f"{where}: {problem}. {NEED_IDS}")
    if not (isinstance(prompt, str) or _are_ids(prompt)):
        raise ValueError(f"{where}: `prompt` must be text or a list of ids, not {prompt!r:.60}")
    if healed and not (isinstance(prompt, str) and isinstance(healed, str)):
        raise ValueError(f"{where}: `healed` must be text, and needs a prompt that is text")
    return Output(prompt, tokens, healed or "", where)


def _normalised(value: Any) -> Any:
    """A list, an array or a tensor as a tuple, with 655 for 655.0."""
    if isinstance(value := plain(value), tuple):
        return tuple(int(x) if isinstance(x, float) and x.is_integer() else x for x in value)
    return value


def _are_ids(values: Any) -> bool:
    return isinstance(values, tuple) and all(type(value) is int and value >= 0 for value in values)


@dataclass(frozen=True)
class EncodedOutput:
    """An output with its prompt as ids, and with no padding."""

    start: Start
    tokens: Tokens
    where: str


def as_ids(output: Output, model: Model | None) -> EncodedOutput:
    """`model` is None if there is only a step."""
    try:
        if model:
            return _for_model(output, model)
        if isinstance(output.prompt, str):
            raise ValueError("a step cannot encode text: give the prompt as ids, or pass a model")
        return EncodedOutput(Start(output.prompt), output.tokens, output.where)
    except ValueError as error:
        raise ValueError(f"{output.where}: {error}") from None


def _for_model(output: Output, model: Model) -> EncodedOutput:
    start = heal(model.codec, output.prompt, healing=bool(output.healed))
    if start.healed != output.healed:
        raise ValueError(
            f"`healed` is {output.healed!r:.60}, but should be {start.healed!r} or empty"
        )
    # Whatever follows the first end-of-sequence token is padding, and was not drawn.
    ends = (i + 1 for i, token in enumerate(output.tokens) if token in model.eos)
    tokens = model.codec.ids(output.tokens[: next(ends, None)])
    if (length := len(model.codec.prefix(start.prefix)) + len(tokens) - 1) > model.context:
        raise ValueError(f"it needs {length:,} tokens, but the context holds {model.context:,}")
    return EncodedOutput(start, tokens, output.where)
