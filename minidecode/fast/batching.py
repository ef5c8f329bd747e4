"""Run several decoders on one batch, without their knowing.

A record lists the prefixes that its decoder will send next. So gather those from all the decoders,
call the model once, and answer each decoder from that result. Reading the weights is most of a
step's cost, and this way they are read once for everyone.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from minidecode.decoders.hypothesis import Record
from minidecode.fast.outputs import remembering
from minidecode.generation.engine import Job
from minidecode.step import Array, Step, Tokens


def together(
    step: Step, decoders: Sequence[Callable[[Step], Iterator[Record]]], prompts: Sequence[Tokens]
) -> Iterator[tuple[int, Record]]:
    """Step the decoders in turn, round after round. Each record comes with its decoder's number."""
    rows: dict[Tokens, int] = {}  # where each prefix is in this round's `logits`, set below

    def prepared(prefixes: Sequence[Tokens]) -> Array:
        if all(tuple(prefix) in rows for prefix in prefixes):
            return logits[[rows[tuple(prefix)] for prefix in prefixes]]
        return step(prefixes)

    running = {number: remembering(decoder(prepared)) for number, decoder in enumerate(decoders)}
    wanted = {number: [prompt] for number, prompt in enumerate(prompts)}
    while running:
        rows.clear()
        logits = np.empty(0)  # let go of the last round's before making more
        if sum(map(bool, wanted.values())) > 1:
            batch = dict.fromkeys(prefix for prefixes in wanted.values() for prefix in prefixes)
            rows.update(zip(batch, range(len(batch))))
            logits = step(list(batch))
        for number, records in list(running.items()):
            if record := next(records, None):
                wanted[number] = [h.prefix for h in record.live] if len(running) > 1 else []
                yield number, record
            else:
                del running[number], wanted[number]


def waves(jobs: Sequence[Job], rows_at_once: Callable[[int, int], int]) -> Iterator[list[Job]]:
    """Batches of jobs: large enough to share the work, and small enough to bound the memory."""
    wave: list[Job] = []
    fullness = 0.0
    for job in jobs:
        # The rows share one prompt, so each is charged a part of it.
        share = job.rows / rows_at_once(len(job.prompt) // job.rows, job.length)
        if wave and (fullness + share > 1.001 or not job.batches):
            yield wave
            wave, fullness = [], 0.0
        wave.append(job)
        fullness += share
    yield wave
