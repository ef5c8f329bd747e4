"""What `choices` adds to a replay. decoders/choices.py compares the answers before decoding."""

from collections.abc import Sequence

import numpy as np

from minidecode.decoders.choices import answer_logprobs
from minidecode.decoders.hypothesis import unchanged
from minidecode.decoders.own import RandomStreams
from minidecode.generation import generate
from minidecode.generation.jobs import Job
from minidecode.generation.run import Run
from minidecode.generation.texts import OutputText
from minidecode.show.frames import Frame, effect, probability
from minidecode.show.labels import output_label
from minidecode.show.results import MAX_RIVALS
from minidecode.step import Array, Tokens, softmax

WHOLE = "whole answer"  # the name of a column


def rule(samples: bool) -> str:
    comparison = (
        "The choices are compared whole: each by the log-probability of all its tokens and of "
        "ending there, with any penalty or adjustment."
    )
    return f"{comparison} {'Each is drawn by its share.' if samples else 'The highest wins.'}"


def text_of(run: Run, choice: Tokens) -> str:
    """The text of a choice, without the EOS that closes it."""
    return OutputText(run.codec, run.starts[0], stops=()).whole(choice[:-1])


def choices_frame(run: Run, job: Job) -> Frame:
    """The choices in the run's log, best first. Some may not have been scored to their end."""
    settings, scores = run.settings, run.log.choices
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    whole, filtered = np.array([scores[choice] for choice in ranked]).T
    texts = [output_label(text_of(run, choice)) for choice in ranked]
    table, notes = {"output": texts}, [rule(settings.samples)]

    penalties = generate.penalties(settings, run.codec, run.second_models, RandomStreams([0]))
    if names := " and ".join(name for name, _ in penalties):
        logprobs = _model_logprobs(run, job, ranked)
        table["logprob"] = [f"{logprob:z.2f}" for logprob in logprobs]
        added = np.subtract(whole, logprobs, where=logprobs > -np.inf, out=np.zeros_like(whole))
        table[f"+ {names}"] = [f"{each:z.2f}" for each in added]
        notes.append(effect(names, logprobs, whole, texts.__getitem__, "choice"))
    table[WHOLE] = [f"{score:z.2f}" for score in whole]
    if names := " and ".join(generate.builtin_filters(settings)):
        notes.append(effect(names, whole, filtered, texts.__getitem__, "choice"))
    if settings.samples:
        table["p final"] = [probability(share) for share in softmax(filtered)]
        table[""] = ["✕ removed" if score == -np.inf else "" for score in filtered]
    else:
        table[""] = ["✓ best"] + [""] * (len(ranked) - 1)

    if len(ranked) > MAX_RIVALS:
        notes.append(f"These are the best {MAX_RIVALS} of {len(ranked):,}.")
    if unscored := len(set(job.answers)) - len(ranked):
        notes.append(f"{unscored:,} more fell below the best before their end.")
    rows = [list(row) for row in zip(*table.values())]
    return Frame("The choices", list(table), rows[:MAX_RIVALS], notes)


def _model_logprobs(run: Run, job: Job, choices: Sequence[Tokens]) -> Array:
    """The log has the scores with penalties, so score the choices again without them."""
    scored = answer_logprobs(run.step, job.prompt, job.answers, run.codec.eos, unchanged)
    without_eos = {choice[:-1]: logprob for choice, logprob in scored.items()}
    return np.array([without_eos[choice[:-1]] for choice in choices])
