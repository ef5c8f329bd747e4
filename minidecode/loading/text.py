"""Between text and token ids.

tokenizers' DecodeStream is not used: it raises on byte tokens that spell invalid UTF-8, which a
sampled text may hold.
"""

import os
import re
from collections.abc import Sequence

from tokenizers import Tokenizer

from minidecode.step import Tokens

MAX_BYTES = 1_000_000
# A byte-level vocabulary spells a printable byte as itself, and the others as characters from 256.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
BYTE_OF = {chr(b): b for b in _PRINTABLE} | {chr(256 + i): b for i, b in enumerate(_OTHERS)}


def encode(tokenizer: Tokenizer, text: str, special: bool = True) -> Tokens:
    """The ids of a text. With `special`, the tokenizer adds its own, such as BOS."""
    if not isinstance(text, str):
        raise ValueError(f"expected text, not {type(text).__name__}")
    try:
        size = len(text[: MAX_BYTES + 1].encode())
    except UnicodeEncodeError as error:
        raise ValueError(
            f"the text is not valid Unicode: a lone surrogate at position {error.start}"
        ) from error
    if size > MAX_BYTES:
        raise ValueError(f"the text is too long: the limit is {MAX_BYTES:,} bytes of UTF-8")
    return tuple(tokenizer.encode(text, add_special_tokens=special).ids)


def decode(tokenizer: Tokenizer, tokens: Sequence[int], after: Tokens = ()) -> str:
    """The text that the tokens add to those in `after`.

    Decoded alone, they could lose a leading space, or the start of a character.
    """
    lead_in = _lead_in(tokenizer, after)
    before = tokenizer.decode(lead_in, skip_special_tokens=False)
    whole = tokenizer.decode([*lead_in, *tokens], skip_special_tokens=False)
    return whole[len(os.path.commonprefix([before, whole])) :]  # noqa: RUF071


def _lead_in(tokenizer: Tokenizer, tokens: Tokens) -> Tokens:
    """The last few tokens, less any whole characters that the final run of loose bytes spells."""
    start = len(tokens)
    while start and is_loose_byte(tokenizer, tokens[start - 1]):
        start -= 1
    end = len(tokens)
    while end > max(start, len(tokens) - 3) and tokenizer.decode(tokens[start:end])[-1] == "\ufffd":
        end -= 1
    return tokens[:start][-4:] + tokens[end:]


def token_bytes(tokenizer: Tokenizer, vocab_size: int, after: Tokens) -> list[bytes]:
    """The UTF-8 that each id adds to a text that ends in `after`. A control token adds none."""
    skipped = len(tokenizer.decode(after))
    texts = tokenizer.decode_batch([[*after, token] for token in range(vocab_size)])
    found = [text[skipped:].encode() for text in texts]
    for token in (token for token, text in enumerate(texts) if "\ufffd" in text):
        # Part of a character has no text, so read its bytes from its spelling in the vocabulary.
        spelling = tokenizer.id_to_token(token) or ""
        if is_loose_byte(tokenizer, token):
            found[token] = bytes.fromhex(spelling[3:5])
        elif set(spelling) <= BYTE_OF.keys():
            found[token] = bytes(BYTE_OF[character] for character in spelling)
    return found


def is_loose_byte(tokenizer: Tokenizer, token: int) -> bool:
    """Whether it is a SentencePiece byte. A run of them turns into U+FFFD if any one is invalid."""
    return bool(re.fullmatch("<0x[0-9A-F]{2}>", tokenizer.id_to_token(token) or ""))
