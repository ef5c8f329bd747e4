"""The audit's entry points: check the arguments, and feed the outputs to the model in batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from minidecode.decoders.hypothesis import Hypothesis
from minidecode.model import Model
from minidecode.step import Array, Step, checked
from minidecode.testing.audit.claims import Claim
from minidecode.testing.audit.evidence import ROUNDING
from minidecode.testing.audit.outputs import Draw, Output, read
from minidecode.testing.audit.reports import AuditFailed, AuditReport
from minidecode.testing.audit.tally import MAX_TO_FIT, Tally
from minidecode.testing.inputs import as_floats, require_alpha

QUANTISED = 0.3  # a rounding that covers weights of 4 bits
BATCH = 256  # positions whose logits are held at once
MAX_PROMPT_TOKENS = 1024  # a batch ends early past this, since the cache must hold all its prompts


def assert_outputs_from(model: Model | Step, outputs: Iterable[Any], **claim: Any) -> AuditReport:
    """`audit_outputs`, but a failure raises `AuditFailed`."""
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
    """Judge outputs against a claim. Each is (prompt, tokens), or a request merged with its reply.

    The claim is `settings`, under `generate`'s names, with the filters named in `order` first. What
    they leave open is as the requests ask, or off. `rounding` is the typical error in the engine's
    logits, `suspect` another model that it may be running, and `progress(done, total)` a callback.
    """
    require_alpha(alpha)
    if not 1e-6 <= rounding <= 1:
        raise ValueError(f"rounding must be from 1e-06 to 1, not {rounding}")
    step, suspect_step = _step_of(model), _step_of(suspect) if suspect else None
    codec = model.codec if isinstance(model, Model) else None
    texts, requests = read(outputs, codec)
    given = {name: value for name, value in settings.items() if value is not None}
    claim = Claim(codec, requests.settings | given, order or requests.order)
    if not (total := sum(len(text.tokens) for text in texts)):
        raise ValueError("there are no tokens to audit")

    def judge(tally: Tally, tokens_to_fit: int) -> Tally:
        for batch in _batches(texts):
            if tally.failed_after and len(tally.curve) >= tokens_to_fit:
                break
            logits = _logits(step, batch)
            suspected = _logits(suspect_step, batch) if suspect_step else None
            if suspected is not None and suspected.shape != logits.shape:
                raise ValueError("the suspect must have the same vocabulary as the model")
            tally.add(batch, logits, suspected)
            if progress:
                progress(len(tally.curve), total)
        return tally

    unseen = sum(text.ends_unseen for text in texts)
    report = judge(Tally(claim, alpha, rounding, unseen), MAX_TO_FIT).report()
    if report.passed or report.best_fit == claim.sampler.settings:  # or only the order is wrong
        return report
    # The alpha is loose, so that rounding is blamed only if it leaves next to no evidence.
    if judge(Tally(claim, max(alpha, 0.1), QUANTISED, unseen), 0).failed_after:
        return report
    finding = (
        "coarser rounding, as in a quantised model, explains it: the outputs pass with "
        f"--rounding {QUANTISED}. If the model is not quantised, {report.finding}"
    )
    return replace(report, finding=finding)


def _step_of(model: Model | Step) -> Step:
    if not isinstance(model, Model):
        if not callable(model):
            raise ValueError(f"give a model from minidecode.load, or a step, not {model!r:.60}")
        return model
    if model.codec.has_latent:
        raise ValueError(f"{model.name} draws a hidden latent, so its outputs cannot be audited")
    return model.step()


def _batches(texts: Sequence[Output]) -> Iterator[list[Draw]]:
    batch: list[Draw] = []
    prompt_tokens = 0
    for text in texts:
        parent = Hypothesis(text.start.prefix)
        prompt_tokens += len(parent.prompt)
        for token in text.tokens:
            batch.append((text, parent, token))
            parent = Hypothesis(parent.prompt, parent, token)
            if len(batch) == BATCH or prompt_tokens > MAX_PROMPT_TOKENS:
                yield batch
                batch, prompt_tokens = [], 0
    if batch:
        yield batch


def _logits(step: Step, batch: Sequence[Draw]) -> Array:
    """The logits (B, V) before each token, with token healing's rule for a first token."""
    answer = step([parent.prefix for _, parent, _ in batch])
    logits = (answer if isinstance(answer, np.ndarray) else as_floats(answer)).astype(np.float32)
    if logits.ndim != 2 or len(logits) != len(batch):
        raise ValueError(f"a step must give {len(batch)} rows of logits, not shape {logits.shape}")
    for row, (text, parent, token) in zip(logits, batch):
        if min(ids := (token, *parent.prompt)) < 0 or max(ids) >= len(row):
            raise ValueError(f"{text.where}: token ids must be from 0 to {len(row) - 1}")
        if text.start.first_tokens and not parent.parent:
            row[np.isin(np.arange(len(row)), text.start.first_tokens, invert=True)] = -np.inf
    return checked(logits)
