"""Building a tokenizer that does all of an encoder-decoder's text work.

It is byte-pair encoding (BPE; Sennrich et al. 2016): start with single bytes, and keep merging the
commonest neighbouring pair into a new token. Common words become one token, and any other text can
still be spelt out. It also tidies a prompt's lines, and ends it with the begin-of-message token.
"""

from collections.abc import Sequence
from itertools import islice

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from tokenizers.processors import TemplateProcessing

from minidecode.models.rnn.common import BOM
from minidecode.step import Tokens

SPECIAL = ["<pad>", "<bom>", "<eom>", "<reverse>"]  # in the order of their ids
NEWLINE_BYTE = "\u010a"  # how byte-level BPE spells "\n"; it takes the next id
BYTES_ONLY = len(SPECIAL) + 256
PIECES = r"\n|(?<=\p{L})'\p{L}+| ?[\p{L}\p{M}]+| ?[^\s\p{L}]|\s"  # tokens never span two of these
# The curly quotes and the no-break space, by the plain character that each stands for.
TYPOGRAPHIC = {"'": "\u2018\u2019", '"': "\u201c\u201d", " ": "\u00a0"}
MAX_MEAN_LENGTH = 24  # in tokens: see `smallest_tokenizer`


def build_tokenizer(texts: Sequence[str], size: int) -> Tokenizer:
    """A tokenizer of at most `size` tokens, learnt from `texts`."""
    learner = Tokenizer(models.BPE())
    whole = "".join(texts)
    learner.normalizer = normalizers.Sequence(
        [
            # A model that never saw a curly quote does better with the straight one that it did.
            *(
                normalizers.Replace(Regex(f"[{forms}]"), plain)
                for plain, forms in TYPOGRAPHIC.items()
                if plain in whole and not any(form in whole for form in forms)
            ),
            normalizers.Strip(),
            # Every line starts with a space, so that its first word is spelt like any other.
            normalizers.Replace(Regex(r"\s*[\r\n]\s*"), "\n "),
            normalizers.Prepend(" "),
        ]
    )
    learner.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(PIECES), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=2,
        special_tokens=[*SPECIAL, NEWLINE_BYTE],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    learner.train_from_iterator(texts, trainer)

    tokenizer = Tokenizer(learner.model)  # afresh, so that the newline is an ordinary token
    tokenizer.normalizer, tokenizer.pre_tokenizer = learner.normalizer, learner.pre_tokenizer
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.encode_special_tokens = True  # a typed "<eom>" stays text
    tokenizer.post_processor = TemplateProcessing("$A <bom>", special_tokens=[("<bom>", BOM)])
    tokenizer.decoder = decoders.Sequence(
        [decoders.ByteLevel(), decoders.Replace(Regex(r"(?:\A|(?<=\n)) "), "")]
    )
    return tokenizer


def smallest_tokenizer(texts: Sequence[str]) -> Tokenizer:
    """The smallest tokenizer that keeps `texts` short.

    Spelling tasks need single letters, and sentences need whole words to be quick to learn from.
    """
    sample = texts[:: len(texts) // 2000 + 1]
    for size in (BYTES_ONLY, 500, 1000, 2000):
        tokenizer = build_tokenizer(texts, size)
        if sum(map(len, encode_all(tokenizer, sample))) <= MAX_MEAN_LENGTH * len(sample):
            break
    return tokenizer


def spread_sample(texts: Sequence[str], characters: int) -> list[str]:
    """Evenly spaced texts of about this many characters in all, or every text if that is fewer."""
    sample = list(texts[:: sum(map(len, texts)) // characters + 1])
    for form in "".join(TYPOGRAPHIC.values()):  # each affects what `build_tokenizer` normalises
        if not any(form in text for text in sample):
            sample += islice((text for text in texts if form in text), 1)
    return sample


def encode_all(tokenizer: Tokenizer, texts: Sequence[str]) -> list[Tokens]:
    encodings = tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)
    return [tuple(encoding.ids) for encoding in encodings]
