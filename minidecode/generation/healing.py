"""Token healing: do not let the end of a prompt force an unnatural token boundary.

A tokenizer writes "is Paris" as "is" and " Paris". A prompt that ends in "is " ends in a token for
the space alone, which in training came only before odd things, so the model goes on with odd
things. The cure is to take that end off the prompt, and allow only first tokens that start with it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from tokenizers import Tokenizer

from minidecode.loading.codec import Codec, Prompt
from minidecode.step import Tokens


@dataclass(frozen=True)
class Start:
    """Where decoding starts from."""

    prefix: Tokens
    healed: str = ""  # the text that was taken off the end of the prompt
    first_tokens: Tokens = ()  # if any was, the ids that start with it


def heal(codec: Codec, prompt: Prompt, healing: bool | None = None) -> Start:
    """Take off a final space. With True, take off any last token, and with False, nothing."""
    if not isinstance(prompt, str):
        return Start(codec.prompt_ids(prompt))
    return heal_encoded(codec, prompt, codec.prompt_ids, healing)


def heal_encoded(
    codec: Codec, text: str, encode: Callable[[str], Tokens], healing: bool | None
) -> Start:
    """`heal`, for a text that `encode` turns into a prefix."""
    tokens = encode(text)
    if healing is False or not codec.continues_prompt:
        return Start(tokens)
    if text.endswith(" "):
        # Encode it again, since one token may hold several spaces, and only the last should go.
        rest, space = encode(text[:-1]), codec.encode_word(" ")
        if rest and rest != tokens and len(space) == 1:
            return Start(rest, " ", _continuations(codec.tokenizer, space[0], codec.vocab_size))
    elif healing and text and tokens and (rest := tokens[:-1] or codec.bos):
        last = codec.piece(tokens[-1])  # it is not the text's end if it is part of a character
        if last and text.endswith(last) and tokens[-1] not in _control_tokens(codec.tokenizer):
            return Start(rest, last, _continuations(codec.tokenizer, tokens[-1], codec.vocab_size))
    return Start(tokens)


@lru_cache(maxsize=256)
def _continuations(tokenizer: Tokenizer, token: int, vocab_size: int) -> Tokens:
    """The ids whose spelling in the vocabulary starts with this one's, its own included."""
    start, controls = tokenizer.id_to_token(token) or "", _control_tokens(tokenizer)
    spellings = enumerate(_spellings(tokenizer, vocab_size))
    return tuple(i for i, spelling in spellings if spelling.startswith(start) and i not in controls)


def _control_tokens(tokenizer: Tokenizer) -> set[int]:
    return {i for i, token in tokenizer.get_added_tokens_decoder().items() if token.special}


@lru_cache(maxsize=4)
def _spellings(tokenizer: Tokenizer, vocab_size: int) -> list[str]:
    return [tokenizer.id_to_token(token) or "" for token in range(vocab_size)]
