"""The settings `regex` and `json_schema`: which tokens keep an output on its way to a match.

Parsing is llguidance's job. It knows the bytes of every token, and its matcher reads an output and
says which tokens may come next. Banning the others is masking, as in decoders/constraints.py.

Where the grammar leaves only one text, such as the name of a property, llguidance allows only that
text's usual tokens. The model has seldom seen any other spelling, and would go on badly from one.
"""

import json
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from minidecode.decoders.hypothesis import Completion, Hypothesis
from minidecode.generation.healing import Start
from minidecode.generation.patterns import in_rust_dialect
from minidecode.generation.settings import Settings
from minidecode.loading.codec import Codec
from minidecode.models.cache import shared_length
from minidecode.step import Array, Tokens

# One line, as json.dumps writes it. Given a free choice of whitespace, a model may never stop.
JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Grammar:
    """An `Adjust` that bans each token after which the output's text could not match."""

    def __init__(self, name: str, codec: Codec, source: str) -> None:
        """`source` is in llguidance's own language, and `name` is the setting that it came from."""
        llguidance, vocabulary = _llguidance(), _vocabulary(codec)
        limits = llguidance.LLParserLimits(verbose_errors=False)
        self.name, self.vocab_size = name, codec.vocab_size
        self.at_start = llguidance.LLMatcher(vocabulary, source, log_level=0, limits=limits)
        self.matcher = self.at_start.deep_copy()
        self.read: Tokens = ()  # the output that the matcher has read

    def __call__(self, scores: Array, hypotheses: Sequence[Hypothesis]) -> Array:
        allowed = np.stack([self.allowed(hypothesis.tokens) for hypothesis in hypotheses])
        return np.where(np.asarray(allowed, like=scores), scores, -np.inf)

    def allowed(self, output: Tokens) -> Array:
        """For each token, whether it may follow this output."""
        # As in the KV cache, go back to where this output departs from the last one.
        shared = shared_length(self.read, output)
        self.matcher.rollback(len(self.read) - shared)
        self.read = output[: shared + self.matcher.try_consume_tokens(list(output[shared:]))]
        allowed = np.frombuffer(self.matcher.compute_logit_bias(), np.uint8, self.vocab_size) > 0
        if error := self.matcher.get_error():
            self.matcher, self.read = self.at_start.deep_copy(), ()  # an error is for good
            if not error.startswith("NoExtension"):  # which means only that no token fits
                raise ValueError(f"{self.name} cannot be enforced: {_reason(error)}")
        return allowed if self.read == output and not error else np.zeros_like(allowed)


def grammars_for(settings: Settings, codec: Codec, starts: Sequence[Start]) -> list[Grammar]:
    """The grammar of each prompt. One that is bad, or that nothing matches, is refused here."""
    name = settings.grammar
    if not codec.eos:
        raise ValueError(f"{name} needs a model with an end-of-sequence token")
    rule = (_regex_rule if name == "regex" else _schema_rule)(settings[name], codec)
    plain = Grammar(name, codec, f"start: text\n{rule}")
    if not plain.allowed(()).any():
        raise ValueError(f"{name} cannot be met: {codec.name} can spell no text that matches")

    @cache
    def after(hidden_space: bool, healed: str) -> Grammar:
        """An output's tokens may spell something first that is no part of its text."""
        if not (lead := " " * hidden_space + healed):
            return plain
        may_be_empty = not healed and plain.allowed(())[codec.eos[0]]
        start = f"({json.dumps(lead, ensure_ascii=False)} text){'?' if may_be_empty else ''}"
        return Grammar(name, codec, f"start: {start}\n{rule}")

    word = codec.encode_word(" a")
    return [after(codec.decode_after(s.prefix, word) == "a", s.healed) for s in starts]


def require_matches(settings: Settings, results: Sequence[Completion]) -> None:
    """Under a grammar, a result that did not end by itself is only the start of a match."""
    cut_short = sum(result.finish_reason != "eos" for result in results)
    if settings.grammar and cut_short:
        which = f"{cut_short} of {len(results)} outputs" if len(results) > 1 else "the output"
        raise ValueError(
            f"{which} reached max_new_tokens or the end of the context before matching the "
            f"{settings.grammar}"
        )


def _regex_rule(pattern: str, codec: Codec) -> str:
    """The texts that match the pattern, and that hold only characters that the model can write."""
    pattern = _llguidance().regex_to_lark(in_rust_dialect(pattern), "")
    return f"text: TEXT\nTEXT: /{pattern}/ & /{_alphabet(codec)}*/"


def _schema_rule(schema: dict[str, Any], codec: Codec) -> str:
    text = json.dumps({**schema, "x-guidance": JSON_STYLE})
    json.loads(text, object_hook=_refuse_unsound)
    if re.search('"type": [^:]*"object"', text) and b"{" not in _usable_bytes(codec):
        raise ValueError(
            f"json_schema: {codec.name} cannot spell an object, since it has no braces"
        )
    return f"text: %json {text}"


def _refuse_unsound(part: dict[str, Any]) -> dict[str, Any]:
    """llguidance accepts these, but could then write JSON that does not fit."""
    for keyword, value in part.items():
        numbers = [x for x in (value if isinstance(value, list) else [value]) if type(x) is int]
        if any(abs(number) > 2**53 for number in numbers):
            raise ValueError(f"json_schema cannot be enforced: {keyword} is rounded above 2**53")
        if keyword == "minProperties" and max(numbers, default=0) > 1:
            raise ValueError("json_schema cannot be enforced: minProperties counts a repeated key")
    return part


def _reason(error: str) -> str:
    """llguidance's message, less its quotations from the grammar that we made."""
    if "lookarounds not supported" in error:
        return r"it has \b or \B, or a ^ or $ that is not at an end"
    lines = [line for line in error.splitlines() if line.startswith("error: ")]
    first = (lines or error.splitlines())[0]
    first = re.sub(r"^error: |^at \d+\(\d+\): ", "", first)
    return re.sub("Enable 'coerce_one_of'.*", "Write anyOf in its place", first)[:300]


@lru_cache(maxsize=4)
def _usable_bytes(codec: Codec) -> list[bytes]:
    """The bytes of each token that a match may use, and no bytes for the rest."""
    return [b"" if i in codec.unmatchable else data for i, data in enumerate(codec.token_bytes)]


@lru_cache(maxsize=4)
def _alphabet(codec: Codec) -> str:
    """The characters that the model can write, as a class of a regular expression."""
    spellings = set(_usable_bytes(codec))
    singles = {text for data in spellings if len(text := data.decode(errors="ignore")) == 1}
    if b"\x80" in spellings:  # it builds any character beyond ASCII from bytes
        known = "".join(rf"\x{code:02x}" for code in range(128) if bytes([code]) in spellings)
        return rf"[{known}\x80-\U0010FFFF]"
    return "[" + "".join(rf"\U{ord(character):08x}" for character in sorted(singles)) + "]"


class _Speller:
    """A tokenizer, in the form that llguidance takes."""

    def __init__(self, codec: Codec) -> None:
        # llguidance needs a token for every byte. Those that the model lacks get ids past its own.
        lacking = {bytes([byte]) for byte in range(256)}.difference(_usable_bytes(codec))
        self.codec, self.tokens = codec, _usable_bytes(codec) + sorted(lacking)
        self.eos_token_id, self.bos_token_id = codec.eos[0], None
        self.ids = {data: token for token, data in enumerate(self.tokens) if data}
        self.longest = max(map(len, self.tokens))

    def __call__(self, data: bytes) -> list[int]:
        """The usual tokens of a text."""
        return [token for word in re.findall(b" *[^ ]+| +", data) for token in self.spell(word)]

    def spell(self, word: bytes) -> Tokens:
        usual = self.codec.encode_word(word.decode())
        if b"".join(self.tokens[token] for token in usual) == word:
            return usual
        # The tokenizer has changed it, as by adding a space. Take the longest tokens that fit.
        tokens, sizes = [], range(self.longest, 0, -1)
        while size := next((n for n in sizes if word[:n] in self.ids), 0):
            tokens.append(self.ids[word[:size]])
            word = word[size:]
        return tuple(tokens)


@lru_cache(maxsize=4)
def _vocabulary(codec: Codec) -> Any:
    wrapper = _llguidance().TokenizerWrapper(_Speller(codec))
    return _llguidance().LLTokenizer(wrapper, eos_token=list(codec.eos))


def _llguidance() -> Any:
    try:
        import llguidance
    except ModuleNotFoundError as error:
        raise OSError(
            'regex and json_schema need llguidance: pip install -e ".[grammar]"'
        ) from error
    return llguidance
