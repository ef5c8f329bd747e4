"""Score a long text without spelling out each of its prefixes, and on every core.

Every prefix of a text lies on one path of the trie. So run the whole text, and read the hidden
vectors along that path.
"""

from functools import partial

from minidecode.fast import cores
from minidecode.fast.trie import TrieCache
from minidecode.generation.engine import ROWS_OF_LOGITS
from minidecode.step import Tokens, logprobs_of

SHORT = 128  # tokens; a shorter text is quick enough as it is


def token_logprobs(step: TrieCache, prompt: Tokens, tokens: Tokens) -> list[float]:
    """The same as the function of this name in decoders/scoring.py."""
    text = prompt + tokens[:-1]
    step([text])
    hidden = step.storage.hidden[step.last_paths[text][-len(tokens) :]]
    logprobs = [0.0] * len(tokens)

    def score_share(threads: int, number: int) -> None:
        share = range(len(tokens))[cores.part(len(tokens), number, threads)]
        at_once = max(1, ROWS_OF_LOGITS // threads)
        for start in range(0, len(share), at_once):
            places = share[start : start + at_once]
            for place, row in zip(places, step.network.lm_head(hidden[places])):
                [logprobs[place]] = logprobs_of(row[None], [tokens[place]])

    with cores.borrow() as threads:
        cores.in_parallel(partial(score_share, threads), threads)
    return logprobs
