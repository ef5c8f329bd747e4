"""Keep the 2,000th token as cheap as the 20th, by not going over the whole output again and again.

A hypothesis finds its tokens by following its backpointers, and each step asks for them several
times. So while one is live, it remembers them. It forgets them afterwards, because a tuple for
every step of a long output would fill the memory.
"""

from collections.abc import Iterator
from itertools import islice

from minidecode.decoders.hypothesis import Hypothesis, Record
from minidecode.step import Tokens

SHORT = 40  # steps; until then, following the backpointers costs less than remembering


class LiveHypothesis(Hypothesis):
    @property
    def tokens(self) -> Tokens:
        return vars(self).get("remembered") or super().tokens


def remembering(records: Iterator[Record]) -> Iterator[Record]:
    """The same records. A decoder makes its own hypotheses, so each has its class changed here."""
    yield from islice(records, SHORT)
    before: list[Hypothesis] = []
    for record in records:
        live = [each for each in record.live if type(each) in (Hypothesis, LiveHypothesis)]
        outputs = [(*each.parent.tokens, each.token) if each.parent else () for each in live]
        for each in before:
            vars(each).pop("remembered", None)
            object.__setattr__(each, "__class__", Hypothesis)
        for each, output in zip(live, outputs):
            vars(each)["remembered"] = output
            object.__setattr__(each, "__class__", LiveHypothesis)
        before = live
        yield record
