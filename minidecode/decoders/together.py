"""Run several decoders on one batch, without their knowing.

A record says what its decoder will ask next. So gather those prefixes from all the decoders, call
the model once, and answer each decoder from that result. Reading the weights is most of a step's
cost, and this way they are read once for everyone.
"""

from collections.abc import Callable, Iterator, Sequence

from minidecode.decoders.hypothesis import Record
from minidecode.step import Array, Step, Tokens

Decoder = Callable[[Step], Iterator[Record]]


def together(
    step: Step, decoders: Sequence[Decoder], prompts: Sequence[Tokens]
) -> Iterator[dict[int, Record]]:
    """Step the decoders in order. Each round yields the record of each one that was still going."""
    rows: dict[Tokens, int] = {}  # where each prefix is in this round's `logits`, set below

    def prepared(prefixes: Sequence[Tokens]) -> Array:
        if all(prefix in rows for prefix in prefixes):
            return logits[[rows[prefix] for prefix in prefixes]]
        return step(prefixes)

    running = [decoder(prepared) for decoder in decoders]
    wanted = {i: [prompt] for i, prompt in enumerate(prompts)}
    while wanted:
        rows.clear()
        if len(wanted) > 1:
            batch = dict.fromkeys(prefix for prefixes in wanted.values() for prefix in prefixes)
            rows.update(zip(batch, range(len(batch))))
            logits = step(list(batch))
        records = {i: next(running[i]) for i in wanted}
        yield records
        wanted = {
            i: [h.prefix for h in record.live] for i, record in records.items() if record.live
        }
