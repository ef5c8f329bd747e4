"""`load` and `Model`: the front of the package, where text, a network and the decoders meet."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from minidecode.decoders.hypothesis import Completion
from minidecode.decoders.methods import MAX_SEQUENCES, Settings
from minidecode.generation import score as scoring
from minidecode.generation.chat import chat_start
from minidecode.generation.engine import Engine
from minidecode.generation.healing import Start, heal
from minidecode.generation.keywords import Keywords, lists_settings
from minidecode.generation.run import Run
from minidecode.generation.score import Score
from minidecode.generation.settings import SETTINGS, parse
from minidecode.loading.checkpoint import Checkpoint, read_checkpoint
from minidecode.loading.codec import Prompt, codec_of
from minidecode.loading.template import Messages, Variables
from minidecode.models.trace import Trace, trace
from minidecode.models.transformer import Transformer
from minidecode.settings import ModelName
from minidecode.step import Step, Tokens

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def load(name: str | Path = DEFAULT_MODEL, device: str = "cpu", fast: bool = True) -> Model:
    """Open a model by its hub name, its folder or its bundled name, on "cpu" or "cuda".

    With `fast=False`, only the textbook code runs, and nothing from minidecode/fast.
    """
    if device not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'cpu' or 'cuda', not {device!r}")
    if not isinstance(name, str | Path) or not name:
        raise ValueError(f"a model is given by a name or a folder, not {name!r}")
    if device == "cpu":
        return Model(read_checkpoint(name, np.asarray), device, fast)
    from minidecode.fast.cuda import cupy

    return Model(read_checkpoint(name, cupy().asarray), device, fast)


class Model:
    """A network, the engine that runs it, and its codec for text. Threads can share one."""

    def __init__(self, checkpoint: Checkpoint, device: str = "cpu", fast: bool = True) -> None:
        self.name, self.device, self.fast = checkpoint.name, device, fast
        self.engine = Engine(checkpoint.network, device)
        if fast:
            from minidecode.fast.engine import FastEngine

            self.engine = FastEngine(checkpoint.network, device)
        self.network, self.codec = self.engine.network, codec_of(checkpoint)
        self.tokenizer, self.bos, self.eos = checkpoint.tokenizer, checkpoint.bos, checkpoint.eos
        self.vocab_size, self.context = self.network.vocab_size, self.network.context
        self._others: dict[str, Model] = {}  # drafts and amateurs, by name
        self._chat_steps: deque[Step] = deque(maxlen=4)  # caches that no chat is using just now

    def __repr__(self) -> str:
        return f"<minidecode model {self.name} on {self.device}>"

    def encode(self, text: str) -> Tokens:
        """The token ids of a prompt. An empty one is the beginning-of-sequence token."""
        return self.codec.encode(text)

    def encode_after(self, prefix: Tokens, text: str) -> Tokens:
        """The ids that add a text to a prefix, with no beginning-of-sequence token."""
        return self.codec.encode_after(prefix, text)

    def decode(self, tokens: Iterable[int]) -> str:
        """The text of some token ids."""
        return self.codec.decode(tokens)

    def piece(self, token: int) -> str:
        """One token's text as it stands in mid-sentence, with any leading space."""
        return self.codec.piece(token)

    def step(self, cache: bool = True) -> Step:
        """The function from prefixes to next-token logits, with a fresh cache or with none."""
        return self.engine.step(cache)

    @lists_settings
    def generate(
        self,
        prompt: Prompt | list[Prompt],
        max_new_tokens: int | None = None,
        **settings: Unpack[Keywords],
    ) -> list[Completion]:
        """Continue a prompt, or each of a list. A prompt is a string or a tuple of token ids."""
        return self.start(prompt, max_new_tokens, **settings).completions()

    @lists_settings
    def stream(
        self, prompt: Prompt, max_new_tokens: int | None = None, **settings: Unpack[Keywords]
    ) -> Iterator[str]:
        """The text that `generate` would give, piece by piece."""
        run = self.start(prompt, max_new_tokens, **settings)
        if not run.streams:
            raise ValueError(
                "stream gives one sequence as it grows: for beams, searches, "
                "several samples or several prompts, use generate"
            )
        return run.stream()

    @lists_settings
    def start(
        self,
        prompt: Prompt | list[Prompt],
        max_new_tokens: int | None = None,
        *,
        step: Step | None = None,
        **settings: Unpack[Keywords],
    ) -> Run:
        """`generate`, not yet run: its `records` show each step of the decoder."""
        parsed = parse({"max_new_tokens": max_new_tokens, **settings})
        prompts, starts = prompt if isinstance(prompt, list) else [prompt], []
        if len(prompts) * parsed.count > MAX_SEQUENCES:
            raise ValueError(f"one call decodes at most {MAX_SEQUENCES:,} sequences")
        healing = parsed["token_healing"]
        if healing is None and parsed["allowed_tokens"]:
            healing = False  # its ids are meant to follow the prompt as it stands
        for number, one in enumerate(prompts, 1):
            try:
                starts.append(heal(self.codec, one, healing))
                self.codec.require_room(starts[-1].prefix)
            except ValueError as error:
                if len(prompts) == 1:
                    raise
                raise ValueError(f"prompt {number}: {error}") from None
        return self._run(step or self.step(), starts, parsed)

    @lists_settings
    def chat(
        self,
        messages: Messages,
        max_new_tokens: int | None = None,
        *,
        continue_final_message: bool | None = None,
        chat_template_kwargs: Variables | None = None,
        **settings: Unpack[Keywords],
    ) -> Iterator[str]:
        """Stream the reply to [{"role": "user", "content": "..."}, ...].

        A last message from the assistant is continued, unless `continue_final_message` is False.
        `chat_template_kwargs` are the template's own variables, such as `enable_thinking`.
        """
        given = {"max_new_tokens": max_new_tokens, **settings}
        return self.start_chat(
            messages, given, chat_template_kwargs, continue_final_message
        ).stream()

    def start_chat(
        self,
        messages: Messages,
        settings: Mapping[str, Any],
        variables: Variables | None = None,
        continuing: bool | None = None,
    ) -> Run:
        """`chat`, not yet run. It borrows an earlier chat's cache, to compute only what is new."""
        if settings.get("num_return_sequences") not in (None, 1):
            raise ValueError("a chat has one reply a turn, so num_return_sequences must be 1")
        length = settings.get("max_new_tokens")
        parsed = parse(
            {**settings, "max_new_tokens": self.codec.reply_length if length is None else length}
        )
        start = chat_start(self.codec, messages, variables, continuing, parsed["token_healing"])
        self.codec.require_room(start.prefix)
        try:
            step = self._chat_steps.pop()
        except IndexError:
            step = self.step()
        run = self._run(step, [start], parsed)
        run.when_done.append(lambda: self._chat_steps.append(step))
        return run

    def score(
        self,
        text: Prompt,
        prompt: Prompt = "",
        progress: Callable[[int, int], object] | None = None,
        *,
        window: int | None = None,
        stride: int | None = None,
        token_healing: bool | None = None,
    ) -> Score:
        """How likely the model finds each token of the text, after the prompt.

        A long text is read in windows of `window` tokens, `stride` apart: by default the model's
        context, and half of that. `progress` is told how many tokens are done, and of how many.
        """
        how = progress, window, stride, SETTINGS["token_healing"].check(token_healing)
        return scoring.score(self.engine, self.codec, text, prompt, *how)

    def trace(self, prompt: Prompt) -> Trace:
        """A transformer's hidden vectors, attention, keys, values and logits for each token."""
        if not isinstance(self.network, Transformer):
            raise ValueError(
                f"trace looks inside a transformer, but {self.name} is an RNN: try {DEFAULT_MODEL}"
            )
        return trace(self.network, self.codec.prompt_ids(prompt))

    def _run(self, step: Step, starts: Sequence[Start], settings: Settings) -> Run:
        names = [name for name in settings.changed if isinstance(SETTINGS[name].kind, ModelName)]
        others = {name: self._other(settings[name], name) for name in names}
        return Run(self.engine, self.codec, step, starts, settings, others)

    def _other(self, other: Model | str | Path, role: str) -> Model:
        """A second model, which must give each id the same meaning."""
        if not isinstance(other, Model):
            other = self._others.get(str(other)) or load(other, self.device, self.fast)
        if self._others.get(other.name) is not other:
            ours, theirs = (
                (m.vocab_size, m.tokenizer.get_vocab(), type(m.codec)) for m in (self, other)
            )
            if ours != theirs:
                raise ValueError(
                    f"the {role} model {other.name} has another vocabulary than {self.name}"
                )
            if other.device != self.device:
                raise ValueError(f"the {role} model is on {other.device}, not {self.device}")
            self._others[other.name] = other
        return other
