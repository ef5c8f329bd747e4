"""The audit's entry points: check the arguments, and feed the outputs to the model in batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from minidecode.decoders.hypothesis import Hypothesis
from minidecode.model import Model
from minidecode.step import Array, Step, checked
from minidecode.testing.audit.claims import Claim
from minidecode.testing.audit.evidence import ROUNDING
from minidecode.testing.audit.outputs import EncodedOutput, as_ids, parse_output
from minidecode.testing.audit.reports import AuditFailed, AuditReport
from minidecode.testing.audit.tally import Tally
from minidecode.testing.inputs import as_floats, require_alpha

BATCH = 256  # positions whose logits are held at once
MAX_PROMPT_TOKENS = 1024  # a batch ends early past this, since the cache must hold all its prompts


def assert_outputs_from(model: Model | Step, outputs: Iterable[Any], **claim: Any) -> AuditReport:
    """Check that an engine drew these outputs from the model with the claimed settings.

    The arguments are those of `audit_outputs`. A failure raises `AuditFailed`.
    """
    report = audit_outputs(model, outputs, **claim)
    if not report.passed:
        raise AuditFailed(report)
    return report


def audit_outputs(
    model: Model | Step,
    outputs: Iterable[Any],
    *,
    alpha: float = 1e-9,
    rounding: float = ROUNDING,
    order: Sequence[str] = (),
    suspect: Model | Step | None = None,
    progress: Callable[[int, int], object] | None = None,
    **settings: Any,
) -> AuditReport:
    """Judge outputs, each (prompt, tokens) or a mapping with those keys, against a claim.

    The claim is `settings`, under `generate`'s names, with the filters named in `order` first. With
    no settings, it is plain sampling. `rounding` is the typical error in the engine's logits.
    `suspect` is another model that the engine may be running. `progress(done, total)` is called
    with counts of tokens after each batch.
    """
    require_alpha(alpha)
    if not 1e-6 <= rounding <= 1:
        raise ValueError(f"rounding must be from 1e-06 to 1, not {rounding}")
    step, suspect_step = _step_of(model), _step_of(suspect) if suspect else None
    loaded = model if isinstance(model, Model) else None
    claim = Claim(loaded, settings, order)
    texts = [as_ids(parse_output(each, f"output {n}"), loaded) for n, each in enumerate(outputs, 1)]
    if not (total := sum(len(text.tokens) for text in texts)):
        raise ValueError("there are no tokens to audit")

    tally = Tally(claim, alpha, rounding, has_suspect=bool(suspect))
    for batch in _batches(texts):
        if tally.has_enough:
            break
        if progress:
            progress(len(tally.curve), total)
        logits = _logits(step, batch)
        suspected = _logits(suspect_step, batch) if suspect_step else None
        if suspected is not None and suspected.shape != logits.shape:
            raise ValueError("the suspect must have the same vocabulary as the model")
        tally.add([(draw.parent, draw.token) for draw in batch], logits, suspected)
    if progress:
        progress(len(tally.curve), total)
    return tally.report()


def _step_of(model: Model | Step) -> Step:
    if not isinstance(model, Model):
        if not callable(model):
            raise ValueError(f"give a model from minidecode.load, or a step, not {model!r:.60}")
        return model
    if model.codec.has_latent:
        raise ValueError(f"{model.name} draws a hidden latent, so its outputs cannot be audited")
    return model.step()


class DrawnToken(NamedTuple):
    text: EncodedOutput
    parent: Hypothesis  # all that came before the token
    token: int


def _batches(texts: Sequence[EncodedOutput]) -> Iterator[list[DrawnToken]]:
    batch: list[DrawnToken] = []
    prompt_tokens = 0
    for text in texts:
        parent = Hypothesis(text.start.prefix)
        prompt_tokens += len(parent.prompt)
        for token in text.tokens:
            batch.append(DrawnToken(text, parent, token))
            parent = Hypothesis(parent.prompt, parent, token)
            if len(batch) == BATCH or prompt_tokens > MAX_PROMPT_TOKENS:
                yield batch
                batch, prompt_tokens = [], 0
    if batch:
        yield batch


def _logits(step: Step, batch: Sequence[DrawnToken]) -> Array:
    """The logits (B, V) before each token, with token healing's rule for a first token."""
    answer = step([draw.parent.prefix for draw in batch])
    heals = any(draw.text.start.first_tokens for draw in batch)  # and so needs a copy to write to
    logits = answer if isinstance(answer, np.ndarray) else as_floats(answer)
    logits = logits.astype(np.float32, copy=heals)
    if logits.ndim != 2 or len(logits) != len(batch):
        raise ValueError(f"a step must give {len(batch)} rows of logits, not shape {logits.shape}")
    for row, (text, parent, token) in zip(logits, batch):
        if max((token, *parent.prompt)) >= len(row):
            raise ValueError(f"{text.where}: token ids must be from 0 to {len(row) - 1}")
        if text.start.first_tokens and not parent.parent:
            row[np.isin(np.arange(len(row)), text.start.first_tokens, invert=True)] = -np.inf
    return checked(logits)
