"""Decode the same prompts with each method, and measure what comes out."""

import time
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from itertools import chain
from typing import Any, Unpack

import numpy as np

from minidecode.comparing.intervals import jackknife
from minidecode.comparing.measures import (
    BLEU_TOKENIZER,
    References,
    against_references,
    measure,
    reference_metrics,
)
from minidecode.comparing.own import OwnMeasures, checked_measures, values_of
from minidecode.comparing.results import Comparison, Result
from minidecode.decoders.hypothesis import Completion, require_positive
from minidecode.escaping import printable
from minidecode.generation.keywords import MAX_SEQUENCES, Keywords
from minidecode.generation.progress import progress_bar
from minidecode.generation.settings import parse
from minidecode.loading.codec import Prompt
from minidecode.model import Model
from minidecode.step import Step

Methods = Mapping[str, Mapping[str, Any]]  # a name -> settings of `generate`

USUAL_METHODS: Methods = {
    "greedy": {},
    "temperature 0.5": {"temperature": 0.5},
    "temperature 1": {"temperature": 1.0},
    "temperature 1.5": {"temperature": 1.5},
    "top-k 40": {"top_k": 40},
    "top-p 0.9": {"top_p": 0.9},
    "beam 4": {"num_beams": 4},
}


def compare(
    model: Model,
    prompts: Prompt | list[Prompt],
    methods: Methods = USUAL_METHODS,
    *,
    chat: bool = False,
    samples: int = 1,
    references: Sequence[str | Sequence[str]] | None = None,
    bleu_tokenizer: str = BLEU_TOKENIZER,
    measures: OwnMeasures | None = None,
    max_new_tokens: int | None = None,
    **settings: Unpack[Keywords],
) -> Comparison:
    """Run each method `samples` times on each prompt. Print the result to see its table.

    A method is a name and some settings of `generate`, as in {"nucleus": {"top_p": 0.9}}. The other
    keywords are settings for every method. `references` holds, for each prompt, a good output or a
    list of them. `bleu_tokenizer` is sacrebleu's name for how to split words: "zh" for Chinese.
    With `chat`, each prompt is sent as a user's message. `measures` adds columns: each is the mean
    of a function(prompt, output, references), as in {"accuracy": accuracy}.
    """
    prompts = prompts if isinstance(prompts, list) else [prompts]
    shared = {"max_new_tokens": max_new_tokens, **settings}
    experiment = Experiment(
        prompts, methods, shared, chat, samples, references, bleu_tokenizer, measures or {}
    )
    *_, comparison = experiment.run(model)
    return comparison


class Experiment:
    """The arguments of `compare`, checked. That needs no model, so it can precede a download."""

    def __init__(
        self,
        prompts: list[Prompt],
        methods: Methods,
        shared: Mapping[str, Any],
        chat: bool,
        samples: int,
        references: Sequence[str | Sequence[str]] | None,
        bleu_tokenizer: str,
        own_measures: OwnMeasures,
    ) -> None:
        require_positive(samples=samples)
        if not prompts:
            raise ValueError("there are no prompts")
        if chat and not all(isinstance(prompt, str) for prompt in prompts):
            raise ValueError("with chat=True, each prompt must be the text of a user's message")
        self.prompts, self.chat = prompts, chat
        self.samples, self.bleu_tokenizer = int(samples), bleu_tokenizer
        self.references = [] if references is None else _checked_references(references, prompts)
        self.methods = _checked_methods(methods, shared, len(prompts) * self.samples)
        self.own_measures = checked_measures(own_measures)
        # References that the user's own measures can read are of use without sacrebleu too.
        with_bleu = self.references and (not own_measures or find_spec("sacrebleu"))
        self.metrics = reference_metrics(bleu_tokenizer) if with_bleu else {}

    def run(self, model: Model, step: Step | None = None) -> Iterator[Comparison]:
        """Yield the comparison so far after each method.

        Given a `step`, the methods share its cache. That is quicker, but spoils their times.
        """
        prompts, methods = self.prompts, self.methods
        if self.chat:
            prompts = [model.encode_chat([{"role": "user", "content": text}]) for text in prompts]
            methods = {name: _with_reply_length(model, own) for name, own in methods.items()}
        for settings in methods.values():  # any mistake shows now, not after a long wait
            model.start(prompts, **settings)
        model.start(prompts[0], 1, step=step).completions()  # a warm-up, which is not timed
        texts = [p if isinstance(p, str) else model.decode(p) for p in self.prompts]
        results = {}
        for name, settings in methods.items():
            outputs, seconds = self._decode(model, prompts, name, settings, step)
            measures, own_values = measure(outputs), {}
            for title, metric in self.metrics.items():
                measures[title] = against_references(metric, outputs, self.references)
            for title, function in self.own_measures.items():
                own_values[title] = values_of(title, function, texts, outputs, self.references)
                measures[title] = jackknife(np.mean, own_values[title])
            results[name] = Result(name, outputs, measures, seconds, own_values)
            yield Comparison(texts, self.references, dict(results), self.bleu_tokenizer)

    def _decode(
        self,
        model: Model,
        prompts: list[Prompt],
        name: str,
        settings: Mapping[str, Any],
        step: Step | None,
    ) -> tuple[list[list[Completion]], float]:
        """One method's outputs for each prompt, and the seconds that they took.

        A prompt is given once for each sample, so that the samples are independent under any
        method. num_return_sequences would give beam search's runners-up.
        """
        repeated = [prompt for prompt in prompts for _ in range(self.samples)]
        start = time.perf_counter()
        run = model.start(repeated, step=step, **settings)
        with progress_bar(run, printable(name)):
            outputs = run.by_prompt()
        seconds = time.perf_counter() - start
        firsts = range(0, len(outputs), self.samples)
        return [list(chain(*outputs[first : first + self.samples])) for first in firsts], seconds


def _with_reply_length(model: Model, settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """The settings, with the same default length as in `Model.chat`."""
    return {**settings, "max_new_tokens": settings["max_new_tokens"] or model.codec.reply_length}


def _checked_references(references: Sequence[Any], prompts: list[Prompt]) -> References:
    """A list of references for each prompt."""
    lists = [own if isinstance(own, list | tuple) else [own] for own in references]
    are_texts = all(own and all(isinstance(text, str) for text in own) for own in lists)
    if isinstance(references, str) or not are_texts:
        raise ValueError("references must hold a text, or a list of texts, for each prompt")
    if len(lists) != len(prompts):
        raise ValueError(f"there are {len(prompts):,} prompts, but references for {len(lists):,}")
    return lists


def _checked_methods(methods: Methods, shared: Mapping[str, Any], runs: int) -> Methods:
    """Each method's own settings, on top of the shared ones."""
    items = methods.items() if isinstance(methods, Mapping) else []
    if not items or not all(isinstance(n, str) and isinstance(own, Mapping) for n, own in items):
        raise ValueError('methods must map names to settings, as in {"nucleus": {"top_p": 0.9}}')
    whole = {name: {**shared, **own} for name, own in items}
    for name, settings in whole.items():
        try:
            if runs * parse(settings).count > MAX_SEQUENCES:
                raise ValueError(f"a method decodes at most {MAX_SEQUENCES:,} sequences")
        except ValueError as error:
            raise ValueError(f"method {name!r}: {error}") from None
    return whole
