"""Read a tokenizer: tokenizer.json, and the files beside it that add to it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers, processors

from minidecode.loading.files import Files
from minidecode.loading.hub import repair_advice

TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
# Tokens that are new to the vocabulary get their ids in this order.
USUAL_ROLES = [f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
# What transformers assumes, by the tokenizer's class, where the files name no such token.
DEFAULT_TOKENS = {
    "gpt2": dict.fromkeys(["bos_token", "eos_token", "unk_token"], "<|endoftext|>"),
    "qwen2": dict.fromkeys(["eos_token", "unk_token", "pad_token"], "<|endoftext|>"),
    "llama": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
}


def read_tokenizer(path: Path) -> Tokenizer:
    try:
        tokenizer = Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
    except Exception as error:  # the library raises nothing narrower
        raise ValueError(f"{path} is not a tokenizer: {error}{repair_advice(path)}") from error
    tokenizer.no_truncation()  # both can be stored in the file
    tokenizer.no_padding()
    return tokenizer


def add_listed_tokens(tokenizer: Tokenizer, files: Files) -> dict[str, str]:
    """Add the tokens that the other files list, as transformers does. Fine-tuning often adds some.

    Returns the special tokens that have a role, such as {"eos_token": "</s>"}.
    """
    config = files.json("tokenizer_config.json")
    older_ids = {}
    if "added_tokens_decoder" not in config:  # which replaces these two older files
        config |= files.json("special_tokens_map.json")
        older_ids = files.json("added_tokens.json")
    try:
        config = _default_tokens(tokenizer, config, files) | config
        roles, others = _special_tokens(config)
        special = {token.content: token for token in [*others, *roles.values()]}
        listed = {int(i): _token(t) for i, t in config.get("added_tokens_decoder", {}).items()}
        known = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
        for content, i in older_ids.items():
            if content not in known:
                listed[int(i)] = AddedToken(content, special=content in special)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{files.name}: tokenizer_config.json, special_tokens_map.json or added_tokens.json "
            f"lists a token in an unknown form ({error})"
        ) from error

    _add_at_ids(tokenizer, listed, files.name)
    added = {token.content: token for token in tokenizer.get_added_tokens_decoder().values()}
    new = [token for token in [*roles.values(), *others] if token.content not in added]
    unmarked = [added[t.content] for t in roles.values() if t.content in added]
    if missing := new + [token for token in unmarked if not token.special]:
        tokenizer.add_special_tokens(missing)
    return {role: token.content for role, token in roles.items()}


def add_nothing_after_a_prompt(tokenizer: Tokenizer) -> None:
    """A tokenizer saved for training may end each text with EOS. A prompt has to stay open."""
    one_word = Tokenizer(models.WordLevel({"word": 0}, unk_token="word")).encode("word")
    wrapped = tokenizer.post_process(one_word)
    if wrapped.special_tokens_mask[-1]:
        before = wrapped.ids[: wrapped.special_tokens_mask.index(0)]
        start = {"id": "start", "ids": before, "tokens": wrapped.tokens[: len(before)]}
        tokenizer.post_processor = processors.TemplateProcessing("start $A", None, [start])


def split_at_whitespace(tokenizer: Tokenizer) -> None:
    """T5 never saw a space as a word of its own, but Flan-T5's file makes one of a final space."""
    if isinstance(marking := tokenizer.pre_tokenizer, pre_tokenizers.Metaspace):
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), marking]
        )


def _default_tokens(
    tokenizer: Tokenizer, config: Mapping[str, Any], files: Files
) -> dict[str, Any]:
    kind = config.get("tokenizer_class") or files.json("config.json")["model_type"]
    defaults = DEFAULT_TOKENS.get(kind.removesuffix("Fast").removesuffix("Tokenizer").lower(), {})
    return {role: t for role, t in defaults.items() if tokenizer.token_to_id(t) is not None}


def _special_tokens(config: Mapping[str, Any]) -> tuple[dict[str, AddedToken], list[AddedToken]]:
    """Those that have a role, by role, and the others."""
    roles = dict.fromkeys(USUAL_ROLES) | {k: v for k, v in config.items() if k.endswith("_token")}
    others = []
    for key in ("additional_special_tokens", "extra_special_tokens"):
        if isinstance(extra := config.get(key) or [], dict):
            roles |= extra
        else:
            others += [_token(token) for token in extra]
    # A setting such as add_bos_token also ends in "_token", but is true or false.
    return {role: _token(t) for role, t in roles.items() if t and t is not True}, others


def _token(stored: str | Mapping[str, Any]) -> AddedToken:
    if isinstance(stored, str):
        return AddedToken(stored, special=True)
    flags = {flag: stored[flag] for flag in TOKEN_FLAGS if flag in stored}
    return AddedToken(stored["content"], **flags)


def _add_at_ids(tokenizer: Tokenizer, listed: Mapping[int, AddedToken], name: str) -> None:
    """A new token takes the next free id, which must be its row in the weights."""
    added = tokenizer.get_added_tokens_decoder()
    if changed := [listed[i] for i in sorted(listed) if repr(listed[i]) != repr(added.get(i))]:
        tokenizer.add_tokens(changed)
    for i, token in listed.items():
        if (found := tokenizer.token_to_id(token.content)) != i:
            raise ValueError(
                f"{name}: tokenizer_config.json or added_tokens.json gives {token.content!r} the "
                f"id {i}, but with tokenizer.json it gets {found}. Save the tokenizer again"
            )
