"""Spare a long output the walk along all of its backpointers, several times in every step.

While a hypothesis is live, its tokens are remembered. They are forgotten afterwards, because a
tuple for every step of a long output would fill the memory.
"""

from collections.abc import Iterator
from itertools import islice
from weakref import WeakKeyDictionary

from minidecode.decoders.hypothesis import Hypothesis, Record
from minidecode.step import Tokens

SHORT = 40  # steps; until then, following the backpointers costs less than remembering
_remembered: WeakKeyDictionary[Hypothesis, Tokens] = WeakKeyDictionary()


class LiveHypothesis(Hypothesis):
    @property
    def tokens(self) -> Tokens:
        # Not `super()`, which fails if another thread has just changed the class back.
        return _remembered.get(self) or vars(Hypothesis)["tokens"].fget(self)


def remembering(records: Iterator[Record]) -> Iterator[Record]:
    """The same records. A decoder makes its own hypotheses, so each has its class changed here."""
    yield from islice(records, SHORT)  # these pass untouched
    before: list[Hypothesis] = []
    for record in records:
        live = [each for each in record.live if type(each) in (Hypothesis, LiveHypothesis)]
        outputs = [(*each.parent.tokens, each.token) if each.parent else () for each in live]
        for each in before:
            _remembered.pop(each, None)
            object.__setattr__(each, "__class__", Hypothesis)  # it is frozen, so `=` would refuse
        for each, output in zip(live, outputs):
            _remembered[each] = output
            object.__setattr__(each, "__class__", LiveHypothesis)
        before = live
        yield record
